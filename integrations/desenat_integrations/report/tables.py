"""Which figures go into which table."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Comparison, Report
from desenat_integrations.evaluation.metrics import Interval
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.table import ABSENT, Table, number, percent
from desenat_integrations.tasks import PARTS, TASKS, Task

CLASS_MEANS = {"clean": "Clean class mIoU", "moa": "Corrupted class mIoU"}
# The columns whose figures come from a benchmark's corrupted sets.
CORRUPTED = (
    *(task.mean_name + ending for task in TASKS.values() for ending in ("", " gain")),
    *("ER", "mER", "Paper mCE", CLASS_MEANS["moa"]),
)
# Several tables show a report's intervals.
_intervals = lru_cache(maxsize=64)(Report.intervals)


class Headline(NamedTuple):
    name: str
    value: str
    interval: str
    unit: str = "%"


def heading(task: Task) -> str:
    return "Instance mIoU" if task is PARTS else "Accuracy"


def lineup_tables(lineup: Lineup) -> list[Table]:
    by_category = [categories_table(lineup)] if lineup.reports[0].of_parts else []
    if len(lineup.reports) == 1:
        return [report_table(lineup), *by_category]
    return [runs_table(lineup), corruptions_table(lineup), *by_category]


def headlines(report: Report) -> list[Headline]:
    """The figures that a paper would quote."""
    intervals, official, task = _intervals(report), report.official, report.conditions.task
    mean = official["mean"].oa if official else report.moa
    figures = [
        Headline(task.clean_name, percent(report.clean), _span(intervals.get("clean"))),
        Headline(task.mean_name, percent(mean), _span(intervals["moa"])),
    ]
    if report.of_parts:
        figures += [
            Headline(CLASS_MEANS[name], percent(value), "") for name, value in report.class_means.items()
        ]
    if official:
        figures.append(Headline("mCE", number(report.mce), _span(intervals["mce"], ratio=True), ""))
        figures.append(Headline("RmCE", number(report.rmce), _span(intervals["rmce"], ratio=True), ""))
    if report.groups:
        figures.append(Headline("ER", percent(report.er), _span(intervals["er"])))
        figures.append(Headline("mER", percent(report.mer), ""))
    return figures + [
        Headline(name, percent(value), _span(intervals[name])) for name, value in report.saliency.items()
    ]


def report_table(lineup: Lineup, report: Report | None = None) -> Table:
    """One report's accuracy by corruption and severity."""
    report = report or lineup.reports[0]
    intervals, official = _intervals(report), report.official
    corner = f"{heading(report.conditions.task)} by severity, %" + " (ER: error)" * bool(report.groups)
    rows = []
    for name, values in report.accuracy.items():
        mean = official[name].oa if name in official else report.correct[name].mean()
        row = {corner: name, **{str(k): percent(value) for k, value in zip(SEVERITIES, values, strict=True)}}
        rows.append(row | {"Mean": percent(mean), "95% interval": _span(intervals[name])})
        if name in official:
            rows[-1] |= {"CE": number(official[name].ce), "RCE": number(official[name].rce)}
    figures = headlines(report) + [
        Headline(f"{label}, {group}", percent(rates[key]), "")
        for key, label in (("er", "ER"), ("mer", "mER"))
        for group, rates in report.groups.items()
    ]
    track = f" ({report.about['track']} track)" if "track" in report.about else ""
    return Table.of(
        f"{report.title}{track}: {lineup.heading}",
        rows,
        totals=[{corner: name, "Mean": value, "95% interval": span} for name, value, span, _ in figures],
        notes=report.notes,
        # The corner is the heading of the severities.
        generated=[corner, "Mean"] * lineup.conditions.generated,
    )


def runs_table(lineup: Lineup) -> Table:
    """One row a report, with its gain on the baseline."""
    tracked = any("track" in one.about for one in lineup.reports)
    rows = [
        {"Run": one.title}
        | ({"Track": one.about.get("track", "undeclared")} if tracked else {})
        | {name: value for name, value, *_ in headlines(one)}
        for one in lineup.reports
    ]
    notes, task = lineup.notes, lineup.conditions.task
    if lineup.baseline is not None:
        for row, report in zip(rows, lineup.reports, strict=True):
            comparison = lineup.comparisons.get(report)
            row |= _against_baseline(comparison, task) if comparison else {"Clean gain": "baseline"}
        notes = [
            f"Gains, in points of {task.metric_name}, and the paper's mCE are against "
            f"{lineup.baseline.title}. "
            "Brackets hold paired 95% bootstrap intervals over shapes.",
            *_uncertain_gains(lineup),
            *notes,
        ]
    generated = CORRUPTED * lineup.conditions.generated
    return Table.of(lineup.heading, rows, notes=notes, generated=generated)


def corruptions_table(lineup: Lineup) -> Table:
    """One column a report."""

    def cell(report: Report, name: str) -> str:
        if name not in report.correct:
            return ABSENT
        comparison = lineup.comparisons.get(report)
        ce = f" ({number(comparison.ce[name])})" if comparison and name in comparison.ce else ""
        return percent(report.correct[name].mean()) + ce

    corner = f"{heading(lineup.conditions.task)}, %" + " (CE)" * bool(lineup.baseline)
    titles = [one.title for one in lineup.reports]
    rows = [
        {corner: name} | {one.title: cell(one, name) for one in lineup.reports} for name in lineup.corruptions
    ]
    notes = [f"CE is a run's errors over those of {lineup.baseline.title}."] if lineup.baseline else []
    generated = titles * lineup.conditions.generated
    return Table.of(f"By corruption: {lineup.heading}", rows, notes=notes, generated=generated)


