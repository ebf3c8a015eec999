"""What an evaluation keeps, and its JSON file, which docs/formats.md describes."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.files import PathLike, read_json, undamaged, write_json
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.evaluation import mistakes, notes
from desenat_integrations.evaluation.accuracies import Accuracies
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.mistakes import Confusion, Mistake


@dataclass(frozen=True, eq=False, repr=False)
class Report(Accuracies):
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
        return list(notes.notes_on(self))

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
        sets = []
        for name, predictions in self.predictions.items():
            entry = {"corruption": name[0], "severity": name[1], "points": self.point_counts[name]}
            entry |= {"predictions": _to_text(predictions), "example": _to_text(self.examples.get(name), 4)}
            optional = {"example_parts": self.example_parts, "other_scores": self.other_scores}
            sets.append(entry | {key: _to_text(rows[name]) for key, rows in optional.items() if name in rows})
        content = {
            "mistakes": [each._asdict() for each in self.mistakes() if each.wrong_when_clean],
            "definition": asdict(self.conditions.definition),
            "classes": self.classes,
            "files": self.files or None,
            "labels": _to_text(self.labels),
            "probabilities": _to_text(self.probabilities),
            "sets": sets,
            "explained": {shape: _to_text(cloud, 4) for shape, cloud in self.explained.items()},
        }
        write_json(path, "report", self.summary() | content)

    @classmethod
    def load(cls, path: PathLike) -> "Report":
        """Read what `save` wrote. The figures are computed again from the predictions."""
        stored = read_json(path := Path(path), "report")
        with undamaged(path):
            sets = {(entry["corruption"], entry["severity"]): entry for entry in stored["sets"]}

            def each(key: str, dtype: type, *width: int) -> dict[Any, np.ndarray]:
                return {
                    name: _from_text(one[key], dtype, *width) for name, one in sets.items() if one.get(key)
                }

            test = {one.name: stored[one.name] for one in fields(Conditions)}
            test["definition"] = test["definition"] and Definition(**test["definition"])
            conditions, shares = Conditions(**test), stored["probabilities"]
            return cls(
                **{name: stored[name] for name in ("name", "seen", "seen_scored")},
                conditions=conditions,
                labels=_from_text(stored["labels"], np.int64),
                predictions={
                    name: _from_text(one["predictions"], conditions.task.dtype) for name, one in sets.items()
                },
                point_counts={name: entry["points"] for name, entry in sets.items()},
                test_time=tuple(stored["test_time"]),
                classes=tuple(stored["classes"]),
                about=dict(stored["about"]),
                examples=each("example", np.float32, 3),
                example_parts=each("example_parts", np.int64, 2),
                files=tuple(stored["files"] or ()),
                probabilities=_from_text(shares, np.float32) if shares else None,
                other_scores=each("other_scores", np.float32),
                explained={
                    int(shape): _from_text(cloud, np.float32, 4)
                    for shape, cloud in stored["explained"].items()
                },
            )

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


# Arrays are stored as one string each: an indented JSON list would spend a line on every number.
def _to_text(values: np.ndarray | None, digits: int = 9) -> str | None:
    return None if values is None else " ".join(f"{value:.{digits}g}" for value in values.ravel().tolist())


def _from_text(text: str, dtype: type, *width: int) -> np.ndarray:
    return np.array(text.split(), dtype).reshape(-1, *width)
