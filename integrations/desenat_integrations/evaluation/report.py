"""What an evaluation keeps, and the figures that follow from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.files import PathLike, read_json, undamaged, write_json
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import metrics, mistakes, notes, stored
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.metrics import Interval, OfficialScore
from desenat_integrations.evaluation.mistakes import Confusion, Mistake
from desenat_integrations.evaluation.saliency import DROPPED


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` returns. Accuracies and error rates are fractions.

    For parts, every accuracy is an instance mIoU: the mean over shapes of each one's mean IoU.

    Attributes:
        name: of the model or run.
        conditions: the benchmark, the origin and seed of its sets, and the protocol.
        test_time: changes made to the model after training, such as a defence.
        classes: names by class number; empty where they are unknown.
        labels: `(S,)`.
        predictions: `(S,)` class numbers for each `(corruption, severity)`; the clean set is `("clean", 0)`.
            For parts it holds each shape's mIoU, and the labels are the categories.
        point_counts: each set's points a cloud, before the protocol.
        examples: the first shape's `(N, 3)` cloud as the model saw it, at each corruption's last severity.
        about: facts about the model, such as its `dataset`, `method`, `backbone` and `track`.
        example_parts: for parts, the `(N, 2)` true and answered part of each point of `examples`.
        files: each shape's path; empty where the shapes do not come from files.
        probabilities: a classifier's `(S,)` probability for its own answer on the clean set, or None.
        other_scores: for parts, each set's `(S,)` mIoU in the form that the protocol does not name.
        explained: by a shape's number, its `(N, 4)` clean points with their Shapley values for the log-odds
            of the wrong answer against the true class.
        seen: how many of the test shapes the model was trained on. They are left out, unless `seen_scored`.
    """

    name: str
    conditions: Conditions
    labels: np.ndarray
    predictions: dict[SetName, np.ndarray]
    point_counts: dict[SetName, int]
    test_time: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    examples: dict[SetName, np.ndarray] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)
    example_parts: dict[SetName, np.ndarray] = field(default_factory=dict)
    files: tuple[str, ...] = ()
    probabilities: np.ndarray | None = None
    other_scores: dict[SetName, np.ndarray] = field(default_factory=dict)
    explained: dict[int, np.ndarray] = field(default_factory=dict)
    seen: int = 0
    seen_scored: bool = False

    @cached_property
    def correct(self) -> dict[str, np.ndarray]:
        """For `"clean"`, each corruption and each saliency test, the `(S,)` mean score over severities."""
        scores: dict[str, list[np.ndarray]] = {}
        for name in self.predictions:
            scores.setdefault(name[0], []).append(self.scores(name))
        return {corruption: np.mean(rows, 0) for corruption, rows in scores.items()}

    @property
    def corruptions(self) -> list[str]:
        """The benchmark's own corruptions that were evaluated, which are the ones that enter a mean."""
        return [name for name in self.conditions.definition.corruptions if name in self.correct]

    @property
    def missing(self) -> list[SetName]:
        """The benchmark's corrupted sets that were not evaluated."""
        names = self.conditions.definition.corruptions
        return [(name, k) for name in names for k in SEVERITIES if (name, k) not in self.predictions]

    @property
    def partial(self) -> bool:
        """Whether any of the benchmark's corrupted sets, or any test shapes, were left out."""
        return bool(self.missing or self.conditions.subset_of)

    @property
    def clean(self) -> float | None:
        """Accuracy on the clean set; None if the folder has none."""
        return self._accuracy(CLEAN) if CLEAN in self.predictions else None

    @property
    def accuracy(self) -> dict[str, list[float]]:
        """Each corruption's accuracy at severities 1 to 5; NaN at a severity that is missing."""
        names = dict.fromkeys(name for name, severity in self.predictions if severity)
        return {name: [self._accuracy((name, k)) for k in SEVERITIES] for name in names}

    @property
    def saliency(self) -> dict[str, float]:
        """Accuracy under `"saliency_100"` and `"saliency_200"`; empty unless they were asked for."""
        return {name: self._accuracy((name, 0)) for name in DROPPED if (name, 0) in self.predictions}

    @property
    def moa(self) -> float | None:
        """Accuracy averaged over severities, then over corruptions; None if there is no corrupted set."""
        return float(self._mean_correct(self.corruptions).mean()) if self.corruptions else None

    @property
    def er(self) -> float | None:
        """The error rate, 1 − mOA."""
        return None if (moa := self.moa) is None else 1 - moa

    @property
    def mer(self) -> float | None:
        """The class-wise error rate, in which every class weighs the same."""
        return 1 - self.class_means["moa"] if self.corruptions else None

    @property
    def class_means(self) -> dict[str, float]:
        """`"clean"` and `"moa"` with every class weighing the same. For parts, this is the class mIoU."""
        rows = self._clean_and_corrupted
        return {name: metrics.class_accuracy(row, self.labels) for name, row in rows.items()}

    @property
    def groups(self) -> dict[str, dict[str, float]]:
        """`"er"` and `"mer"` for each of the benchmark's groups of corruptions."""
        groups = {}
        for group, members in self.conditions.definition.groups.items():
            if evaluated := [name for name in members if name in self.correct]:
                correct = self._mean_correct(evaluated)
                groups[group] = {
                    "er": 1 - float(correct.mean()),
                    "mer": 1 - metrics.class_accuracy(correct, self.labels),
                }
        return groups

    @property
    def official(self) -> dict[str, OfficialScore]:
        """The rounded OA, CE and RCE by corruption, and their `"mean"`, against the published baseline.

        Empty if the benchmark has none, and where it does not apply: on generated sets, under the paper's
        protocol and in a partial report. `compare` takes a baseline of your own.
        """
        conditions, clean, baseline = self.conditions, self.clean, self.conditions.definition.baseline
        if not baseline or conditions.protocol != "official":
            return {}
        if conditions.generated or self.partial or clean is None:
            return {}
        accuracy = self.accuracy
        scores = {
            name: metrics.official_score(baseline, name, accuracy[name], clean) for name in self.corruptions
        }
        return {**scores, "mean": metrics.official_means(scores.values())}

    @property
    def mce(self) -> float | None:
        """The benchmark's mCE, or None where `official` is empty."""
        return official["mean"].ce if (official := self.official) else None

    @property
    def rmce(self) -> float | None:
        """The benchmark's relative mCE, or None where `official` is empty."""
        return official["mean"].rce if (official := self.official) else None

    def scores(self, name: SetName) -> np.ndarray:
        """Each shape's `(S,)` score on one set, from 0 to 1."""
        return self.conditions.task.metric(self.predictions[name], self.labels)

    def intervals(self, *, level: float = 0.95, resamples: int = 2000, seed: int = 0) -> dict[str, Interval]:
        """Intervals over shapes, by name: each corruption, clean, moa, er, mce and rmce."""

        def of(scores: np.ndarray, bounds: Interval = (0, 1)) -> Interval:
            return metrics.mean_interval(scores, bounds, level, resamples, seed)

        found = {name: of(scores) for name, scores in (self.correct | self._clean_and_corrupted).items()}
        if self.corruptions:
            found["er"] = 1 - found["moa"][1], 1 - found["moa"][0]
        if self.official:
            published = self.conditions.definition.baseline
            correct = np.stack([self.correct[name] for name in self.corruptions], 1)
            baseline = np.array([published[name] for name in self.corruptions])
            errors, drops = 1 - baseline, published["clean"] - baseline
            most = float(np.abs(1 / drops).mean())
            found["mce"] = of(((1 - correct) / errors).mean(1), (0, (1 / errors).mean()))
            found["rmce"] = of(((self.correct["clean"][:, None] - correct) / drops).mean(1), (-most, most))
        return found

    @property
    def title(self) -> str:
        """The name, with any test-time changes."""
        return " + ".join([self.name, *self.test_time])

    @property
    def class_answers(self) -> Mapping[SetName, np.ndarray]:
        """A classifier's `predictions`; empty for any other task."""
        return self.conditions.task.class_answers(self.predictions)

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        """`"clean"` and `"moa"` among the shapes of each class that has any."""
        rows = self._clean_and_corrupted.items()
        return {
            self.class_name(number): {name: float(row[self.labels == number].mean()) for name, row in rows}
            for number in np.unique(self.labels).tolist()
        }

    @property
    def other_form(self) -> dict[str, float]:
        """For parts, `"clean"` and `"moa"` in the form of mIoU that the protocol does not name."""
        if not self.other_scores:
            return {}
        rows = replace(self, predictions=self.other_scores)._clean_and_corrupted
        return {name: float(row.mean()) for name, row in rows.items()}

    @property
    def notes(self) -> list[str]:
        """What a reader must know before quoting a figure."""
        return [*notes.on_sets(self), *notes.on_shapes(self), *notes.on_model(self)]

    def confusions(self, count: int = 10) -> list[Confusion]:
        """The mistakes that take the largest share of a class, over the benchmark's corrupted sets."""
        return mistakes.confusions(self)[:count]

    def mistakes(self) -> list[Mistake]:
        """Each shape that a classifier gets wrong in any set.

        Those that are wrong when clean come first, the most confident first. Then come those that the most
        corruptions break.
        """
        return mistakes.list_mistakes(self)

    def class_name(self, number: int) -> str:
        return self.classes[number] if number < len(self.classes) else f"class {number}"

    def summary(self) -> dict[str, Any]:
        """The conditions and figures without the predictions, ready for `json.dumps`."""
        return {
            "name": self.name,
            "test_time": list(self.test_time),
            "about": self.about,
            **self.conditions.compared(),
            **{name: getattr(self, name) for name in ("partial", "seen", "seen_scored")},
            "notes": self.notes,
            **{name: getattr(self, name) for name in ("clean", "moa", "mce", "rmce", "er", "mer", "groups")},
            "accuracy": {
                name: [None if math.isnan(value) else value for value in values]
                for name, values in self.accuracy.items()
            },
            "saliency": self.saliency,
            **{name: getattr(self, name) for name in ("class_means", "by_class", "other_form")},
            "official": {name: score._asdict() for name, score in self.official.items()},
            "intervals": {name: list(ends) for name, ends in self.intervals().items()},
        }

    def save(self, path: PathLike) -> None:
        """Write the summary and the predictions as JSON. Only an earlier report is ever replaced."""
        check_outputs([(path := Path(path), "report")])
        write_json(path, "report", self.summary() | stored.per_shape(self))

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Read what `save` wrote. The figures are computed again from the predictions."""
        record = read_json(path := Path(path), "report")
        with undamaged(path):
            return cls(**stored.arguments(record))

    @property
    def _clean_and_corrupted(self) -> dict[str, np.ndarray]:
        clean = {"clean": self.correct["clean"]} if CLEAN in self.predictions else {}
        return clean | ({"moa": self._mean_correct(self.corruptions)} if self.corruptions else {})

    def _accuracy(self, name: SetName) -> float:
        return float(self.scores(name).mean()) if name in self.predictions else math.nan

    def _mean_correct(self, corruptions: list[str]) -> np.ndarray:
        return np.mean([self.correct[name] for name in corruptions], 0)

    def __post_init__(self) -> None:
        shapes = self.conditions.shapes
        rows = [self.labels, *self.predictions.values(), *self.other_scores.values(), self.probabilities]
        if any(row is not None and row.shape != (shapes,) for row in rows):
            raise ValueError(f"the labels and every set's predictions must have shape {(shapes,)}")
        if len(self.files) not in (0, shapes):
            raise ValueError(f"there are {len(self.files)} files for {shapes} shapes")
        if not (CLEAN in self.predictions or self.corruptions):
            raise ValueError("a report needs the clean set, or one of its benchmark's corrupted sets")

    def __repr__(self) -> str:
        figures = {"clean": self.clean, self.conditions.task.mean_name: self.moa, "mCE": self.mce}
        shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None)
        return f"<Report of {self.title}: {self.conditions}{', partial' if self.partial else ''}: {shown}>"
