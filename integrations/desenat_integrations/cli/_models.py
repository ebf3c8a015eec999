"""A command's model: a run, or in its place a checkpoint that flags describe, and where it runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from desenat_integrations.cli._flags import flag, parse_pairs
from desenat_integrations.options.commands import CheckpointOptions
from desenat_integrations.options.reading import ScanOptions

if TYPE_CHECKING:
    import torch

    from desenat_integrations.workflows.checkpoints import Checkpoint
    from desenat_integrations.workflows.predicting import Trained

RunFolder = Annotated[Path | None, Argument(help="A run's folder, or pretrained:NAME. Or give --model.")]
Data = Annotated[Path | None, Option(help="For --model: its dataset, which tells its classes and channels.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1. [default: a GPU, if any]")]
BatchSize = Annotated[int | None, Option(min=1, help="[default: 32 on a CPU, 256 on a GPU]")]
# How the variables start by which Accelerate knows its own launcher, torchrun and the kinds of MPI.
_OF_LAUNCHERS = ("ACCELERATE_", "LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD", "MV2_COMM_WORLD")
# Of a dataset's options, those that do not bear on its classes or channels.
OF_DATASETS = ("sampling", "subset", "split_seed", "group_by", "group_copies", "max_memory")


def take_checkpoint(run: Path | None, flags: dict[str, Any]) -> "Checkpoint | None":
    """The checkpoint, unless there is a run. Its flags are removed from `flags`."""
    calling = CheckpointOptions.take(flags)
    if run is not None:
        if idle := [*calling, *flags.keys() & {"num_points"}]:
            raise ValueError(f"{flag(idle[0])} is for a checkpoint without a run: {run} knows its own model")
        return None
    if not {"model", "weights"} <= calling.keys():
        raise ValueError("give a run's folder, or else --model and --weights")
    from desenat_integrations.workflows.checkpoints import Checkpoint

    return Checkpoint(model_options=parse_pairs("--model-option", calling.get("model_option")), **calling)


def open_trained(run: Path | None, flags: dict[str, Any], data: Path | None) -> "Trained":
    """The model, and how it prepares scans."""
    from desenat_integrations.workflows.predicting import Trained

    if checkpoint := take_checkpoint(run, reading := dict(flags)):
        return checkpoint.trained(reading, data)
    if data is not None or reading.keys() - {*ScanOptions.arguments()}:
        raise ValueError(f"--data and its options are for a checkpoint: {run} knows its own classes")
    assert run is not None
    return Trained.of(run, **reading)


@contextmanager
def launch_on(name: str | None) -> Iterator[tuple["torch.device", bool]]:
    """Join the launcher's ranks. Yield this process's device, and whether it is the first process."""
    import torch

    chosen = None if name is None else _usable(name)
    # A lone process need not wait for Accelerate's import.
    if not any(variable.startswith(_OF_LAUNCHERS) for variable in os.environ):
        yield chosen or torch.device("cuda" if torch.cuda.is_available() else "cpu"), True
        return
    from desenat_integrations.runs.ranks import launch

    with launch(cpu=chosen is not None and chosen.type == "cpu") as ranks:
        if ranks.num_processes > 1 and chosen is not None and chosen.index is not None:
            raise ValueError(f"--device {name} would put every rank on one GPU: leave it out")
        yield chosen or ranks.device, ranks.is_main_process


def _usable(name: str) -> "torch.device":
    import torch

    try:
        torch.empty(1, device=name).cpu()
    # A build without CUDA asserts.
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use device {name!r}: {str(error).splitlines()[0]}") from error
    return torch.device(name)
