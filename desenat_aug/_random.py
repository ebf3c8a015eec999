"""Random draws from torch's generator or the caller's, wherever that one lives."""

import torch
from torch import Tensor

Device = torch.device


def uniform(
    shape: tuple[int, ...], low: float, high: float, device: Device, generator: torch.Generator | None
) -> Tensor:
    drawn = torch.empty(shape, dtype=torch.float32, device=device if generator is None else generator.device)
    return drawn.uniform_(low, high, generator=generator).to(device, non_blocking=device.type == "cuda")


def normal(shape: tuple[int, ...], device: Device, generator: torch.Generator | None) -> Tensor:
    if generator is None:
        return torch.randn(shape, dtype=torch.float32, device=device)
    drawn = torch.randn(shape, dtype=torch.float32, device=generator.device, generator=generator)
    return drawn.to(device, non_blocking=device.type == "cuda")


def on_host(low: float, high: float, generator: torch.Generator | None) -> float:
    """One uniform number, without waiting for a GPU."""
    if generator is not None and generator.device.type == "cuda":
        # A CUDA generator's state is a seed and an offset, both kept on the host.
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
        generator = torch.Generator().manual_seed(hash((generator.initial_seed(), offset)))
    return min(max(uniform((), low, high, Device("cpu"), generator).item(), low), high)
