"""A model's gradient at its input."""

from collections.abc import Callable

import torch
from torch import Tensor


def input_gradient(objective: Callable[[Tensor], Tensor], points: Tensor, needed_by: str) -> Tensor:
    """The gradient of a scalar `objective(points)`, in any grad mode. No weight's `grad` is touched."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = points.detach().clone().requires_grad_()
        # A copy, because some models edit their input.
        value = objective(leaf.clone())
        gradient = torch.autograd.grad(value, leaf, allow_unused=True)[0] if value.requires_grad else None
    if gradient is None:
        raise ValueError(f"{needed_by} needs a model whose logits have a gradient at the points")
    return gradient
