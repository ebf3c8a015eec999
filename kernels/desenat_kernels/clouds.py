"""Small steps on batches of `(B, N, 3+F)` clouds, in plain torch."""

import torch
from torch import Tensor


def gather_points(points: Tensor, indices: Tensor) -> Tensor:
    """Pick rows of each cloud: `(B, N, C)` and `(B, ...)` to `(B, ..., C)`."""
    batch, size, channels = points.shape
    if indices.dim() == 2:
        return points.gather(1, indices.unsqueeze(2).expand(-1, -1, channels))
    # Lists of neighbours are long, and copying whole rows repays the extra steps.
    starts = torch.arange(batch, device=indices.device)[:, None] * size
    rows = points.flatten(0, 1).index_select(0, (indices.flatten(1) + starts).flatten())
    return rows.view(*indices.shape, channels)


def exact_dtype(values: Tensor) -> torch.dtype:
    """float32 at least, to compute in: half precision would round away a point's noise."""
    return torch.float64 if values.dtype == torch.float64 else torch.float32


def warp(points: Tensor, matrix: Tensor, noise: Tensor | None) -> Tensor:
    """`xyz @ matrix + noise`, with the other channels as they were."""
    if torch.is_autocast_enabled(points.device.type):
        with torch.autocast(points.device.type, enabled=False):
            return warp(points, matrix, noise)
    dtype = exact_dtype(points)
    xyz, matrix = points.narrow(2, 0, 3).to(dtype), matrix.to(dtype)
    moved = (xyz.bmm(matrix) if noise is None else noise.to(dtype).baddbmm(xyz, matrix)).to(points.dtype)
    return moved if points.shape[2] == 3 else torch.cat([moved, points[..., 3:]], dim=2)


def to_unit_ball(xyz: Tensor) -> Tensor:
    """Centre each `(N, 3)` cloud on its mean, and scale it to radius 1."""
    centred = xyz - xyz.mean(1, keepdim=True)
    return centred / centred.norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-6)
