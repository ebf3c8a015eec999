"""The figures that follow from a model's predictions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from desenat_integrations.benchmarks import CLEAN, SetName
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import metrics
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.metrics import Interval, OfficialScore
from desenat_integrations.evaluation.saliency import DROPPED


@dataclass(frozen=True, eq=False, repr=False)
class Accuracies:
    """The part of a `Report` that its figures need. `Report` describes the attributes."""

    name: str
    conditions: Conditions
    labels: np.ndarray
    predictions: dict[SetName, np.ndarray]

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
    def _clean_and_corrupted(self) -> dict[str, np.ndarray]:
        clean = {"clean": self.correct["clean"]} if CLEAN in self.predictions else {}
        return clean | ({"moa": self._mean_correct(self.corruptions)} if self.corruptions else {})

    def _accuracy(self, name: SetName) -> float:
        return float(self.scores(name).mean()) if name in self.predictions else math.nan

    def _mean_correct(self, corruptions: list[str]) -> np.ndarray:
        return np.mean([self.correct[name] for name in corruptions], 0)
