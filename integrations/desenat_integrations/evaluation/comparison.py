"""One report against another on the same shapes: the paper's CE, and paired intervals."""

from collections.abc import Mapping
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
        intervals: paired bootstrap intervals for each gain, and for `"mce"`.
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
    corruptions = report.corruptions
    ours, theirs = (
        {name: correct[name] for name in report.correct if name in baseline.correct}
        for correct in (report.correct, baseline.correct)
    )

    def figures(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> tuple[dict, dict]:
        gain = {name: ours[name] - theirs[name] for name in ours}
        ce = {name: metrics.corruption_error(ours[name], theirs[name]) for name in corruptions}
        gain["moa"] = np.mean([gain[name] for name in corruptions], 0)
        return gain, {**ce, "mce": np.mean(list(ce.values()), 0)}

    gain, ratios = figures(*({name: row.mean() for name, row in side.items()} for side in (ours, theirs)))
    gains, ratio_samples = figures(
        *(metrics.resampled_means(side, resamples, seed) for side in (ours, theirs))
    )
    ce = {name: None if np.isnan(value) else float(value) for name, value in ratios.items()}
    intervals = metrics.percentile_intervals({**gains, "mce": ratio_samples["mce"]}, level)
    margin = metrics.clopper_pearson_bound(len(report.labels), level)
    intervals |= {name: (-margin, margin) for name in gains if intervals[name] == (0, 0)}
    return Comparison(
        mce=ce.pop("mce"),
        ce=ce,
        gain={name: float(value) for name, value in gain.items()},
        intervals=intervals,
    )


def check_same_test(report: Report, other: Report) -> None:
    ours, theirs = report.conditions.compared(), other.conditions.compared()
    differences = [f"{key} ({ours[key]} and {theirs[key]})" for key in ours if ours[key] != theirs[key]]
    if (report.corruptions, report.missing) != (other.corruptions, other.missing):
        differences.append("the sets that they lack")
    if differences:
        raise ValueError(
            f"{report.title} and {other.title} did not take the same test: they differ in {differences[0]}"
        )
