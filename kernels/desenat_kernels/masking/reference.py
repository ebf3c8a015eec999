"""Selecting, gathering and warping points in plain torch."""

import torch
from torch import Tensor


def survivors(
    scores: Tensor, size: int, counts: Tensor | None, lengths: Tensor | None, keep_highest: bool
) -> Tensor:
    """The `(B, size)` indices that `mask_points` gathers."""
    # Every NaN becomes the same one: a GPU's radix sort would order them by sign.
    scores = scores.detach().masked_fill(scores.isnan(), torch.nan)
    order = scores.argsort(dim=1, descending=keep_highest, stable=True)
    if counts is None and lengths is None:
        return order[:, :size].sort(dim=1).values
    total = scores.shape[1]
    lengths = order.new_full((1, 1), total) if lengths is None else lengths.unsqueeze(1).clamp(1, total)
    counts = (lengths if counts is None else counts.unsqueeze(1).clamp(min=1).minimum(lengths)).clamp(
        max=size
    )
    real = order < lengths
    stays = real & (real.cumsum(1) <= counts)
    in_order = order.masked_fill(~stays, total).sort(dim=1).values
    return in_order.gather(1, (torch.arange(size, device=scores.device) % counts).expand(len(scores), -1))


def gather_points(points: Tensor, indices: Tensor) -> Tensor:
    return points.gather(1, indices.unsqueeze(2).expand(-1, -1, points.shape[2]))


def exact_dtype(values: Tensor) -> torch.dtype:
    """float32 at least, to compute in: half precision would round away a point's noise."""
    return torch.float64 if values.dtype == torch.float64 else torch.float32


def warp(points: Tensor, matrix: Tensor, noise: Tensor | None) -> Tensor:
    """`xyz @ matrix + noise`, with the other channels as they were."""
    if torch.is_autocast_enabled(points.device.type):
        with torch.autocast(points.device.type, enabled=False):
            return warp(points, matrix, noise)
    dtype = exact_dtype(points)
    xyz, matrix = points[..., :3].to(dtype), matrix.to(dtype)
    moved = (xyz.bmm(matrix) if noise is None else noise.to(dtype).baddbmm(xyz, matrix)).to(points.dtype)
    return moved if points.shape[2] == 3 else torch.cat([moved, points[..., 3:]], dim=2)
