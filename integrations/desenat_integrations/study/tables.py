"""A study's tables, from its results alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from desenat_integrations._support.files import write_text
from desenat_integrations._support.names import check_name
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.table import SPREAD, Table, number, percent
from desenat_integrations.evaluation.metrics import corruption_error
from desenat_integrations.report.forms import kind_of, write_tables
from desenat_integrations.runs.settings import differences
from desenat_integrations.study.results import Result, read_results

_CSV_HEADER = ("test", "model", "row", "test_time", "seeds", "metric", "column", "mean", "sd", "track")
_CELLS: dict[str, Callable[..., str]] = {"ce": number, "seconds": partial(number, digits=0)}
Figures = dict[str, np.ndarray]
Sheet = tuple[Table, list[list[str]]]


@dataclass(frozen=True, eq=False)
class _Line:
    """A table's row: one result for each seed."""

    model: str
    row: str
    test_time: tuple[str, ...]
    results: list[Result]

    def __post_init__(self) -> None:
        first, seeds = self.results[0], [result.settings["seed"] for result in self.results]
        if len(set(seeds)) < len(seeds):
            raise ValueError(f"{self.name} has two results for one seed on {first.test}")
        for result in self.results:
            if difference := differences(first.settings | {"seed": 0}, result.settings | {"seed": 0}):
                raise ValueError(f"the seeds of {self.name} have different settings: {difference}")

    @property
    def name(self) -> str:
        return " + ".join([f"{self.model}: {self.row}", *self.test_time])

    @cached_property
    def accuracy(self) -> Figures:
        """Each corruption's mean over its severities, for each seed."""
        names = self.results[0].accuracy
        return {name: np.mean([result.accuracy[name] for result in self.results], 1) for name in names}

    def each(self, name: str) -> np.ndarray:
        return np.array([getattr(result, name) for result in self.results], float)

    def oa(self) -> Figures:
        task, figures = self.results[0].task, []
        for result in self.results:
            means = {task.class_mean_names[name]: value for name, value in result.class_means.items()}
            figures.append({task.mean_name: result.moa, **result.saliency, **means})
        shared = {name: np.array([seed.get(name) for seed in figures], float) for name in figures[0]}
        return {"clean": self.each("clean"), **self.accuracy, **shared}

    def ce(self, baseline: "_Line") -> Figures:
        ratios = {
            name: corruption_error(values, baseline.accuracy[name].mean())
            for name, values in self.accuracy.items()
        }
        official = {} if self.results[0].official_mce is None else {"official mCE": self.each("official_mce")}
        return {**ratios, "mCE": np.mean(list(ratios.values()), 0), **official}

    def seconds(self) -> Figures:
        stages = ("baseline", "scoring", "training")
        seconds = np.array([[result.seconds.get(stage, 0.0) for result in self.results] for stage in stages])
        return dict(zip(stages, seconds, strict=True), total=seconds.sum(0))


def _sheet(test: str, metric: str, title: str, figures: dict[_Line, Figures], notes: Sequence[str]) -> Sheet:
    """A table, and its records for the CSV."""
    models, first = {line.model for line in figures}, next(iter(figures)).results[0]
    corner, rows, records = "model: training" if len(models) > 1 else models.pop(), [], []
    for line, columns in figures.items():
        track, seeds = line.results[0].track, str(len(line.results))
        rows.append({corner: line.name.removeprefix(f"{corner}: "), "track": track, "seeds": seeds})
        for column, values in columns.items():
            rows[-1][column] = _CELLS.get(metric, percent)(values)
            spread = f"{values.std(ddof=1):.6g}" if len(values) > 1 else ""
            who = [test, line.model, line.row, " + ".join(line.test_time), seeds]
            records.append([*who, metric, column, f"{values.mean():.6g}", spread, track])
    notes = [*notes, *[SPREAD] * any(line.results[1:] for line in figures)]
    corrupted = [*first.accuracy, first.task.mean_name, first.task.class_mean_names["moa"], "mCE"]
    return Table.of(title, rows, notes=notes, generated=corrupted * first.generated), records


def tabulate(results: Path, out: Path, *, baseline: str | None = None) -> list[Table]:
    """Write `tables.md`, `.tex` and `.csv` into `out`.

    CE is relative to the row `baseline` of the first model that has it. By default that is `standard`.
    """
    check_tables(out)
    found = read_results(results)
    if baseline is not None:
        check_name("row", baseline, list(dict.fromkeys(result.row for result in found)))
    tests = _group(found)
    sheets = [sheet for lines in tests for sheet in _sheets(lines, baseline or "standard")]
    sheets.append(_cost(found, [line for lines in tests for line in lines]))
    tables, records = [table for table, _ in sheets], [record for _, own in sheets for record in own]
    write_tables(out / "tables.md", tables)
    write_tables(out / "tables.tex", tables)
    write_text(out / "tables.csv", Table("", _CSV_HEADER, records).to_csv())
    return tables


def check_tables(out: Path) -> None:
    paths = [out / "tables.md", out / "tables.tex"]
    check_outputs([*((path, kind_of(path)) for path in paths), (out / "tables.csv", "table of a study")])


def _group(results: Sequence[Result]) -> list[list[_Line]]:
    """Results share a table only if they took the same test, after training on the same data."""
    grouped: dict[tuple, dict[tuple[str, str, tuple], list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        test = (result.test, *result.request["shapes"].values(), *result.accuracy, *result.saliency)
        grouped[test][result.settings["model"], result.row, tuple(result.test_time)].append(result)
    return [[_Line(*who, seeds) for who, seeds in lines.items()] for lines in grouped.values()]


def _sheets(lines: list[_Line], baseline: str) -> Iterator[Sheet]:
    first = lines[0].results[0]
    test = f"{first.test} ({first.request['shapes']['scored_split']} split)"
    notes = list(dict.fromkeys(note for line in lines for result in line.results for note in result.notes))
    if any(line.test_time for line in lines):
        notes.append("A row with + was changed at test time, so its figures are not those of training alone.")
    metric, title = first.task.metric_name.lower(), f"{first.task.heading} (%): {test}"
    yield _sheet(test, metric, title, {line: line.oa() for line in lines}, notes)
    reference = next((line for line in lines if line.row == baseline and not line.test_time), None)
    if reference is not None:
        figures = {line: line.ce(reference) for line in lines}
        note = (
            f"CE is a row's errors divided by those of {reference.name}; it is not a benchmark's official CE."
        )
        yield _sheet(test, "ce", f"Corruption error: {test}", figures, [note, *notes])


def _cost(results: Sequence[Result], lines: Sequence[_Line]) -> Sheet:
    trained: dict[tuple[str, str], _Line] = {}
    for line in sorted(lines, key=lambda line: (line.results[0].position, -len(line.results))):
        trained.setdefault((line.model, line.row), _Line(line.model, line.row, (), line.results))
    figures = {line: line.seconds() for line in trained.values()}
    machines = dict.fromkeys(
        f"{result.hardware}, torch {result.versions['torch']}, up to {result.jobs} at a time"
        for result in results
    )
    notes = [f"Wall-clock time on {'; '.join(machines)}. A shared baseline counts for each row that uses it."]
    return _sheet("", "seconds", "Cost (seconds)", figures, notes)
