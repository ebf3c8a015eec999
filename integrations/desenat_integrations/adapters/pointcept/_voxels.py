"""One point a voxel, which sparse convolutions need and which moved or repeated points break."""

import math

import torch
from torch import Tensor


def first_of_each(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The increasing places where each of `(N,)` keys first occurs, and each key's rank among those."""
    distinct, inverse = keys.unique(return_inverse=True)
    places = torch.arange(len(keys), device=keys.device)
    first = places.new_full(distinct.shape, len(keys)).scatter_reduce_(0, inverse, places, "amin")
    first, order = first.sort()
    return first, order.argsort()[inverse]


def voxelise(xyz: Tensor, grid_size: float) -> tuple[Tensor, Tensor, Tensor]:
    """Of `(N, 3)` points: the first in each voxel, those voxels counted from 0, and each point's voxel."""
    cells = (xyz.detach().to(torch.promote_types(xyz.dtype, torch.float32)) / grid_size).floor()
    cells = cells - cells.amin(0)
    sides = (cells.amax(0) + 1).tolist()
    if not math.prod(sides) < 2**62:
        raise ValueError(f"a scene has non-finite points, or too many voxels of grid_size={grid_size}")
    cells = cells.long()
    first, inverse = first_of_each((cells[:, 0] * int(sides[1]) + cells[:, 1]) * int(sides[2]) + cells[:, 2])
    return first, cells[first], inverse


def revoxelise(
    xyz: Tensor, source: Tensor, coord: Tensor, grid_coord: Tensor | None, grid_size: float
) -> tuple[Tensor, Tensor]:
    """The first of `xyz` in each voxel of a scene's own grid, and those voxels.

    `source` is each point's row in the scene's `coord` and `grid_coord`, or negative if it was added.
    """
    if grid_coord is None:
        return voxelise(xyz, grid_size)[:2]
    dtype = torch.promote_types(xyz.dtype, torch.float32)
    xyz, coord = xyz.detach().to(dtype), coord.detach().to(dtype)
    # Pointcept shifts `coord` after it has drawn the grid, and may clip some of it.
    offsets = coord / grid_size - grid_coord
    origin = offsets.median(0).values - 0.5
    within = offsets - origin
    if (within - 0.5).abs().median(0).values.max() > 1:
        # The scene was rotated or scaled since, or its grid has another size.
        return voxelise(xyz, grid_size)[:2]
    # The margin keeps rounding from taking a point out of its voxel.
    before, rows = grid_coord + within.clamp(0.01, 0.99), source.clamp(min=0)
    places = torch.where(
        source[:, None] < 0, xyz / grid_size - origin, before[rows] + (xyz - coord[rows]) / grid_size
    )
    first, cells, _ = voxelise(places, 1.0)
    return first, cells + places.amin(0).clamp(min=0).long()
