"""`desenat export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.options.reading import ScanOptions


@option_flags(ScanOptions, without=("columns", "xyz_only", "num_points", "sampling", "max_bytes"))
def export(
    run: Annotated[Path, typer.Argument(help="A finished run's folder, or pretrained:NAME.")],
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    **reading: Any,
) -> None:
    """Write a run as one ONNX file, from raw scans to logits, and check it against the model."""
    check_outputs([(out, "ONNX model")])

    from desenat_integrations.workflows.export import export_onnx

    difference = export_onnx(run, out, **reading)
    typer.echo(
        f"Saved {printable(out)}. Its logits are the model's to within {difference:.1e} of their size."
    )
