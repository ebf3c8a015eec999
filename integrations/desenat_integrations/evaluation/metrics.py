"""The benchmarks' formulas and published constants, and the bootstrap."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from desenat_kernels.checks import check_count

Interval = tuple[float, float]

# DGCNN's published accuracy on the official PointCloud-C files: the fixed baseline of mCE and RmCE.
DGCNN_CLEAN = 0.926
DGCNN = {
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "dropout_global": 0.752,
    "dropout_local": 0.793,
    "add_global": 0.705,
    "add_local": 0.725,
}

GROUPS = {
    "modelnet40_c": {
        "transformation": ("rotation", "shear", "distortion", "distortion_rbf", "distortion_rbf_inv"),
        "noise": ("uniform", "upsampling", "gaussian", "impulse", "background"),
        "density": ("occlusion", "lidar", "density_inc", "density", "cutout"),
    }
}


class OfficialScore(NamedTuple):
    """PointCloud-C's figures for one corruption, or their means (mOA, mCE, RmCE)."""

    oa: float
    ce: float
    rce: float


def mean(values: Collection[float]) -> float:
    # Plain `sum`, as the official evaluator has it: another order of adding can flip a rounded digit.
    return sum(values) / len(values)


def official_score(corruption: str, accuracies: Sequence[float], clean: float) -> OfficialScore:
    """Round as PointCloud-C does: the accuracies first, then the ratios made from them."""
    accuracy, baseline = round(mean(accuracies), 3), DGCNN[corruption]
    return OfficialScore(
        accuracy,
        round((1 - accuracy) / (1 - baseline), 3),
        round((round(clean, 3) - accuracy) / (DGCNN_CLEAN - baseline), 3),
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


def unseen_share(shapes: int, level: float) -> float:
    """The largest share of shapes that could differ when none in the sample does (Clopper and Pearson).

    The bootstrap would give such a sample an interval of no width.
    """
    return float(1 - ((1 - level) / 2) ** (1 / shapes))
