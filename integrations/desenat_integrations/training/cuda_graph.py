"""Replaying a whole training step from a CUDA graph."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

# Enough for compilation, autotuning and the libraries' workspaces, none of which can be captured.
_WARM_UP_STEPS = 3


def capture(step: Callable[[], None], changed: Collection[Tensor]) -> Callable[[], None]:
    """Return a function that replays `step`, which reads and writes only tensors that stay where they are.

    `changed` holds every tensor that a step changes; they are put back after the warm-up. The random state
    is not, as each epoch seeds its own.
    """
    before = [tensor.clone() for tensor in changed]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_STEPS):
            step()
            for tensor, value in zip(changed, before, strict=True):
                tensor.copy_(value)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph, stream=stream):
            step()
    except RuntimeError as error:
        raise ValueError(
            "cuda_graph could not capture this step. The model and the method must not read a tensor's "
            f"values on the host or copy from it: {error.__context__ or error}"
        ) from error
    return graph.replay
