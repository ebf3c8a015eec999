"""`desenat export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from desenat_integrations._support.outputs import check_outputs
from desenat_integrations._support.text import printable
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.cli._models import OF_DATASETS, Data, RunFolder, open_trained
from desenat_integrations.options.commands import CheckpointOptions
from desenat_integrations.options.reading import Reading


@option_flags(CheckpointOptions, Reading, without=OF_DATASETS)
def export(
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    run: RunFolder = None,
    data: Data = None,
    **flags: Any,
) -> None:
    """Write a model as one ONNX file, from raw scans to logits, and check it against the model."""
    check_outputs([(out, "ONNX model")])

    from desenat_integrations.workflows.export.writing import write_onnx

    difference = write_onnx(open_trained(run, flags, data), out)
    typer.echo(
        f"Saved {printable(out)}. Its logits are the model's to within {difference:.1e} of their size."
    )
