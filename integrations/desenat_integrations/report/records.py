"""The tables for CSV: one record a row, with every digit and with its conditions."""

import math
from collections.abc import Iterator, Sequence

from desenat_integrations._support.table import Table
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Comparison, Report
from desenat_integrations.evaluation.metrics import Interval
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.tables import intervals_of


def figure_records(lineups: Sequence[Lineup]) -> Table:
    conditions = ["benchmark", "origin", "seed", "protocol", "shapes"]
    header = ["name", "test_time", *conditions, "partial", "baseline"]
    header += ["metric", "corruption", "severity", "value", "low", "high", "generator", "track"]
    rows = []
    for lineup in lineups:
        for report in lineup.reports:
            test, baseline = report.conditions, lineup.baseline and lineup.baseline.title
            about = [report.name, " + ".join(report.test_time), *(getattr(test, key) for key in conditions)]
            for *figure, value, interval in _figures(report, lineup.comparisons.get(report)):
                if value is not None and not math.isnan(value):
                    cells = [*about, report.partial, baseline, *figure, value, *(interval or (None, None))]
                    rows.append(_text(*cells, test.generator, report.about.get("track")))
    return Table("", header, rows)


def mistake_records(reports: Sequence[Report]) -> Table:
    rows = []
    for report in reports:
        for each in report.mistakes():
            broken_by = " ".join(f"{name}:{severity}" for name, severity in each.broken_by.items())
            probability = each.probability and f"{each.probability:.6g}"
            cells = [each.file, each.actual, each.answer, probability, broken_by, each.wrong_when_clean]
            rows.append(_text(*cells, report.title, report.conditions))
    return Table(
        "", ["file", "class", "answer", "probability", "broken_by", "wrong_when_clean", "name", "test"], rows
    )


def _text(*cells: object) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _figures(
    report: Report, comparison: Comparison | None
) -> Iterator[tuple[str, str, int | None, float | None, Interval | None]]:
    intervals, task = intervals_of(report), report.conditions.task
    for metric in ("clean", "moa", "mce", "rmce", "er", "mer"):
        yield metric, "", None, getattr(report, metric), intervals.get(metric)
    for prefix, figures in {"class": report.class_means, "other_form": report.other_form}.items():
        yield from ((f"{prefix}_{name}", "", None, value, None) for name, value in figures.items())
    for label, figures in report.by_class.items():
        yield from ((f"category_{name}", label, None, value, None) for name, value in figures.items())
    score_name = task.metric_name.lower()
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
