"""Tables of the mean and standard deviation over reports that differ in their training seed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.metrics import corruption_error
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.table import Table, number, percent
from desenat_integrations.report.tables import CLASS_MEANS, CORRUPTED, heading

SPREAD = "± is the standard deviation over seeds."


def seed_tables(reports: Sequence[Report], baseline: str | None = None) -> list[Table]:
    """Reports of one title are seeds of one model. Each test has its own tables. `baseline` is a title."""
    tests: dict[object, dict[str, list[Report]]] = defaultdict(lambda: defaultdict(list))
    for report in reports:
        tests[report.conditions, *report.corruptions, *report.missing][report.title].append(report)
    return [table for models in tests.values() for table in _tables(models, baseline)]


def _tables(models: dict[str, list[Report]], baseline: str | None) -> Iterator[Table]:
    lineup = Lineup([report for seeds in models.values() for report in seeds], None)
    first, generated = lineup.reports[0], lineup.conditions.generated
    rows = [{"Model": title, "Seeds": str(len(seeds))} | _headlines(seeds) for title, seeds in models.items()]
    notes = [SPREAD]
    if baseline is not None and baseline in models:
        reference = _by_corruption(models[baseline]).mean(0)
        for row, seeds in zip(rows, models.values(), strict=True):
            row["Paper mCE"] = number(corruption_error(_by_corruption(seeds), reference).mean(1))
        notes.append(f"The paper's mCE is against the mean over the seeds of {baseline}.")
    yield Table.of(lineup.heading, rows, notes=[*notes, *lineup.notes], generated=CORRUPTED * generated)

    corner, figures = (
        f"{heading(first.conditions.task)}, %",
        {t: _by_corruption(s) for t, s in models.items()},
    )
    rows = [
        {corner: name} | {title: percent(values[:, column]) for title, values in figures.items()}
        for column, name in enumerate(first.corruptions)
    ]
    yield Table.of(f"By corruption: {lineup.heading}", rows, notes=[SPREAD], generated=[*models] * generated)


def _by_corruption(seeds: Sequence[Report]) -> np.ndarray:
    return np.array([[report.correct[name].mean() for name in report.corruptions] for report in seeds])


def _headlines(seeds: Sequence[Report]) -> dict[str, str]:
    def each(name: str) -> list[float]:
        return [getattr(report, name) for report in seeds]

    first, task = seeds[0], seeds[0].conditions.task
    cells = {task.clean_name: percent(each("clean")), task.mean_name: percent(each("moa"))}
    if first.of_parts:
        for name in first.class_means:
            cells[CLASS_MEANS[name]] = percent([report.class_means[name] for report in seeds])
    if first.official:
        cells |= {"mCE": number(each("mce")), "RmCE": number(each("rmce"))}
    if first.groups:
        cells |= {"ER": percent(each("er")), "mER": percent(each("mer"))}
    return cells
