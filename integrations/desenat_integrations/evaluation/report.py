"""A model's prediction for every shape of every set, and the figures that follow from them."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from desenat_integrations._support.files import PathLike, read_json, write_json
from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import metrics, notes
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.metrics import Interval, OfficialScore
from desenat_integrations.evaluation.saliency import DROPPED
from desenat_integrations.tasks import NO_ANSWER, PARTS

_VERSION = 1


class Confusion(NamedTuple):
    """`share` of the corrupted clouds of class `actual` were taken for `predicted`."""

    actual: str
    predicted: str
    share: float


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

    @property
    def title(self) -> str:
        """The name, with any test-time changes."""
        return " + ".join([self.name, *self.test_time])

    @cached_property
    def correct(self) -> dict[str, np.ndarray]:
        """For `"clean"`, each corruption and each saliency test, the `(S,)` mean score over severities."""
        scores: dict[str, list[np.ndarray]] = {}
        for name in self.predictions:
            scores.setdefault(name[0], []).append(self._scores(name))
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
        return bool(self.missing)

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
    def moa(self) -> float:
        """Accuracy averaged over severities, then over corruptions. Not rounded."""
        return float(self._mean_correct(self.corruptions).mean())

    @property
    def er(self) -> float:
        """The error rate, 1 − mOA."""
        return 1 - self.moa

    @property
    def mer(self) -> float:
        """The class-wise error rate, in which every class weighs the same."""
        return 1 - metrics.class_accuracy(self._mean_correct(self.corruptions), self.labels)

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        """`"clean"` and `"moa"` among the shapes of each class that has any."""
        rows = self._clean_and_corrupted().items()
        return {
            self.class_name(number): {name: float(row[self.labels == number].mean()) for name, row in rows}
            for number in np.unique(self.labels).tolist()
        }

    @property
    def class_means(self) -> dict[str, float]:
        """`"clean"` and `"moa"` with every class weighing the same. For parts, this is the class mIoU."""
        rows = self._clean_and_corrupted()
        return {name: metrics.class_accuracy(row, self.labels) for name, row in rows.items()}

    @property
    def of_parts(self) -> bool:
        return self.conditions.task is PARTS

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

    @property
    def notes(self) -> list[str]:
        """What a reader must know before quoting a figure."""
        counts = {name: self.point_counts[name] for name in self.predictions}
        return [
            *notes.on_sets(self.conditions, counts, self.missing, bool(self.official)),
            *notes.on_classes(self.classes, self.labels),
            *notes.on_model(self.title, bool(self.test_time), self.predictions),
            *(() if self.of_parts else notes.on_answers(self.title, self.predictions, self.labels)),
            *notes.on_track(self.title, self.about.get("track"), self.conditions),
        ]

    def intervals(self, *, level: float = 0.95, resamples: int = 2000, seed: int = 0) -> dict[str, Interval]:
        """Bootstrap intervals over shapes, by name: each corruption, clean, moa, er, mce and rmce."""
        samples = metrics.resampled_means(self.correct, resamples, seed)
        samples["moa"] = np.mean([samples[name] for name in self.corruptions], 0)
        samples["er"] = 1 - samples["moa"]
        if self.official:
            published = self.conditions.definition.baseline
            accuracy = np.stack([samples[name] for name in self.corruptions], 1)
            baseline = np.array([published[name] for name in self.corruptions])
            samples["mce"] = metrics.corruption_error(accuracy, baseline).mean(1)
            drop = samples["clean"][:, None] - accuracy
            samples["rmce"] = (drop / (published["clean"] - baseline)).mean(1)
        intervals = metrics.percentile_intervals(samples, level)
        margin = metrics.clopper_pearson_bound(len(self.labels), level)
        unanimous = {(0.0, 0.0): (0.0, margin), (1.0, 1.0): (1 - margin, 1.0)}
        return intervals | {
            name: unanimous.get(intervals[name], intervals[name]) for name in (*self.correct, "moa", "er")
        }

    def confusions(self, count: int = 10) -> list[Confusion]:
        """The mistakes that take the largest share of a class, over the benchmark's corrupted sets."""
        if self.of_parts:
            return []
        corruptions = self.corruptions
        predicted = np.stack([row for (name, _), row in self.predictions.items() if name in corruptions])
        actual = np.broadcast_to(self.labels, predicted.shape)
        wrong = (predicted != actual) & (predicted != NO_ANSWER)
        pairs = Counter(zip(actual[wrong].tolist(), predicted[wrong].tolist(), strict=True))
        sizes = Counter(self.labels.tolist())
        shares = {pair: times / (sizes[pair[0]] * len(predicted)) for pair, times in pairs.items()}
        worst = sorted(shares, key=lambda pair: (-shares[pair], pair))[:count]
        return [Confusion(self.class_name(a), self.class_name(b), shares[a, b]) for a, b in worst]

    def class_name(self, number: int) -> str:
        return self.classes[number] if number < len(self.classes) else f"class {number}"

    def summary(self) -> dict[str, Any]:
        """The conditions and figures without the predictions, ready for `json.dumps`."""
        return {
            "name": self.name,
            "test_time": list(self.test_time),
            "about": self.about,
            **self.conditions.compared(),
            "partial": self.partial,
            "notes": self.notes,
            **{name: getattr(self, name) for name in ("clean", "moa", "mce", "rmce", "er", "mer", "groups")},
            "accuracy": {
                name: [None if math.isnan(value) else value for value in values]
                for name, values in self.accuracy.items()
            },
            "saliency": self.saliency,
            **({"class_means": self.class_means, "by_class": self.by_class} if self.of_parts else {}),
            "official": {name: score._asdict() for name, score in self.official.items()},
            "intervals": {name: list(ends) for name, ends in self.intervals().items()},
        }

    def save(self, path: PathLike) -> None:
        """Write the summary and the predictions as JSON."""
        sets = [
            {
                "corruption": name[0],
                "severity": name[1],
                "points": self.point_counts[name],
                "predictions": _to_text(predicted, ".9g" if self.of_parts else "d"),
                "example": _to_text(self.examples[name], ".4g") if name in self.examples else None,
            }
            | (
                {"example_parts": _to_text(self.example_parts[name], "d")}
                if name in self.example_parts
                else {}
            )
            for name, predicted in self.predictions.items()
        ]
        stored: dict[str, Any] = {"definition": asdict(self.conditions.definition), "classes": self.classes}
        stored |= {"labels": _to_text(self.labels, "d"), "sets": sets}
        write_json(Path(path), "report", _VERSION, self.summary() | stored)

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Read what `save` wrote. The figures are computed again from the predictions."""
        stored = read_json(Path(path), "report", _VERSION)
        try:
            sets = {(entry["corruption"], entry["severity"]): entry for entry in stored["sets"]}
            # Early reports have no `generator`, `definition` or `about`.
            conditions = {key: stored[key] for key in Conditions.__dataclass_fields__ if key in stored}
            if "definition" in conditions:
                conditions["definition"] = Definition(**conditions["definition"])
            test = Conditions(**conditions)
            dtype = np.float32 if test.task is PARTS else np.int64
            return cls(
                name=stored["name"],
                conditions=test,
                labels=_from_text(stored["labels"], np.int64),
                predictions={name: _from_text(entry["predictions"], dtype) for name, entry in sets.items()},
                point_counts={name: entry["points"] for name, entry in sets.items()},
                test_time=tuple(stored["test_time"]),
                classes=tuple(stored["classes"]),
                about=dict(stored.get("about", {})),
                examples={
                    name: _from_text(entry["example"], np.float32).reshape(-1, 3)
                    for name, entry in sets.items()
                    if entry["example"]
                },
                example_parts={
                    name: _from_text(entry["example_parts"], np.int64).reshape(-1, 2)
                    for name, entry in sets.items()
                    if "example_parts" in entry
                },
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is a damaged report: {cause}") from error

    def __post_init__(self) -> None:
        shape = (self.conditions.shapes,)
        if any(row.shape != shape for row in (self.labels, *self.predictions.values())):
            raise ValueError(f"the labels and every set's predictions must have shape {shape}")
        if not self.corruptions:
            raise ValueError("a report needs at least one of its benchmark's corrupted sets")

    def __repr__(self) -> str:
        figures = {"clean": self.clean, self.conditions.task.mean_name: self.moa, "mCE": self.mce}
        shown = ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None)
        return f"<Report of {self.title}: {self.conditions}{', partial' if self.partial else ''}: {shown}>"

    def _scores(self, name: SetName) -> np.ndarray:
        return self.conditions.task.metric(self.predictions[name], self.labels)

    def _accuracy(self, name: SetName) -> float:
        return float(self._scores(name).mean()) if name in self.predictions else math.nan

    def _clean_and_corrupted(self) -> dict[str, np.ndarray]:
        clean = {"clean": self.correct["clean"]} if CLEAN in self.predictions else {}
        return clean | {"moa": self._mean_correct(self.corruptions)}

    def _mean_correct(self, corruptions: list[str]) -> np.ndarray:
        return np.mean([self.correct[name] for name in corruptions], 0)


# Arrays are stored as one string each: an indented JSON list would spend a line on every number.
def _to_text(values: np.ndarray, style: str) -> str:
    return " ".join(format(value, style) for value in values.ravel().tolist())


def _from_text(text: str, dtype: type) -> np.ndarray:
    return np.array(text.split(), dtype)
