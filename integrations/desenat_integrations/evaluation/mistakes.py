"""What a classifier gets wrong: which shapes, and which classes it takes for which."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from desenat_integrations.benchmarks import CLEAN
from desenat_integrations.tasks import NO_ANSWER

if TYPE_CHECKING:
    from desenat_integrations.evaluation.report import Report


class Confusion(NamedTuple):
    """`share` of the corrupted clouds of class `actual` were taken for `predicted`."""

    actual: str
    predicted: str
    share: float


class Mistake(NamedTuple):
    """A shape that is answered wrongly in at least one set.

    Attributes:
        shape: its number in the test set.
        file: its path, or `"shape 12"` where the shapes do not come from files.
        actual: its class.
        answer: on the clean set; None where there is no such set, or the logits hold NaN.
        probability: of that answer, if the report has it.
        wrong_when_clean: whether the clean set has it wrong.
        broken_by: for each corruption under which it is wrong, the lowest such severity.
    """

    shape: int
    file: str
    actual: str
    answer: str | None
    probability: float | None
    wrong_when_clean: bool
    broken_by: dict[str, int]


def list_mistakes(report: "Report") -> list[Mistake]:
    broken: dict[int, dict[str, int]] = {}
    for (corruption, severity), answers in report.class_answers.items():
        for shape in np.flatnonzero(answers != report.labels).tolist():
            broken.setdefault(shape, {}).setdefault(corruption, severity)
    found = []
    for shape, severities in broken.items():
        answer = int(report.predictions[CLEAN][shape]) if CLEAN in report.predictions else NO_ANSWER
        shares = None if answer == NO_ANSWER else report.probabilities
        found.append(
            Mistake(
                shape=shape,
                file=report.files[shape] if report.files else f"shape {shape}",
                actual=report.class_name(report.labels[shape]),
                answer=None if answer == NO_ANSWER else report.class_name(answer),
                probability=None if shares is None else float(shares[shape]),
                wrong_when_clean=severities.pop(CLEAN[0], None) is not None,
                broken_by=severities,
            )
        )

    def place(each: Mistake) -> tuple[int, float, int]:
        first = (0, -(each.probability or 0)) if each.wrong_when_clean else (1, -len(each.broken_by))
        return *first, each.shape

    return sorted(found, key=place)


def most_confident(
    labels: np.ndarray, answers: np.ndarray, probabilities: np.ndarray, count: int
) -> list[int]:
    """The `count` surest wrong shapes, with at most three of one class and answer while there are others.

    The surest of all would often be many scans of one object.
    """
    wrong, seen, turns = (answers != labels) & (answers != NO_ANSWER), Counter[tuple](), {}
    for shape in np.argsort(-probabilities, kind="stable").tolist():
        if wrong[shape]:
            turns[shape] = seen[labels[shape], answers[shape]] // 3
            seen[labels[shape], answers[shape]] += 1
    return sorted(turns, key=turns.__getitem__)[:count]


def count_answers(labels: np.ndarray, answers: np.ndarray) -> Counter[tuple[int, int]]:
    """How often each `(class, answer)` occurs in `(..., S)` answers."""
    actual = np.broadcast_to(labels, answers.shape)
    return Counter(zip(actual.ravel().tolist(), answers.ravel().tolist(), strict=True))


def confusions(report: "Report") -> list[Confusion]:
    corruptions, sizes = report.corruptions, Counter(report.labels.tolist())
    sets = [row for (name, _), row in report.class_answers.items() if name in corruptions]
    counts = count_answers(report.labels, np.array(sets, np.int64).reshape(-1, len(report.labels)))
    shares = {(a, b): n / (sizes[a] * len(sets)) for (a, b), n in counts.items() if b not in (a, NO_ANSWER)}
    worst = sorted(shares, key=lambda pair: (-shares[pair], pair))
    return [Confusion(report.class_name(a), report.class_name(b), shares[a, b]) for a, b in worst]
