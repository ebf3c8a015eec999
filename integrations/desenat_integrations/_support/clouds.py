"""Small steps on batches of clouds, which the augmentations, the defences and evaluation share."""

from collections.abc import Callable

import torch
from torch import Tensor

from desenat_kernels.clouds import exact_dtype, gather_points
from desenat_kernels.geometry.order import canonical_order


def coordinates(clouds: Tensor) -> Tensor:
    """The xyz of `(..., 3+F)` points, in float32 at least."""
    return clouds[..., :3].to(exact_dtype(clouds))


def with_coordinates(clouds: Tensor, xyz: Tensor) -> Tensor:
    """`clouds` at new positions, with their dtype and other channels."""
    return torch.cat([xyz.to(clouds.dtype), clouds[..., 3:]], dim=-1)


def distances_from(xyz: Tensor, index: Tensor) -> Tensor:
    """`(B, N)` distances from one point of each cloud, given by a `(B, 1)` index."""
    return (xyz - gather_points(xyz, index)).norm(dim=-1)


def hashed_ranks(clouds: Tensor) -> Tensor:
    """Each point's `(B, N)` place in an order that looks random, and depends on the cloud's xyz alone."""
    return canonical_order(coordinates(clouds.detach())).argsort(dim=1)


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
