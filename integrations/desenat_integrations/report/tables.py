"""Which figures go into which table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from os import sep
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

import numpy as np

from desenat_integrations._support.table import ABSENT, SPREAD, Table, number, percent
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.metrics import Interval, corruption_error
from desenat_integrations.report.lineup import Lineup

# Several tables show a report's intervals.
intervals_of = lru_cache(maxsize=64)(Report.intervals)
_WORST = 3


class Headline(NamedTuple):
    """A figure that a paper would quote. `key` names its interval, if it has one."""

    name: str
    value: float | None
    key: str = ""
    corrupted: bool = False
    unit: str = "%"

    def text(self, values: Sequence[float | None] = ()) -> str:
        """The figure, or in its place the mean of several seeds' `values`."""
        return (percent if self.unit else number)(np.array(values or self.value, float))

    def interval(self, report: Report) -> str:
        return _span(intervals_of(report).get(self.key), ratio=not self.unit)


def headlines(report: Report) -> list[Headline]:
    official, task = report.official, report.conditions.task
    means, others, figures = report.class_means, report.other_form, []
    overall = {"clean": report.clean, "moa": official["mean"].oa if official else report.moa}
    for key, name in {"clean": task.clean_name, "moa": task.mean_name}.items():
        if key in means:
            figures.append(Headline(name, overall[key], key, key == "moa"))
            figures.append(Headline(task.class_mean_names[key], means[key], "", key == "moa"))
    form = task.other_form
    for key, value in others.items():
        figures.append(Headline(f"{form}, {'corrupted' if key == 'moa' else key}", value, "", key == "moa"))
    if official:
        figures += [
            Headline("mCE", report.mce, "mce", unit=""),
            Headline("RmCE", report.rmce, "rmce", unit=""),
        ]
    if report.groups:
        figures += [Headline("ER", report.er, "er", True), Headline("mER", report.mer, "", True)]
    return figures + [Headline(name, value, name) for name, value in report.saliency.items()]


def _corrupted_columns(lineup: Lineup) -> list[str]:
    """The headings to mark, if we generated the corrupted sets."""
    names = [each.name for report in lineup.reports for each in headlines(report) if each.corrupted]
    return [*names, f"{lineup.conditions.task.mean_name} gain", "Paper mCE"] * lineup.conditions.generated


def all_tables(lineups: Sequence[Lineup]) -> list[Table]:
    tables = []
    for lineup in lineups:
        if len(lineup.reports) == 1:
            tables.append(report_table(lineup, lineup.reports[0]))
        else:
            tables += [runs_table(lineup), corruptions_table(lineup)]
        if lineup.conditions.task.prints_by_class and not lineup.has_seeds:
            tables.append(classes_table(lineup))
    return [table for table in tables if table.header]


def report_table(lineup: Lineup, report: Report) -> Table:
    """One report's accuracy by corruption and severity."""
    intervals, official = intervals_of(report), report.official
    corner = report.conditions.task.heading + " by severity" * bool(report.accuracy)
    corner += ", %" + " (ER: error)" * bool(report.groups)
    rows = []
    for name, values in report.accuracy.items():
        mean = official[name].oa if name in official else report.correct[name].mean()
        row = {corner: name, **{str(k): percent(value) for k, value in zip(SEVERITIES, values, strict=True)}}
        rows.append(row | {"Mean": percent(mean), "95% interval": _span(intervals[name])})
        if name in official:
            rows[-1] |= {"CE": number(official[name].ce), "RCE": number(official[name].rce)}
    figures = headlines(report) + [
        Headline(f"{label}, {group}", rates[key])
        for key, label in (("er", "ER"), ("mer", "mER"))
        for group, rates in report.groups.items()
    ]
    totals = [{corner: one.name, "Mean": one.text(), "95% interval": one.interval(report)} for one in figures]
    track = f" ({report.about['track']} track)" if "track" in report.about else ""
    return Table.of(
        f"{report.title}{track}: {lineup.heading}",
        rows,
        totals=totals,
        notes=[*worst_classes([report]), *report.notes],
        # The corner is the heading of the severities.
        generated=[corner, "Mean"] * (lineup.conditions.generated and bool(rows)),
    )


def runs_table(lineup: Lineup) -> Table:
    """One row a model, with its gain on the baseline."""
    rows, tracked = [], any("track" in one.about for one in lineup.reports)
    for title, seeds in lineup.models.items():
        row = {"Run": title} | ({"Track": seeds[0].about.get("track", "undeclared")} if tracked else {})
        row |= {"Seeds": str(len(seeds))} if lineup.has_seeds else {}
        values = [{each.name: each.value for each in headlines(report)} for report in seeds]
        row |= {each.name: each.text([one.get(each.name) for one in values]) for each in headlines(seeds[0])}
        rows.append(row | _against_baseline(lineup, seeds))
    notes = [
        *_notes_on_gains(lineup),
        *([SPREAD] if lineup.has_seeds else worst_classes(lineup.reports)),
        *lineup.notes,
    ]
    return Table.of(lineup.heading, rows, notes=notes, generated=_corrupted_columns(lineup))


def corruptions_table(lineup: Lineup) -> Table:
    """One column a model."""

    def cell(seeds: Sequence[Report], name: str) -> str:
        comparison = lineup.comparisons.get(seeds[0])
        ce = f" ({number(comparison.ce[name])})" if comparison and name in comparison.ce else ""
        return percent([one.correct[name].mean() for one in seeds if name in one.correct]) + ce

    models, notes = lineup.models, [SPREAD] * lineup.has_seeds
    corner = f"{lineup.conditions.task.heading}, %" + " (CE)" * bool(lineup.comparisons)
    rows = [{corner: name} | {one: cell(models[one], name) for one in models} for name in lineup.corruptions]
    if lineup.baseline and lineup.comparisons:
        notes.append(f"CE is a run's errors divided by those of {lineup.baseline.title}.")
    generated = [*models] * lineup.conditions.generated
    return Table.of(f"By corruption: {lineup.heading}", rows, notes=notes, generated=generated)


