"""`desenat export`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations._support.text import printable


def export(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or pretrained:NAME.")],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    z_up: Annotated[
        bool | None,
        typer.Option(help="The scans will be z up: rotate them to y up. [default: as in training]"),
    ] = None,
) -> None:
    """Write a run as one ONNX file, from raw scans to logits, and check it against the model."""
    from desenat_integrations.workflows.export import export_onnx

    difference = export_onnx(run, out, z_up=z_up)
    typer.echo(
        f"Saved {printable(out)}. Its logits are the model's to within {difference:.1e} of their size."
    )
