"""One report against another on the same shapes: the paper's CE, and paired intervals."""

from dataclasses import dataclass

import numpy as np

from desenat_integrations.evaluation import metrics
from desenat_integrations.evaluation.metrics import Interval
from desenat_integrations.evaluation.report import Report


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns.

    Attributes:
        gain: accuracy minus the baseline's, for each key of `Report.correct` and `"moa"`.
        ce: each corruption's errors over the baseline's (the paper's Eq. 14); None where it has none.
        mce: their mean (Eq. 15), or None if one is missing. It is not PointCloud-C's official mCE.
        intervals: paired intervals for each gain, and for `"mce"`.
    """

    gain: dict[str, float]
    ce: dict[str, float | None]
    mce: float | None
    intervals: dict[str, Interval]


def compare(
    report: Report, baseline: Report, *, level: float = 0.95, resamples: int = 2000, seed: int = 0
) -> Comparison:
    """Set `report` against a `baseline` that was evaluated on the same sets under the same protocol."""
    check_same_test(report, baseline)
    ours, theirs, corruptions = report.correct, baseline.correct, report.corruptions
    gains = {name: ours[name] - theirs[name] for name in ours if name in theirs}
    if corruptions:
        gains["moa"] = np.mean([gains[name] for name in corruptions], 0)
    intervals = {
        name: metrics.mean_interval(row, (-1, 1), level, resamples, seed) for name, row in gains.items()
    }
    ratios = {name: metrics.corruption_error(ours[name].mean(), theirs[name].mean()) for name in corruptions}
    ce, mce = {name: None if np.isnan(ratio) else float(ratio) for name, ratio in ratios.items()}, None
    if ce and None not in ce.values():
        mce = float(np.mean(list(ratios.values())))
        errors = [1 - np.stack([side[name] for name in corruptions]) for side in (ours, theirs)]
        intervals["mce"] = metrics.mce_interval(errors[0], errors[1], level, resamples, seed)
    return Comparison({name: float(row.mean()) for name, row in gains.items()}, ce, mce, intervals)


def check_same_test(report: Report, other: Report) -> None:
    ours, theirs = report.conditions.compared(), other.conditions.compared()
    differences = [f"{key} ({ours[key]} and {theirs[key]})" for key in ours if ours[key] != theirs[key]]
    if (report.corruptions, report.missing) != (other.corruptions, other.missing):
        differences.append("the sets that they lack")
    if differences:
        raise ValueError(
            f"{report.title} and {other.title} did not take the same test: they differ in {differences[0]}"
        )
