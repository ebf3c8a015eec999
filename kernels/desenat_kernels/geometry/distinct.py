"""A cloud as a set: its points in an order that depends on their values alone, without repeats."""

import numpy as np
import torch
from torch import Tensor

from desenat_kernels.backend import define_op, numba_or_torch, use_numba
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.order import argsort_rows


@define_op("distinct_points")
def distinct_points(points: Tensor) -> tuple[Tensor, Tensor]:
    """`(B, N)` indices that list each of `(B, N, C)` points once, sorted by channel, and `(B, 1)` counts.

    Index 0 fills the rest of a row. Unlike a hash's order, this one survives centring and scaling.
    """
    # Adding zero turns -0.0 into 0.0.
    points = points + 0.0
    if points.dtype == torch.float32 and use_numba("auto", points):
        return numba_or_torch(lambda: _in_numba(points.contiguous()), lambda: _in_torch(points))
    return _in_torch(points)


@torch.library.register_fake(distinct_points)
def _(points: Tensor) -> tuple[Tensor, Tensor]:
    batch, size, _ = points.shape
    return points.new_empty((batch, size), dtype=torch.int64), points.new_empty((batch, 1), dtype=torch.int64)


def _in_torch(points: Tensor) -> tuple[Tensor, Tensor]:
    order = argsort_rows(points[..., -1])
    for channel in reversed(points.unbind(2)[:-1]):
        order = order.gather(1, argsort_rows(channel.gather(1, order)))
    differs = torch.zeros_like(order, dtype=torch.bool)
    for channel in gather_points(points, order).unbind(2):
        differs[:, 1:] |= channel[:, 1:] != channel[:, :-1]
    differs[:, 0] = True
    places = differs.cumsum(1)
    # Repeats all go to column 0, which is dropped.
    indices = order.new_zeros(len(order), order.shape[1] + 1).scatter_(1, places * differs, order)
    return indices[:, 1:].contiguous(), places[:, -1:].contiguous()


def _in_numba(points: Tensor) -> tuple[Tensor, Tensor]:
    from desenat_kernels.geometry.numba_distinct import list_once

    order = argsort_rows(points[..., 0]).contiguous()
    counts, values = order.new_empty(len(order), 1), points.numpy()
    list_once(
        values, values.view(np.int32), order.numpy(), counts.numpy(), np.empty(order.shape[1], np.int64)
    )
    return order, counts
