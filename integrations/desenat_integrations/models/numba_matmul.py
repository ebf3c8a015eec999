"""Matrix products in numba, whole or max-pooled.

On an AMD processor MKL leaves AVX-512 idle, and is half as fast. torch has no vectorised argmax, and no
product with one-hot rows.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.simd import fma, full, helper, kernel, load, load_padded, store, where
from desenat_kernels.threads import share

# A tile is two registers wide, so its sums take twelve.
_ROWS, COLUMNS = 6, 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16
# So many rows and terms at a time stay in the cache.
_BLOCK_ROWS, _BLOCK_TERMS = 192, 128


def _check_fit(left: Tensor, right: Tensor) -> None:
    if left.shape[-1] != len(right):
        raise ValueError(f"rows of {left.shape[-1]} values do not fit a weight for {len(right)}")


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices. `left` may have any strides."""
    _check_fit(left, right)
    out = left.new_empty(len(left), right.shape[1])
    a, b, c = left.numpy(force=True), right.contiguous().numpy(force=True), out.numpy()

    def work(start: int, stop: int) -> None:
        _multiply_rows(a, b, c, new_panel(left, _BLOCK_TERMS), start, stop)

    share(work, len(a), b.size / 60)
    return out


def pooled_matmul(groups: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The maxima of `groups @ right` over each of the `(G, K, C)` groups, and their rows. NaN wins."""
    _check_fit(groups, right)
    count, size, depth = groups.shape
    maxima = groups.new_empty(count, right.shape[1])
    winners = torch.empty_like(maxima, dtype=torch.int32)
    arrays = [x.contiguous().numpy(force=True) for x in (groups.flatten(0, 1), right, maxima, winners)]

    def work(start: int, stop: int) -> None:
        room = new_panel(groups, depth), new_panel(groups, max(size, _BLOCK_ROWS))
        _pool_groups(*arrays, *room, start, stop)

    share(work, count, size * right.numel() / 60)
    return maxima, winners


def pooled_gradients(
    groups: Tensor, weight: Tensor, winners: Tensor, grad: Tensor, grad_groups: Tensor
) -> tuple[Tensor, Tensor]:
    """Those of `pooled_matmul(groups, weight.T)`. The first is added to the contiguous `grad_groups`."""
    grad_weight = weight.new_zeros(weight.shape)
    tensors = groups, weight, winners, grad, grad_groups, grad_weight
    _add_gradients(*(x.contiguous().numpy(force=True) for x in tensors))
    return grad_groups, grad_weight


def new_panel(like: Tensor, rows: int) -> NDArray:
    """Room for some columns of a matrix, whose own rows may all compete for the same few cache lines."""
    return like.new_empty(rows, 32).numpy()


@kernel
def _multiply_rows(left: NDArray, right: NDArray, out: NDArray, panel: NDArray, begin: int, end: int) -> None:
    for first in range(begin, end, _BLOCK_ROWS):
        rows = slice(first, min(first + _BLOCK_ROWS, end))
        for k in range(0, len(right), _BLOCK_TERMS):
            for start in range(0, out.shape[1], COLUMNS):
                read_panel(right[k : k + _BLOCK_TERMS], panel, 0, start)
                multiply_panel(left[rows, k : k + _BLOCK_TERMS], panel, out[rows], 0, start, k > 0)


@kernel
def _pool_groups(
    left: NDArray,
    right: NDArray,
    maxima: NDArray,
    winners: NDArray,
    panel: NDArray,
    products: NDArray,
    begin: int,
    end: int,
) -> None:
    size = len(left) // len(maxima)
    step = len(products) // size
    for first in range(begin, end, step):
        stop = min(first + step, end)
        for start in range(0, right.shape[1], COLUMNS):
            read_panel(right, panel, 0, start)
            multiply_panel(left[first * size : stop * size], panel, products, 0, 0, False)
            for group in range(first, stop):
                own = products[(group - first) * size :]
                best, winner = load(own, (0, 0), COLUMNS), full(np.int32(0), COLUMNS)
                for row in range(np.uint64(1), np.uint64(size)):
                    value = load(own, (row, 0), COLUMNS)
                    wins = ((value <= best) ^ True) & (best == best)
                    best, winner = where(wins, value, best), where(wins, row, winner)
                store(maxima, (group, start), best)
                store(winners, (group, start), winner)


@kernel
def _add_gradients(
    groups: NDArray, weight: NDArray, winners: NDArray, grad: NDArray, to_groups: NDArray, to_weight: NDArray
) -> None:
    for group in range(len(groups)):
        for channel in range(len(weight)):
            upstream, row = grad[group, channel], np.uint32(winners[group, channel])
            for i in range(0, weight.shape[1], COLUMNS):
                _add_scaled(to_groups, (group, row, i), upstream, weight, (channel, i))
                _add_scaled(to_weight, (channel, i), upstream, groups, (group, row, i))


@helper
def _add_scaled(sums: NDArray, place: tuple, scale: float, values: NDArray, source: tuple) -> None:
    value = load_padded(values, source, COLUMNS, 0)
    store(sums, place, fma(value, scale, load_padded(sums, place, COLUMNS, 0)))


@helper
def read_panel(source: NDArray, panel: NDArray, first_row: int, start: int) -> None:
    for i in range(np.uint64(first_row), np.uint64(len(source))):
        store(panel, (i, 0), load_padded(source, (i, start), COLUMNS, 0))


@helper
def multiply_panel(
    left: NDArray, panel: NDArray, out: NDArray, first_row: int, start: int, add: bool
) -> None:
    """Write `left @ panel` to the columns of `out` from `start`, or `add` it to them."""
    last = len(left) - 1
    for i in range(first_row, len(left), _ROWS):
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last)
        a0, a1, a2 = left[rows[0]], left[rows[1]], left[rows[2]]
        a3, a4, a5 = left[rows[3]], left[rows[4]], left[rows[5]]
        s0 = s1 = s2 = s3 = s4 = s5 = full(out.dtype.type(0), COLUMNS)
        for k in range(np.uint64(left.shape[1])):
            b = load(panel, (k, 0), COLUMNS)
            s0, s1, s2 = fma(b, a0[k], s0), fma(b, a1[k], s1), fma(b, a2[k], s2)
            s3, s4, s5 = fma(b, a3[k], s3), fma(b, a4[k], s4), fma(b, a5[k], s5)
        for row, sums in enumerate((s0, s1, s2, s3, s4, s5)):
            if i + row <= last:
                place = i + row, start
                store(out, place, sums + load_padded(out, place, COLUMNS, 0) if add else sums)
