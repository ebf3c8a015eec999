"""Selecting, gathering and warping points in plain torch."""

import torch
from torch import Tensor

from desenat_kernels.clouds import gather_points, warp


def select(
    points: Tensor,
    scores: Tensor,
    size: int,
    counts: Tensor | None,
    lengths: Tensor | None,
    keep_highest: bool,
    matrix: Tensor | None,
    noise: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return take(points, survivors(scores, size, counts, lengths, keep_highest).contiguous(), matrix, noise)


def take(
    points: Tensor, indices: Tensor, matrix: Tensor | None, noise: Tensor | None
) -> tuple[Tensor, Tensor]:
    kept = gather_points(points, indices)
    return (kept if matrix is None else warp(kept, matrix, noise)), indices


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
