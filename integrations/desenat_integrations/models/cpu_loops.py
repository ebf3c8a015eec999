"""The loops behind `cpu.PooledLinear`. torch has no vectorised argmax and no product with one-hot rows."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from desenat_kernels.simd import cached_jit


@cached_jit
def pool_groups(values: NDArray, maxima: NDArray, winners: NDArray) -> None:
    """Write the maximum of `(G, K, D)` values over K, and its row. NaN wins, as in torch."""
    count, size, width = values.shape
    for group in range(count):
        for channel in range(width):
            maxima[group, channel], winners[group, channel] = values[group, 0, channel], 0
        for row in range(1, size):
            for channel in range(width):
                value, best = values[group, row, channel], maxima[group, channel]
                wins = (value > best) | (value != value)
                maxima[group, channel] = value if wins else best
                winners[group, channel] = max(winners[group, channel], np.int32(row) if wins else np.int32(0))


@partial(cached_jit, fastmath={"contract"})
def add_pooled_gradients(
    groups: NDArray,
    weight: NDArray,
    winners: NDArray,
    grad: NDArray,
    grad_groups: NDArray,
    grad_weight: NDArray,
) -> None:
    """Add the gradients of `max(groups @ weight.T)`, given the row that won each channel."""
    count, _, depth = groups.shape
    for group in range(count):
        for channel in range(len(weight)):
            upstream, row = grad[group, channel], np.uint32(winners[group, channel])
            for i in range(depth):
                grad_groups[group, row, i] += upstream * weight[channel, i]
                grad_weight[channel, i] += upstream * groups[group, row, i]
