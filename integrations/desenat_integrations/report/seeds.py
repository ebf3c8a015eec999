"""Tables of the mean and standard deviation over reports that differ in their training seed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from desenat_integrations._support.table import Table, number, percent
from desenat_integrations.evaluation import Report
from desenat_integrations.evaluation.metrics import corruption_error
from desenat_integrations.report.lineup import Lineup
from desenat_integrations.report.tables import corrupted_columns, headlines

SPREAD = "± is the standard deviation over seeds."


def seed_tables(reports: Sequence[Report], baseline: str | None = None) -> list[Table]:
    """Reports of one title are seeds of one model. Each test has its own tables. `baseline` is a title."""
    tests: dict[object, dict[str, list[Report]]] = defaultdict(lambda: defaultdict(list))
    for report in reports:
        tests[report.conditions, *report.corruptions, *report.missing][report.title].append(report)
    return [table for models in tests.values() for table in _tables(models, baseline) if table.rows]


def _tables(models: dict[str, list[Report]], baseline: str | None) -> Iterator[Table]:
    lineup = Lineup([report for seeds in models.values() for report in seeds], None)
    corruptions, notes = lineup.reports[0].corruptions, [SPREAD]
    rows = [{"Model": title, "Seeds": str(len(seeds))} | _headlines(seeds) for title, seeds in models.items()]
    accuracy = {
        title: np.array([[report.correct[name].mean() for name in corruptions] for report in seeds])
        for title, seeds in models.items()
    }
    if baseline is not None and baseline in models and corruptions:
        for row, values in zip(rows, accuracy.values(), strict=True):
            row["Paper mCE"] = number(corruption_error(values, accuracy[baseline].mean(0)).mean(1))
        notes.append(f"The paper's mCE is against the mean over the seeds of {baseline}.")
    yield Table.of(lineup.heading, rows, notes=[*notes, *lineup.notes], generated=corrupted_columns(lineup))

    corner, generated = f"{lineup.conditions.task.heading}, %", [*models] * lineup.conditions.generated
    rows = [
        {corner: name} | {title: percent(values[:, column]) for title, values in accuracy.items()}
        for column, name in enumerate(corruptions)
    ]
    yield Table.of(f"By corruption: {lineup.heading}", rows, notes=[SPREAD], generated=generated)


def _headlines(seeds: Sequence[Report]) -> dict[str, str]:
    values = [{each.name: each.value for each in headlines(report)} for report in seeds]
    return {each.name: each.text([seed.get(each.name) for seed in values]) for each in headlines(seeds[0])}
