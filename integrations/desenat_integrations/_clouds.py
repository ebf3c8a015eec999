"""Small steps on batches of clouds, which the augmentations and the defences share."""

import torch
from torch import Tensor


def coordinates(clouds: Tensor) -> Tensor:
    """The xyz of `(..., 3+F)` points, in float32 at least."""
    return clouds[..., :3].to(torch.promote_types(clouds.dtype, torch.float32))


def with_coordinates(clouds: Tensor, xyz: Tensor) -> Tensor:
    """`clouds` at new positions, with their dtype and other channels."""
    return torch.cat([xyz.to(clouds.dtype), clouds[..., 3:]], dim=-1)


def take(clouds: Tensor, index: Tensor) -> Tensor:
    """The points of `(B, N, C)` clouds at a `(B, M)` index, as `(B, M, C)`."""
    return clouds.gather(1, index[..., None].expand(-1, -1, clouds.shape[-1]))


def distances_from(xyz: Tensor, index: Tensor) -> Tensor:
    """`(B, N)` distances from one point of each cloud, given by a `(B, 1)` index."""
    return (xyz - take(xyz, index)).norm(dim=-1)


def ranks(keys: Tensor) -> Tensor:
    """The place of each entry of `(B, N)` keys in its sorted row. The lower index wins a tie."""
    return keys.argsort(dim=1, stable=True).argsort(dim=1)
