"""`desenat predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.text import printable
from desenat_integrations.cli._devices import BatchSize, Device, launch_on
from desenat_integrations.cli._reading import reading_flags


@reading_flags("columns", "drop_nan", "scale_colors", "max_bytes")
def predict(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    files: Annotated[list[Path], typer.Argument(help="Files of one shape each.")],
    z_up: Annotated[
        bool | None, typer.Option(help="The files are z up: rotate them to y up. [default: as in training]")
    ] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    **reading: Any,
) -> None:
    """Print the class of each file, which by default is read as the run's training data was."""
    from desenat_integrations.runs import open_run
    from desenat_integrations.runs.other_data import reading_as
    from desenat_integrations.workflows.predicting import classify_files

    opened = reading_as(open_run(run), reading)
    with launch_on(device) as (chosen, is_main):
        names = classify_files(
            opened, files, z_up=z_up, batch_size=batch_size, device=chosen, distributed=True
        )
        if is_main:
            for file, name in zip(files, names, strict=True):
                answer = "(no answer: the logits hold NaN)" if name is None else name
                typer.echo(f"{printable(file)}\t{printable(answer)}")
