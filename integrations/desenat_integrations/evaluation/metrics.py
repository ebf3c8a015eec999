"""The benchmarks' formulas, and the bootstrap."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from desenat_kernels.checks import check_count

Interval = tuple[float, float]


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


def resampled_means(columns: Mapping[str, np.ndarray], resamples: int, seed: int) -> dict[str, np.ndarray]:
    """Each `(S,)` column's mean in every resample of the shapes. Two calls with one seed are paired."""
    check_count("resamples", resamples)
    table = np.stack(list(columns.values()))
    shapes, generator = table.shape[1], np.random.default_rng(seed)
    draws = (np.bincount(generator.integers(shapes, size=shapes), minlength=shapes) for _ in range(resamples))
    return dict(zip(columns, np.stack([table @ draw for draw in draws], 1) / shapes, strict=True))


def percentile_intervals(samples: Mapping[str, np.ndarray], level: float) -> dict[str, Interval]:
    """The central `level` of each figure's values; none for a figure that some resample leaves undefined."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level!r}")
    return {
        name: tuple(np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist())
        for name, values in samples.items()
        if np.isfinite(values).all()
    }


def clopper_pearson_bound(shapes: int, level: float) -> float:
    """The largest share of shapes that could differ when none in the sample does.

    The bootstrap would give such a sample an interval of no width.
    """
    return float(1 - ((1 - level) / 2) ** (1 / shapes))
