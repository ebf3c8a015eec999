"""A cloud as a set: its points in an order that depends on their values alone, without repeats."""

import torch
from torch import Tensor

from desenat_kernels.backend import define_op
from desenat_kernels.geometry.order import argsort_rows


@define_op("distinct_points")
def distinct_points(points: Tensor) -> tuple[Tensor, Tensor]:
    """`(B, N)` indices that list each of `(B, N, C)` points once, sorted by channel, and `(B, 1)` counts.

    Index 0 fills the rest of a row. Unlike a hash's order, this one survives centring and scaling.
    """
    # Adding zero turns -0.0 into 0.0.
    points = points + 0.0
    order = argsort_rows(points[..., -1])
    for channel in reversed(points.unbind(2)[:-1]):
        order = order.gather(1, argsort_rows(channel.gather(1, order)))
    differs = torch.zeros_like(order, dtype=torch.bool)
    for channel in points.unbind(2):
        values = channel.gather(1, order)
        differs[:, 1:] |= values[:, 1:] != values[:, :-1]
    differs[:, 0] = True
    places = differs.cumsum(1)
    # Repeats all go to column 0, which is dropped.
    indices = order.new_zeros(len(order), order.shape[1] + 1).scatter_(1, places * differs, order)
    return indices[:, 1:].contiguous(), places[:, -1:].contiguous()


@torch.library.register_fake(distinct_points)
def _(points: Tensor) -> tuple[Tensor, Tensor]:
    batch, size, _ = points.shape
    return points.new_empty((batch, size), dtype=torch.int64), points.new_empty((batch, 1), dtype=torch.int64)