def classes_table(lineup: Lineup) -> Table:
    """Each class's score, clean and over the corruptions, for each report."""
    first, task, corrupted = lineup.reports[0], lineup.conditions.task, []
    sizes = zip(*np.unique(first.labels, return_counts=True), strict=True)
    rows = [{task.label_name.title(): first.class_name(label), "Shapes": f"{n:,}"} for label, n in sizes]
    for report in lineup.reports:
        who = f"{report.title}: " * (len(lineup.reports) > 1)
        columns = {"clean": f"{who}clean", "moa": f"{who}corrupted"}
        corrupted += [columns["moa"]] * lineup.conditions.generated
        for row, figures in zip(rows, report.by_class.values(), strict=True):
            row |= {columns[name]: percent(value) for name, value in figures.items()}
    return Table.of(f"{task.heading} by {task.label_name}, %: {lineup.heading}", rows, generated=corrupted)


def worst_classes(reports: Sequence[Report]) -> Iterator[str]:
    """For each report, the classes with the lowest scores, which a mean can hide."""
    for report in reports:
        sizes, by_class = np.unique(report.labels, return_counts=True)[1], report.by_class
        for key in report.class_means if len(by_class) > 1 else ():
            scores = sorted(zip((each[key] for each in by_class.values()), by_class, sizes, strict=True))
            worst = [f"{name} {percent(score)} % of {n:,}" for score, name, n in scores[:_WORST] if score < 1]
            who, which = f" for {report.title}" * (len(reports) > 1), "corrupted" if key == "moa" else key
            if worst:
                yield f"Worst{who} on {which} shapes: {'; '.join(worst)}."


def about_table(lineup: Lineup) -> Table:
    """What each report's model is, as far as the reports say."""
    rows = [
        {"Run": report.title} | {key.capitalize(): value for key, value in report.about.items()}
        for report in lineup.reports
        if report.about
    ]
    return Table.of("", rows, words=None)


def confusions_table(report: Report) -> Table:
    rows = [[actual, predicted, percent(share)] for actual, predicted, share in report.confusions()]
    return Table("", ["Class", "Taken for", "% of the class"], rows, words=2)


def mistakes_table(report: Report) -> Table:
    """For the page, which is passed around, so without the folder that the files share."""
    rows, tests = [], len(report.correct)
    for each in report.mistakes():
        broken_by = [f"{name} {severity or ''}".strip() for name, severity in each.broken_by.items()]
        always = each.wrong_when_clean and len(broken_by) + 1 == tests > 1
        under = "all" if always else ", ".join(["clean"] * each.wrong_when_clean + broken_by)
        answer = [each.answer or ABSENT, number(each.probability, 2)]
        rows.append([short_name(report, each.file), each.actual, *answer, under])
    return Table("", ["File", "Class", "Clean answer", "Probability", "Wrong under"], rows, words=None)


def short_name(report: Report, file: str) -> str:
    return file.removeprefix(_shared_folder(report))


@lru_cache(maxsize=1)
def _shared_folder(report: Report) -> str:
    with suppress(ValueError):
        return commonpath([Path(file).parent for file in report.files]) + sep
    return ""


def _notes_on_gains(lineup: Lineup) -> Iterator[str]:
    task = lineup.conditions.task
    if lineup.baseline is not None and lineup.has_seeds:
        yield f"The paper's mCE is against the mean over the seeds of {lineup.baseline.title}."
    elif lineup.baseline is not None:
        yield (
            f"Gains, in points of {task.metric_name}, and the paper's mCE are against "
            f"{lineup.baseline.title}. Brackets hold paired 95% intervals over shapes."
        )
    for report, comparison in lineup.comparisons.items():
        key, name = ("moa", task.mean_name) if report.corruptions else ("clean", "clean")
        low, high = comparison.intervals[key]
        if low <= 0 <= high:
            yield (
                f"The {name} gain of {report.title} may be chance: "
                f"on {len(report.labels):,} shapes, its interval includes 0."
            )


def _against_baseline(lineup: Lineup, seeds: Sequence[Report]) -> dict[str, str]:
    if lineup.baseline and lineup.has_seeds:
        ours, theirs = (
            np.array([[report.correct[name].mean() for name in report.corruptions] for report in side])
            for side in (seeds, lineup.models[lineup.baseline.title])
        )
        return {"Paper mCE": number(corruption_error(ours, theirs.mean(0)).mean(1))} if ours.size else {}
    if (comparison := lineup.comparisons.get(seeds[0])) is None:
        return {"Clean gain": "baseline"} if lineup.baseline else {}
    cells = {}
    for key, name in {"clean": "Clean", "moa": lineup.conditions.task.mean_name}.items():
        if key in comparison.gain:
            gain, low, high = (
                f"{100 * end:+.1f}" for end in (comparison.gain[key], *comparison.intervals[key])
            )
            cells[f"{name} gain"] = f"{gain} [{low}, {high}]"
    mce = f"{number(comparison.mce)} {_span(comparison.intervals.get('mce'), ratio=True)}".strip()
    return cells | ({"Paper mCE": mce} if comparison.ce else {})


def _span(interval: Interval | None, *, ratio: bool = False) -> str:
    return "" if interval is None else f"[{', '.join(map(number if ratio else percent, interval))}]"
