"""The processes that `torchrun` or `accelerate launch` started, or this one alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import AutocastKwargs


def accelerator_for(precision: str = "fp32", *, cpu: bool = False) -> Accelerator:
    """An accelerator on CUDA if there is any, otherwise on the CPU. A process group that exists is kept."""
    # Accelerate keeps its first settings for the life of a process, and a study trains many runs in one.
    AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(
        cpu=cpu or not torch.cuda.is_available(),
        mixed_precision="no" if precision == "fp32" else precision,
        # These two override `accelerate launch`, whose settings a run would not record.
        dynamo_backend="no",
        gradient_accumulation_steps=1,
        # A CUDA graph would replay the cached casts of weights that have since changed.
        kwargs_handlers=[AutocastKwargs(cache_enabled=False)],
    )


@contextmanager
def launch(*, cpu: bool = False) -> Iterator[PartialState]:
    """Join the launcher's process group, if there is one, for the length of a command."""
    accelerator_for(cpu=cpu)
    ranks = PartialState()
    yield ranks
    ranks.destroy_process_group()
