"""The arguments that `compare` and `report` share."""

import warnings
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
    baselines = found[baseline.resolve()] if baseline else []
    taken = {report.conditions for report in baselines}
    for test in dict.fromkeys(report.conditions for report in everything):
        if baselines and test not in taken:
            warnings.warn(f"the baseline {baseline} has no report on {test}", stacklevel=1)
    return everything, baselines


def _load(path: Path, benchmark: str | None) -> list["Report"]:
    from desenat_integrations._support.names import check_name
    from desenat_integrations.evaluation import BENCHMARKS, Report
    from desenat_integrations.evaluation.run_reports import load_reports

    if benchmark is not None:
        check_name("benchmark", benchmark, BENCHMARKS)
    if not path.exists():
        raise FileNotFoundError(f"there is no run or report at {path}")
    if path.is_dir():
        reports = [replace(report, name=path.resolve().name) for report in load_reports(path)]
        _warn_of_other_shapes(path, reports)
    else:
        reports = [Report.load(path)]
    reports = [report for report in reports if benchmark in (None, report.conditions.benchmark)]
    if not reports:
        which = "" if benchmark is None else f" on {benchmark}"
        raise ValueError(f"{path} has no report{which}: `desenat evaluate` makes one")
    return reports


def _warn_of_other_shapes(run: Path, reports: list["Report"]) -> None:
    tests = {report.conditions for report in reports}
    if len({(test.benchmark, test.source, test.protocol) for test in tests}) < len(tests):
        warnings.warn(
            f"{run} has taken one test on different shapes. The latest report comes first; "
            f"delete those that are out of date from {run / 'reports'}",
            stacklevel=1,
        )
