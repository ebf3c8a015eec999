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
    seeds: Annotated[
        bool, typer.Option("--seeds", help="Give the mean ± sd over those that differ only in their seed.")
    ] = False,
) -> None:
    """Set evaluated runs side by side, with one table for each test that they took."""
    if seeds:
        _over_seeds(runs, baseline, benchmark, out or [])
        return

    from desenat_integrations.report import print_reports, write_reports
    from desenat_integrations.workflows.reports import gather

    reports, baselines = gather(runs, baseline, benchmark)
    print_reports(reports, baseline=baselines)
    for path in out or ():
        write_reports(path, reports, baseline=baselines)
        typer.echo(f"Wrote {printable(path)}")


def _over_seeds(runs: list[Path], baseline: Path | None, benchmark: str | None, out: list[Path]) -> None:
    if any(path.suffix.lower() not in (".md", ".tex") for path in out):
        raise ValueError("--seeds writes tables for a paper: give an --out that ends in .md or .tex")

    from desenat_integrations.report.forms import write_tables
    from desenat_integrations.report.seeds import seed_tables
    from desenat_integrations.workflows.reports import gather_seeds

    tables = seed_tables(*gather_seeds(runs, baseline, benchmark))
    for table in tables:
        table.print()
    for path in out:
        write_tables(path, tables)
        typer.echo(f"Wrote {printable(path)}")
