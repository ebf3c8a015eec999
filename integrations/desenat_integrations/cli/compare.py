"""`desenat compare`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import FORMS, Baseline, Benchmark, Runs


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
    from desenat_integrations.report.forms import kind_of, write_reports, write_tables
    from desenat_integrations.report.lineup import line_up
    from desenat_integrations.report.tables import all_tables
    from desenat_integrations.workflows.reports import gather
    from desenat_integrations.workflows.seeds import gather_seeds

    out = out or []
    if seeds and any(path.suffix.lower() not in (".md", ".tex") for path in out):
        raise ValueError("--seeds writes tables for a paper: give an --out that ends in .md or .tex")
    check_outputs([(path, kind_of(path)) for path in out], [*runs, baseline])
    reports, baselines = (gather_seeds if seeds else gather)(runs, baseline, benchmark)
    for table in (tables := all_tables(line_up(reports, baselines, seeds=seeds))):
        table.print()
    for path in out:
        if seeds:
            write_tables(path, tables)
        else:
            write_reports(path, reports, baseline=baselines)
        typer.echo(f"Wrote {printable(path)}")
