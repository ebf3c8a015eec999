"""The maximum over neighbours in numba. `op` states what an engine takes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.clouds import exact_dtype
from desenat_kernels.simd import full, kernel, load_padded, store, where

_LANES = 32


def forward(values: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    exact = values.detach().to(exact_dtype(values))
    maxima = exact.new_empty(*neighbours.shape[:2], values.shape[2])
    winners = torch.empty_like(maxima, dtype=torch.int32)
    if not _forward(exact.numpy(), neighbours.numpy(), maxima.numpy(), winners.numpy()):
        raise IndexError("neighbours must be from 0 to N - 1")
    return maxima.to(values.dtype), winners


def backward(upstream: Tensor, winners: Tensor, size: int) -> Tensor:
    exact = upstream.detach().to(exact_dtype(upstream))
    gradient = exact.new_empty(len(exact), size, exact.shape[2])
    _backward(exact.numpy(), winners.numpy(), gradient.numpy())
    return gradient.to(upstream.dtype)


@kernel
def _forward(values: NDArray, neighbours: NDArray, maxima: NDArray, winners: NDArray) -> bool:
    """Return whether every neighbour is a row of `values`."""
    batch, size, channels = values.shape
    _, count, k = neighbours.shape
    for cloud in range(batch):
        for centre in range(count):
            rows = neighbours[cloud, centre]
            for slot in range(k):
                if np.uint64(rows[slot]) >= np.uint64(size):
                    return False
            for first in range(0, channels, _LANES):
                # The last vector overlaps the one before it, as a partial one is several times as slow.
                start = max(min(first, channels - _LANES), 0)
                best = load_padded(values, (cloud, rows[0], start), _LANES, 0)
                winner = full(np.int32(rows[0]), _LANES)
                for slot in range(np.uint64(1), np.uint64(k)):
                    value = load_padded(values, (cloud, rows[slot], start), _LANES, 0)
                    wins = ((value <= best) ^ True) & (best == best)
                    best, winner = where(wins, value, best), where(wins, rows[slot], winner)
                store(maxima, (cloud, centre, start), best)
                store(winners, (cloud, centre, start), winner)
    return True


@kernel
def _backward(upstream: NDArray, winners: NDArray, gradient: NDArray) -> None:
    batch, count, channels = upstream.shape
    for cloud in range(batch):
        # Cleared only now, so that it is in the cache.
        sums = gradient[cloud]
        for row in range(np.uint64(len(sums))):
            for channel in range(np.uint64(channels)):
                sums[row, channel] = 0
        for centre in range(count):
            rows, slopes = winners[cloud, centre], upstream[cloud, centre]
            for channel in range(np.uint64(channels)):
                sums[np.uint32(rows[channel]), channel] += slopes[channel]
