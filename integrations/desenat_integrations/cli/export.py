"""`desenat export`."""

from pathlib import Path
from typing import Annotated

import typer

from desenat_integrations._support.text import printable


def export(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or pretrained:NAME.")],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
) -> None:
    """Write a run as one ONNX file, from raw scans to logits, and check it against the model."""
    from desenat_integrations.workflows.export import export_onnx

    difference = export_onnx(run, out)
    typer.echo(
        f"Saved {printable(out)}. Its logits are the model's to within {difference:.1e} of their size."
    )
