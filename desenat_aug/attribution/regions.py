"""Cutting clouds into regions, and passing values between regions and their points."""

from math import ceil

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
    xyz = points[..., :3].detach().float().mT.contiguous()
    places = torch.arange(size, device=points.device)
    # The regions are fixed runs of places. Each level sorts the points within every part, which halves it.
    region_at = places * count // size
    order = places.expand(batch, size)
    parts = 1
    while parts < count:
        part_at = region_at * parts // count
        bounds = torch.searchsorted(part_at, torch.arange(parts + 1, device=points.device))
        # One row a part, padded with its last point.
        longest = ceil(ceil(count / parts) * size / count)
        rows, last = bounds[:-1, None] + places[:longest], bounds[1:, None] - 1
        members = order.gather(1, rows.minimum(last).flatten().expand(batch, -1))
        placed = xyz.gather(2, members[:, None].expand(-1, 3, -1)).unflatten(2, rows.shape)
        axis = (placed.amax(3, keepdim=True) - placed.amin(3, keepdim=True)).argmax(1, keepdim=True)
        along = placed.gather(1, axis.expand(-1, -1, -1, longest))[:, 0].masked_fill(rows > last, torch.inf)
        members = members.view_as(along).gather(2, along.argsort(dim=2, stable=True))
        order = members.flatten(1).gather(1, (part_at * longest + places - bounds[part_at]).expand(batch, -1))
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
