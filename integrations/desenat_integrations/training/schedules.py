"""Learning rates as a table on the device: a step looks its own up, so nothing needs saving or capturing."""

import math

import torch
from torch import Tensor

# Shares of all steps.
_LINEAR_WARM_UP, _ONE_CYCLE_WARM_UP = 0.03, 0.1


def learning_rates(schedule: str, peak: float, steps: int) -> Tensor:
    """`(steps,)` rates. `"cosine"` is torch's `CosineAnnealingLR`, and `"one_cycle"` its `OneCycleLR`."""
    step = torch.arange(steps, dtype=torch.float64)
    if schedule == "cosine":
        return _anneal(peak, 0.0, step / steps).float()
    if schedule == "linear":
        warm_up = math.ceil(_LINEAR_WARM_UP * steps)
        return (peak * torch.minimum((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))).float()
    first, summit = peak / 25, _ONE_CYCLE_WARM_UP * steps - 1
    rising = _anneal(first, peak, step / max(summit, 1e-9))
    falling = _anneal(peak, first / 1e4, (step - summit) / (steps - 1 - summit))
    return torch.where(step <= summit, rising, falling).float()


def _anneal(start: float, end: float, share: Tensor) -> Tensor:
    return end + (start - end) * (1 + torch.cos(math.pi * share)) / 2
