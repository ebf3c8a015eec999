"""The maximum over neighbours in numba. `op` states what an engine takes."""

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.clouds import exact_dtype


def forward(values: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    exact = values.detach().to(exact_dtype(values))
    maxima = exact.new_empty(*neighbours.shape[:2], values.shape[2])
    winners = torch.empty_like(maxima, dtype=torch.int32)
    _forward(exact.numpy(), neighbours.numpy(), maxima.numpy(), winners.numpy())
    return maxima.to(values.dtype), winners


def backward(upstream: Tensor, winners: Tensor, size: int) -> Tensor:
    exact = upstream.detach().to(exact_dtype(upstream))
    gradient = exact.new_zeros(len(exact), size, exact.shape[2])
    _backward(exact.numpy(), winners.numpy(), gradient.numpy())
    return gradient.to(upstream.dtype)


@njit(nogil=True, cache=True)
def _forward(values: NDArray, neighbours: NDArray, maxima: NDArray, winners: NDArray) -> None:
    batch, size, channels = values.shape
    _, count, k = neighbours.shape
    for cloud in range(batch):
        for centre in range(count):
            for slot in range(k):
                if not 0 <= neighbours[cloud, centre, slot] < size:
                    raise IndexError("neighbours must be from 0 to N - 1")
            row = np.uint32(neighbours[cloud, centre, 0])
            for channel in range(channels):
                maxima[cloud, centre, channel] = values[cloud, row, channel]
                winners[cloud, centre, channel] = row
            # Two rows a sweep: with one, LLVM makes masked stores, which are ten times as slow on AMD.
            for slot in range(1, k, 2):
                row = np.uint32(neighbours[cloud, centre, slot])
                other = np.uint32(neighbours[cloud, centre, min(slot + 1, k - 1)])
                for channel in range(channels):
                    best = maxima[cloud, centre, channel], winners[cloud, centre, channel]
                    best = _better(best, values[cloud, row, channel], row)
                    best = _better(best, values[cloud, other, channel], other)
                    maxima[cloud, centre, channel], winners[cloud, centre, channel] = best


@njit(nogil=True, cache=True)
def _better(best: tuple[float, np.int32], value: float, row: np.uint32) -> tuple[float, np.int32]:
    wins = (not value <= best[0]) & (best[0] == best[0])
    return value if wins else best[0], np.int32(row) if wins else best[1]


@njit(nogil=True, cache=True)
def _backward(upstream: NDArray, winners: NDArray, gradient: NDArray) -> None:
    batch, count, channels = upstream.shape
    for cloud in range(batch):
        for centre in range(count):
            for channel in range(channels):
                row = np.uint32(winners[cloud, centre, channel])
                gradient[cloud, row, channel] += upstream[cloud, centre, channel]
