"""The benchmarks' formulas, and intervals."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from desenat_kernels.checks import check_count

Interval = tuple[float, float]
_BINS = 500


class OfficialScore(NamedTuple):
    """The figures for one corruption against a published baseline, or their means (mOA, mCE, RmCE)."""

    oa: float
    ce: float
    rce: float


def mean(values: Collection[float]) -> float:
    # Plain `sum`, as the official evaluator has it: another order of adding can flip a rounded digit.
    return sum(values) / len(values)


def official_score(
    baseline: Mapping[str, float], corruption: str, accuracies: Sequence[float], clean: float
) -> OfficialScore:
    """Round as PointCloud-C does: the accuracies first, then the ratios made from them."""
    accuracy = round(mean(accuracies), 3)
    return OfficialScore(
        accuracy,
        round((1 - accuracy) / (1 - baseline[corruption]), 3),
        round((round(clean, 3) - accuracy) / (baseline["clean"] - baseline[corruption]), 3),
    )


def official_means(scores: Collection[OfficialScore]) -> OfficialScore:
    return OfficialScore(*(round(mean(column), 3) for column in zip(*scores, strict=True)))


def corruption_error(accuracy: np.ndarray | float, baseline: np.ndarray | float) -> np.ndarray:
    """One error rate over another (the paper's Eq. 14); NaN where the baseline makes no error."""
    errors = 1 - np.asarray(baseline)
    return (1 - accuracy) / np.where(errors > 1e-12, errors, np.nan)


def class_accuracy(correct: np.ndarray, labels: np.ndarray) -> float:
    """The mean of the per-class means of `correct`, over the classes that have shapes."""
    _, members, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return float(np.mean(np.bincount(members, weights=correct) / sizes))


def mean_interval(
    scores: np.ndarray, bounds: Interval = (0, 1), level: float = 0.95, resamples: int = 2000, seed: int = 0
) -> Interval:
    """An interval for the mean of `(S,)` scores that lie within `bounds`, which holds its level at any S.

    Each end is a Bayesian bootstrap's, with one more shape that has the worst or the best possible score
    (Gaffke, 2005). That shape stands for the rare cases that a small test set misses. For scores of 0 and 1
    this is the Clopper-Pearson interval.
    """
    ends, generator = [], np.random.default_rng(seed)
    for bound, tail in zip(bounds, _tails(level, resamples), strict=True):
        # Shapes of nearly one score share a weight, so that the work does not grow with S.
        every = np.append(scores, bound).astype(np.float64)
        _, members, counts = np.unique(np.round(_BINS * every), return_inverse=True, return_counts=True)
        values = np.bincount(members, every) / counts
        if len(values) > 2:
            ends.append(np.quantile(generator.dirichlet(counts, resamples) @ values, tail))
        else:
            ends.append(values[0] + np.ptp(values) * betaincinv(counts[-1], counts[0], tail))
    return float(ends[0]), float(ends[1])


def mce_interval(ours: np.ndarray, theirs: np.ndarray, level: float, resamples: int, seed: int) -> Interval:
    """The same for the mean ratio of two models' `(corruptions, S)` errors on the same shapes.

    The further shape is one that only the baseline gets wrong, for the lower end, or only the other model.
    """
    tails, generator, table = _tails(level, resamples), np.random.default_rng(seed), np.stack([ours, theirs])
    sums = [table @ generator.standard_exponential(ours.shape[1]) for _ in range(resamples)]
    (above, below), further = np.stack(sums, -1), generator.standard_exponential(resamples)
    lowest, highest = (above / (below + further)).mean(0), ((above + further) / below).mean(0)
    return float(np.quantile(lowest, tails[0])), float(np.quantile(highest, tails[1]))


def _tails(level: float, resamples: int) -> Interval:
    check_count("resamples", resamples)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level!r}")
    return (1 - level) / 2, (1 + level) / 2