def categories_table(lineup: Lineup) -> Table:
    """Each category's mIoU, clean and over the corruptions, for each report."""
    first, corrupted = lineup.reports[0], []
    sizes = zip(*np.unique(first.labels, return_counts=True), strict=True)
    rows = [{"Category": first.class_name(label), "Shapes": f"{size:,}"} for label, size in sizes]
    for report in lineup.reports:
        who = f"{report.title}: " * (len(lineup.reports) > 1)
        columns = {"clean": f"{who}clean", "moa": f"{who}corrupted"}
        corrupted += [columns["moa"]] * lineup.conditions.generated
        for row, figures in zip(rows, report.by_class.values(), strict=True):
            row |= {columns[name]: percent(value) for name, value in figures.items()}
    return Table.of(f"mIoU by category, %: {lineup.heading}", rows, generated=corrupted)


def about_table(lineup: Lineup) -> Table:
    """What each report's model is, as far as the reports say."""
    rows = [
        {"Run": report.title} | {key.capitalize(): value for key, value in report.about.items()}
        for report in lineup.reports
        if report.about
    ]
    return Table.of("", rows)


def confusions_table(report: Report) -> Table:
    rows = [[actual, predicted, percent(share)] for actual, predicted, share in report.confusions()]
    return Table(report.title, ["Class", "Taken for", "% of the class"], rows)


def tidy_table(lineups: Sequence[Lineup]) -> Table:
    """Every figure unrounded, one a row, with its conditions: the form for CSV."""
    conditions = ["benchmark", "origin", "seed", "protocol", "shapes"]
    header = ["name", "test_time", *conditions, "partial", "baseline"]
    header += ["metric", "corruption", "severity", "value", "low", "high", "generator", "track"]
    rows = []
    for lineup in lineups:
        for report in lineup.reports:
            about: list[object] = [report.name, " + ".join(report.test_time)]
            about += [getattr(report.conditions, key) for key in conditions]
            about += [report.partial, lineup.baseline and lineup.baseline.title]
            for *figure, value, interval in _figures(report, lineup.comparisons.get(report)):
                if value is not None and not math.isnan(value):
                    cells = [*about, *figure, value, *(interval or (None, None)), report.conditions.generator]
                    cells.append(report.about.get("track"))
                    rows.append(["" if cell is None else str(cell) for cell in cells])
    return Table("", header, rows)


def _figures(
    report: Report, comparison: Comparison | None
) -> Iterator[tuple[str, str, int | None, float | None, Interval | None]]:
    intervals = _intervals(report)
    for metric in ("clean", "moa", "mce", "rmce", "er", "mer"):
        yield metric, "", None, getattr(report, metric), intervals.get(metric)
    if report.of_parts:
        yield from ((f"class_{name}", "", None, value, None) for name, value in report.class_means.items())
        for category, figures in report.by_class.items():
            yield from ((f"category_{name}", category, None, value, None) for name, value in figures.items())
    score_name = report.conditions.task.metric_name.lower()
    for name, values in report.accuracy.items():
        yield score_name, name, None, float(report.correct[name].mean()), intervals[name]
        yield from ((score_name, name, k, value, None) for k, value in zip(SEVERITIES, values, strict=True))
        if score := report.official.get(name):
            yield from (("ce", name, None, score.ce, None), ("rce", name, None, score.rce, None))
    yield from (("accuracy", name, None, value, intervals[name]) for name, value in report.saliency.items())
    for group, rates in report.groups.items():
        yield from ((metric, group, None, value, None) for metric, value in rates.items())
    if comparison is not None:
        for name, gain in comparison.gain.items():
            metric, corruption = (f"{name}_gain", "") if name in ("clean", "moa") else ("gain", name)
            yield metric, corruption, None, gain, comparison.intervals[name]
        yield from (("paper_ce", name, None, value, None) for name, value in comparison.ce.items())
        yield "paper_mce", "", None, comparison.mce, comparison.intervals.get("mce")


def _uncertain_gains(lineup: Lineup) -> Iterator[str]:
    for report, comparison in lineup.comparisons.items():
        low, high = comparison.intervals["moa"]
        if low <= 0 <= high:
            yield (
                f"The {lineup.conditions.task.mean_name} gain of {report.title} may be chance: "
                f"on {len(report.labels):,} shapes, its interval includes 0."
            )


def _against_baseline(comparison: Comparison, task: Task) -> dict[str, str]:
    def gain(name: str) -> str:
        if name not in comparison.gain:
            return ABSENT
        low, high = comparison.intervals[name]
        return f"{100 * comparison.gain[name]:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"

    mce = f"{number(comparison.mce)} {_span(comparison.intervals.get('mce'), ratio=True)}".strip()
    return {"Clean gain": gain("clean"), f"{task.mean_name} gain": gain("moa"), "Paper mCE": mce}


def _span(interval: Interval | None, *, ratio: bool = False) -> str:
    return "" if interval is None else f"[{', '.join(map(number if ratio else percent, interval))}]"
