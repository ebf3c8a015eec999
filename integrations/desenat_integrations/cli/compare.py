"""`desenat compare`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations._support.text import printable
from desenat_integrations.cli._reports import FORMS, Baseline, Benchmark, Runs


def compare(
    runs: Runs,
    baseline: Baseline = None,
    benchmark: Benchmark = None,
    out: Annotated[list[Path] | None, typer.Option(help=f"Also write a file. {FORMS}")] = None,
) -> None:
    """Set evaluated runs side by side, with one table for each test that they took."""
    from desenat_integrations.report import print_reports, write_reports
    from desenat_integrations.workflows.reports import gather

    reports, baselines = gather(runs, baseline, benchmark)
    print_reports(reports, baseline=baselines)
    for path in out or ():
        write_reports(path, reports, baseline=baselines)
        typer.echo(f"Wrote {printable(path)}")
