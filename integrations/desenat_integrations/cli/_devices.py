"""Where `attribute` and `evaluate` run a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import torch

Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda:1. [default: a GPU, if any]")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="[default: 32 on a CPU, 256 on a GPU]")]
# How the variables start by which Accelerate knows its own launcher, torchrun and the kinds of MPI.
_OF_LAUNCHERS = ("ACCELERATE_", "LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD", "MV2_COMM_WORLD")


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
