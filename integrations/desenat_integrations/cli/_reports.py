"""The arguments that `compare` and `report` share."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from desenat_integrations.evaluation import Report

Runs = Annotated[list[Path], typer.Argument(help="Run folders that have been evaluated, or saved reports.")]
Baseline = Annotated[Path | None, typer.Option(help="The run or report to measure the others against.")]
Benchmark = Annotated[str | None, typer.Option(help="Only this benchmark: pointcloud_c or modelnet40_c.")]
FORMS = "Its suffix chooses the form: .html, .md, .tex, .csv or .json. May be repeated."


def gather(
    runs: list[Path], baseline: Path | None, benchmark: str | None
) -> tuple[list["Report"], list["Report"]]:
    """All the reports, and those among them that are the baseline's."""
    sources = {path.resolve(): path for path in filter(None, [baseline, *runs])}
    found = {home: _load(path, benchmark) for home, path in sources.items()}
    titles = [title for reports in found.values() for title in {report.title for report in reports}]
    for home, reports in found.items():
        # Such as a/seed0 beside b/seed0: their paths tell them apart.
        if any(titles.count(report.title) > 1 for report in reports):
            found[home] = [replace(report, name=str(sources[home])) for report in reports]
    everything = [report for reports in found.values() for report in reports]
    return everything, found[baseline.resolve()] if baseline else []


def _load(path: Path, benchmark: str | None) -> list["Report"]:
    from desenat_integrations._names import check_name
    from desenat_integrations.evaluation import BENCHMARKS, Report
    from desenat_integrations.evaluation.run_reports import load_reports

    if benchmark is not None:
        check_name("benchmark", benchmark, BENCHMARKS)
    if not path.exists():
        raise FileNotFoundError(f"there is no run or report at {path}")
    if path.is_dir():
        reports = [replace(report, name=path.resolve().name) for report in load_reports(path)]
    else:
        reports = [Report.load(path)]
    reports = [report for report in reports if benchmark in (None, report.conditions.benchmark)]
    if not reports:
        which = "" if benchmark is None else f" on {benchmark}"
        raise ValueError(f"{path} has no report{which}: `desenat evaluate` makes one")
    return reports
