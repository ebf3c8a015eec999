"""Selecting, gathering and warping points, and drawing their noise, in plain torch."""

import math

import torch
from torch import Tensor

from desenat_kernels.clouds import gather_points, warp
from desenat_kernels.damage.spec import MIX_FIRST, MIX_SECOND, STEP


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
    indices = survivors(scores, size, counts, lengths, keep_highest).contiguous()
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


def draw_noise(seeds: Tensor, levels: Tensor, pairs: int) -> Tensor:
    """`(B, 2, pairs)` normal numbers, by Box and Muller's transform of the hash in `damage.spec`."""
    starts = _mix(torch.stack([seeds, seeds + STEP]).int())
    first, second = _mix(starts[..., None] + (torch.arange(pairs, device=seeds.device) * STEP).int())
    uniform = ((first >> 8 & 2**24 - 1) + 1).float() * 2.0**-24
    radius, angle = levels[:, None] * (-2 * uniform.log()).sqrt(), second.float() * (math.tau * 2.0**-32)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1)


def _mix(word: Tensor) -> Tensor:
    """In int32, which wraps around. The masks undo the sign's extension."""
    word = (word ^ (word >> 16 & 2**16 - 1)) * MIX_FIRST
    word = (word ^ (word >> 15 & 2**17 - 1)) * MIX_SECOND
    return word ^ (word >> 15 & 2**17 - 1)
