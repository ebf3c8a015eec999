"""`desenat demo`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from desenat_integrations.cli._flags import option_flags
from desenat_integrations.options.reading import Reading


@option_flags(Reading, without=("part_column", "subset", "size"))
def demo(
    data: Annotated[Path | None, Option(help="A real dataset, in place of synthetic shapes.")] = None,
    out: Annotated[Path, Option(help="Where the runs and the picture go.")] = Path("runs/demo"),
    shapes: Annotated[int, Option(min=10, help="Train on this many shapes, and test on a quarter.")] = 600,
    epochs: Annotated[int, Option(min=1, help="Of DesenAT-sD. The others get twice as many.")] = 6,
    **reading: Any,
) -> None:
    """Train a small network in the standard way, with DesenAT-sD and by the default recipe, and compare."""
    from desenat_integrations.workflows.demo import run_demo

    run_demo(data, out, shapes, epochs, **reading)
