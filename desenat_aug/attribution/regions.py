"""Cutting clouds into regions, and passing values between regions and their points."""

import torch
from torch import Tensor

from desenat_kernels import knn


def split_regions(points: Tensor, count: int) -> Tensor:
    """Number the points of `(B, N, 3+F)` by region, `(B, N)`, with median cuts along each part's widest axis.

    There are `min(count, N)` regions. Their sizes differ by at most one, and are the same in every cloud.

    >>> split_regions(torch.tensor([[[3.0, 0, 0], [0, 0, 0], [2, 0, 0], [1, 0, 0]]]), 2)
    tensor([[1, 0, 1, 0]])
    """
    batch, size, _ = points.shape
    count = min(count, size)
    xyz = points[..., :3].detach().float()
    places = torch.arange(size, device=points.device)
    # The regions are fixed runs of places. Each level sorts the points within every part, which halves it.
    region_at = places * count // size
    order = places.expand(batch, size)
    parts = 1
    while parts < count:
        part_at = region_at * parts // count
        placed = xyz.gather(1, order[..., None].expand(-1, -1, 3))
        index = part_at[None, :, None].expand_as(placed)
        blank = placed.new_zeros(batch, parts, 3)
        low = blank.scatter_reduce(1, index, placed, "amin", include_self=False)
        high = blank.scatter_reduce(1, index, placed, "amax", include_self=False)
        width, axis = (high - low).max(2, keepdim=True)
        along = (placed - low[:, part_at]).gather(2, axis[:, part_at]) / width[:, part_at].clamp(min=1e-30)
        order = order.gather(1, (2 * part_at + along[..., 0]).argsort(dim=1, stable=True))
        parts *= 2
    return torch.empty_like(order).scatter(1, order, region_at.expand(batch, size))


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """For each of `(B, N, 3+F)` points, the index of the nearest of `(B, M, 3+F)` centres."""
    return knn(centres[..., :3].float(), points[..., :3].float(), 1)[..., 0]


def renumber_regions(regions: Tensor) -> Tensor:
    """Number each cloud's regions from 0 without gaps."""
    numbers, order = regions.long().sort(dim=1)
    dense = (numbers.diff(dim=1, prepend=numbers[:, :1]) != 0).cumsum(1)
    return torch.empty_like(dense).scatter(1, order, dense)


def region_sums(values: Tensor, regions: Tensor, count: int) -> Tensor:
    """Add up the `(..., N)` values of points by region, to `(..., count)`."""
    return values.new_zeros(*values.shape[:-1], count).scatter_add(-1, regions, values)


def share_equally(values: Tensor, regions: Tensor) -> Tensor:
    """Share the `(..., R)` values of regions among their points, to `(..., N)`."""
    sizes = region_sums(torch.ones_like(regions), regions, values.shape[-1])
    return values.gather(-1, regions) / sizes.gather(-1, regions)
