"""The arguments that `compare` and `report` share."""

from pathlib import Path
from typing import Annotated

import typer

Runs = Annotated[list[Path], typer.Argument(help="Run folders that have been evaluated, or saved reports.")]
Baseline = Annotated[Path | None, typer.Option(help="The run or report to measure the others against.")]
Benchmark = Annotated[str | None, typer.Option(help="Only the reports on this benchmark.")]
Mistakes = Annotated[Path | None, typer.Option(help="Also list the wrong files here, as CSV.")]
FORMS = (
    "Its suffix chooses the form: .html for a page; .md, .tex, .csv or .json for tables; .pdf, .png or .svg "
    "for a figure. May be repeated."
)
