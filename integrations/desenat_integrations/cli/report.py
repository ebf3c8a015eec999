"""`desenat report`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations.cli._reports import FORMS, Baseline, Benchmark, Runs, gather


def report(
    runs: Runs,
    baseline: Baseline = None,
    benchmark: Benchmark = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(help=f"The file to write. {FORMS} [default: report.html in the first run]"),
    ] = None,
) -> None:
    """Write one self-contained HTML page about evaluated runs."""
    from desenat_integrations.report import Section, write_reports

    reports, baselines = gather(runs, baseline, benchmark)
    sections: list[Section] = []
    first = runs[0]
    for path in out or [first / "report.html" if first.is_dir() else first.with_suffix(".html")]:
        write_reports(path, reports, baseline=baselines, sections=sections)
        typer.echo(f"Wrote {path}")
