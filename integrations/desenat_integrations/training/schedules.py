"""Learning rates as a table on the device: a step looks its own up, so nothing needs saving or capturing."""

import math

import torch
from torch import Tensor


def learning_rates(schedule: str, peak: float, steps: int) -> Tensor:
    """`(steps,)` rates: those of torch's `CosineAnnealingLR`, or its `OneCycleLR` with `pct_start=0.1`."""
    step = torch.arange(steps, dtype=torch.float64)
    if schedule == "cosine":
        return _anneal(peak, 0.0, step / steps).float()
    first, summit = peak / 25, 0.1 * steps - 1
    rising = _anneal(first, peak, step / max(summit, 1e-9))
    falling = _anneal(peak, first / 1e4, (step - summit) / (steps - 1 - summit))
    return torch.where(step <= summit, rising, falling).float()


def _anneal(start: float, end: float, share: Tensor) -> Tensor:
    return end + (start - end) * (1 + torch.cos(math.pi * share)) / 2
