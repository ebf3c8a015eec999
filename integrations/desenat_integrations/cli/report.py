"""`desenat report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.text import printable
from desenat_integrations.cli._reading import reading_flags
from desenat_integrations.cli._reports import FORMS, Baseline, Benchmark, Runs


@reading_flags()
def report(
    runs: Runs,
    baseline: Baseline = None,
    benchmark: Benchmark = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(help=f"The file to write. {FORMS} [default: report.html in the first run]"),
    ] = None,
    analyse: Annotated[
        int | None, typer.Option(min=1, help="Also show what each run leans on, in so many test clouds.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The dataset for --analyse. [default: each run's]")
    ] = None,
    **reading: Any,
) -> None:
    """Write one self-contained HTML page about evaluated runs."""
    if data is not None and analyse is None:
        raise ValueError("--data goes with --analyse")
    if reading and analyse is None:
        raise ValueError(f"--{min(reading).replace('_', '-')} goes with --analyse")
    if analyse is not None and out and all(path.suffix.lower() != ".html" for path in out):
        raise ValueError("--analyse adds to the HTML page: give an --out that ends in .html")

    from desenat_integrations.report import Section, write_reports
    from desenat_integrations.workflows.reports import gather

    reports, baselines = gather(runs, baseline, benchmark)
    sections: list[Section] = []
    if analyse is not None:
        from desenat_integrations.analysis import analysis_section
        from desenat_integrations.analysis.survey import analyse_runs

        analyses = analyse_runs([*filter(None, [baseline]), *runs], analyse, data, **reading)
        sections.append(analysis_section(analyses))
    first = runs[0]
    for path in out or [first / "report.html" if first.is_dir() else first.with_suffix(".html")]:
        write_reports(path, reports, baseline=baselines, sections=sections)
        typer.echo(f"Wrote {printable(path)}")
