"""`desenat report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import FORMS, Baseline, Benchmark, Mistakes, Runs, flag, option_flags
from desenat_integrations.options.reading import Reading


@option_flags(Reading, without=("num_points", "subset"))
def report(
    runs: Runs,
    baseline: Baseline = None,
    benchmark: Benchmark = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(help=f"The file to write. {FORMS} [default: report.html in the first run]"),
    ] = None,
    mistakes: Mistakes = None,
    analyse: Annotated[
        int | None, typer.Option(min=1, help="Also show what each run leans on, in so many test clouds.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The dataset for --analyse. [default: each run's]")
    ] = None,
    **reading: Any,
) -> None:
    """Write a self-contained HTML page about evaluated runs, or a figure for a paper."""
    if data is not None and analyse is None:
        raise ValueError("--data goes with --analyse")
    if reading and analyse is None:
        raise ValueError(f"{flag(min(reading))} goes with --analyse")
    if analyse is not None and out and all(path.suffix.lower() != ".html" for path in out):
        raise ValueError("--analyse adds to the HTML page: give an --out that ends in .html")

    from desenat_integrations.report import Section, write_mistakes, write_reports
    from desenat_integrations.report.forms import MISTAKES, kind_of
    from desenat_integrations.workflows.reports import gather

    reports, baselines = gather(runs, baseline, benchmark)
    out = out or [runs[0] / "report.html" if runs[0].is_dir() else runs[0].with_suffix(".html")]
    check_outputs([*((path, kind_of(path)) for path in out), (mistakes, MISTAKES)], [*runs, baseline, data])
    if mistakes is not None:
        write_mistakes(mistakes, reports)
        typer.echo(f"Wrote {printable(mistakes)}")
    sections: list[Section] = []
    if analyse is not None:
        from desenat_integrations.analysis import analysis_section
        from desenat_integrations.analysis.survey import analyse_runs

        analyses = analyse_runs([*filter(None, [baseline]), *runs], analyse, data, **reading)
        sections.append(analysis_section(analyses))
    for path in out:
        write_reports(path, reports, baseline=baselines, sections=sections)
        typer.echo(f"Wrote {printable(path)}")
