"""`desenat tables`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def tables(
    results: Annotated[Path, Argument(help="A study's folder of JSON results.")],
    out: Annotated[Path | None, Option(help="Where the tables go. [default: RESULTS]")] = None,
    baseline: Annotated[str | None, Option(help="The row that CE divides by. [default: standard]")] = None,
) -> None:
    """Rebuild a study's tables, as Markdown, LaTeX and CSV, from its results alone."""
    from desenat_integrations.study.tables import tabulate

    for table in tabulate(results, out or results, baseline=baseline):
        table.print()
