"""`desenat predict`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations.cli._devices import BatchSize, Device, launch_on


def predict(
    run: Annotated[Path, typer.Argument(help="A finished run's folder.")],
    files: Annotated[list[Path], typer.Argument(help="Files of one shape each.")],
    z_up: Annotated[
        bool | None, typer.Option(help="The files are z up: turn them to y up. [default: as in training]")
    ] = None,
    device: Device = None,
    batch_size: BatchSize = None,
) -> None:
    """Print the class of each file, which is read as the run's training data was."""
    from desenat_integrations import evaluation
    from desenat_integrations.evaluation.inference import NO_ANSWER
    from desenat_integrations.report.table import printable
    from desenat_integrations.runs import load_model, open_run
    from desenat_integrations.runs.other_data import clouds_for

    opened = open_run(run)
    model, points = load_model(opened), clouds_for(opened, files, z_up=z_up)
    with launch_on(device) as (chosen, is_main):
        numbers = evaluation.predict(model, points, batch_size=batch_size, device=chosen, distributed=True)
        if is_main:
            for file, number in zip(files, numbers.tolist(), strict=True):
                answer = "(no answer: the logits hold NaN)" if number == NO_ANSWER else opened.classes[number]
                typer.echo(f"{printable(str(file))}\t{printable(answer)}")
