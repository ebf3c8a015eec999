"""Which figures go into which table."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Comparison, Report
from desenat_integrations.evaluation.metrics import Interval
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.table import Table

_ABSENT = "–"
# Several tables show a report's intervals.
_intervals = lru_cache(maxsize=64)(Report.intervals)


class Headline(NamedTuple):
    name: str
    value: str
    interval: str
    unit: str = "%"


def lineup_tables(lineup: Lineup) -> list[Table]:
    if len(lineup.reports) == 1:
        return [report_table(lineup)]
    return [runs_table(lineup), corruptions_table(lineup)]


def headlines(report: Report) -> list[Headline]:
    """The figures that a paper would quote."""
    intervals, official = _intervals(report), report.official
    figures = [
        Headline("Clean", _percent(report.clean), _span(intervals.get("clean"))),
        Headline("mOA", _percent(official["mean"].oa if official else report.moa), _span(intervals["moa"])),
    ]
    if official:
        figures.append(Headline("mCE", _ratio(report.mce), _span(intervals["mce"], ratio=True), ""))
        figures.append(Headline("RmCE", _ratio(report.rmce), _span(intervals["rmce"], ratio=True), ""))
    if report.groups:
        figures.append(Headline("ER", _percent(report.er), _span(intervals["er"])))
        figures.append(Headline("mER", _percent(report.mer), ""))
    return figures


def report_table(lineup: Lineup, report: Report | None = None) -> Table:
    """One report's accuracy by corruption and severity."""
    report = report or lineup.reports[0]
    intervals, official = _intervals(report), report.official
    rows = []
    for name, values in report.accuracy.items():
        mean = official[name].oa if name in official else report.correct[name].mean()
        rows.append([name, *map(_percent, values), _percent(mean), _span(intervals[name])])
        if official:
            rows[-1] += map(_ratio, official[name][1:]) if name in official else [_ABSENT] * 2
    header = [
        "Accuracy by severity, %" + " (ER: error)" * bool(report.groups),
        *map(str, SEVERITIES),
        "Mean",
        "95% interval",
        *(["CE", "RCE"] if official else []),
    ]
    figures = headlines(report) + [
        Headline(f"{label}, {group}", _percent(rates[key]), "")
        for key, label in (("er", "ER"), ("mer", "mER"))
        for group, rates in report.groups.items()
    ]
    totals = [
        [name, *[""] * len(SEVERITIES), value, span, "", ""][: len(header)]
        for name, value, span, _ in figures
    ]
    return Table(f"{report.title}: {lineup.heading}", header, rows, totals, report.notes)


def runs_table(lineup: Lineup) -> Table:
    """One row a report, with its gain on the baseline."""
    header = ["Run", *(figure.name for figure in headlines(lineup.reports[0]))]
    rows = [[report.title, *(figure.value for figure in headlines(report))] for report in lineup.reports]
    notes = lineup.notes
    if lineup.baseline is not None:
        header += ["Clean gain", "mOA gain", "Paper mCE"]
        for row, report in zip(rows, lineup.reports, strict=True):
            comparison = lineup.comparisons.get(report)
            row += _against_baseline(comparison) if comparison else ["baseline", "", ""]
        notes = [
            f"Gains, in points of accuracy, and the paper's mCE are against {lineup.baseline.title}. "
            "Brackets hold paired 95% bootstrap intervals over shapes.",
            *notes,
        ]
    return Table(lineup.heading, header, rows, notes=notes)


def corruptions_table(lineup: Lineup) -> Table:
    """One column a report."""

    def cell(report: Report, name: str) -> str:
        if name not in report.correct:
            return _ABSENT
        comparison = lineup.comparisons.get(report)
        ce = f" ({_ratio(comparison.ce[name])})" if comparison and name in comparison.ce else ""
        return _percent(report.correct[name].mean()) + ce

    rows = [[name, *(cell(report, name) for report in lineup.reports)] for name in lineup.scored]
    header = ["Accuracy, % (CE)" if lineup.baseline else "Accuracy, %", *(r.title for r in lineup.reports)]
    notes = [f"CE is a run's errors over those of {lineup.baseline.title}."] if lineup.baseline else []
    return Table(f"By corruption: {lineup.heading}", header, rows, notes=notes)


def confusions_table(report: Report) -> Table:
    rows = [[actual, predicted, _percent(share)] for actual, predicted, share in report.confusions()]
    return Table(report.title, ["Class", "Taken for", "% of the class"], rows)


def tidy_table(lineups: Sequence[Lineup]) -> Table:
    """Every figure unrounded, one a row, with its conditions: the form for CSV."""
    conditions = ["benchmark", "origin", "seed", "protocol", "shapes"]
    header = ["name", "test_time", *conditions, "partial", "baseline"]
    header += ["metric", "corruption", "severity", "value", "low", "high"]
    rows = []
    for lineup in lineups:
        for report in lineup.reports:
            about: list[object] = [report.name, " + ".join(report.test_time)]
            about += [getattr(report.conditions, key) for key in conditions]
            about += [report.partial, lineup.baseline and lineup.baseline.title]
            for *figure, value, interval in _figures(report, lineup.comparisons.get(report)):
                if value is not None and not math.isnan(value):
                    cells = [*about, *figure, value, *(interval or (None, None))]
                    rows.append(["" if cell is None else str(cell) for cell in cells])
    return Table("", header, rows)


def _figures(
    report: Report, comparison: Comparison | None
) -> Iterator[tuple[str, str, int | None, float | None, Interval | None]]:
    intervals = _intervals(report)
    for metric in ("clean", "moa", "mce", "rmce", "er", "mer"):
        yield metric, "", None, getattr(report, metric), intervals.get(metric)
    for name, values in report.accuracy.items():
        yield "accuracy", name, None, float(report.correct[name].mean()), intervals[name]
        yield from (("accuracy", name, k, value, None) for k, value in zip(SEVERITIES, values, strict=True))
        if score := report.official.get(name):
            yield from (("ce", name, None, score.ce, None), ("rce", name, None, score.rce, None))
    for group, rates in report.groups.items():
        yield from ((metric, group, None, value, None) for metric, value in rates.items())
    if comparison is not None:
        for name, gain in comparison.gain.items():
            metric, corruption = (f"{name}_gain", "") if name in ("clean", "moa") else ("gain", name)
            yield metric, corruption, None, gain, comparison.intervals[name]
        yield from (("paper_ce", name, None, value, None) for name, value in comparison.ce.items())
        yield "paper_mce", "", None, comparison.mce, comparison.intervals.get("mce")


def _against_baseline(comparison: Comparison) -> list[str]:
    cells = []
    for name in ("clean", "moa"):
        if name in comparison.gain:
            low, high = comparison.intervals[name]
            cells.append(f"{100 * comparison.gain[name]:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]")
        else:
            cells.append(_ABSENT)
    return [*cells, f"{_ratio(comparison.mce)} {_span(comparison.intervals.get('mce'), ratio=True)}".strip()]


def _percent(value: float | None) -> str:
    return _ABSENT if value is None or math.isnan(value) else f"{100 * value:.1f}"


def _ratio(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:.3f}"


def _span(interval: Interval | None, *, ratio: bool = False) -> str:
    return "" if interval is None else f"[{', '.join(map(_ratio if ratio else _percent, interval))}]"
