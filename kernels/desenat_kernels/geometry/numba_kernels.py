"""The searches in numba. `ops` states what an engine takes.

The kernels are serial and release the GIL: numba's own parallel layers break forked DataLoader workers.
Their inner loops have no branch or early exit, so that LLVM vectorises them. Distances are compared by
their bits: floats of at least zero sort as those do, and only an integer minimum or maximum vectorises.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray
from torch import Tensor

# Below this many distances a thread, starting it costs more than it saves.
_PAIRS_A_THREAD = 1 << 21
# Points are compared in runs of this many, one bit of a mask each.
_RUN = 64
# LLVM unrolls a vectorised loop to this many float32 values, and leaves the rest to slower code.
_LANES = 32


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    nearest = torch.full_like(planes[:, 0], np.inf)
    bits = nearest.view(torch.int64 if nearest.dtype == torch.float64 else torch.int32)
    _share_clouds(_farthest_point_sample, (planes, chosen, nearest, bits))


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    _share_clouds(_ball_query, (planes, found, centres), planes.numpy().dtype.type(limit))


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    _share_clouds(
        _knn, (planes, found, queries), np.int64(0) if planes.dtype == torch.float64 else np.int32(0)
    )


def _share_clouds(kernel: Callable[..., None], tensors: tuple[Tensor, ...], *settings: object) -> None:
    """Run `kernel` on as many threads as torch uses. `tensors` starts with the planes and the result."""
    arrays = [tensor.numpy() for tensor in tensors]
    batch, _, size = arrays[0].shape
    threads = min(torch.get_num_threads(), batch, batch * size * arrays[1].shape[1] // _PAIRS_A_THREAD)
    if threads <= 1:
        kernel(*arrays, *settings)
        return
    shares = zip(*(np.array_split(array, threads) for array in arrays), strict=True)
    # A pool that outlived the call would be dead in a forked child.
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda share: kernel(*share, *settings), shares))


@njit(nogil=True, cache=True, inline="always")
def _squared_length(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@njit(nogil=True, cache=True)
def _farthest_point_sample(planes: NDArray, chosen: NDArray, all_nearest: NDArray, all_bits: NDArray) -> None:
    batch, _, size = planes.shape
    for cloud in range(batch):
        xs, ys, zs = planes[cloud, 0], planes[cloud, 1], planes[cloud, 2]
        nearest, bits = all_nearest[cloud], all_bits[cloud]
        latest = 0
        for step in range(chosen.shape[1]):
            chosen[cloud, step] = latest
            nearest[latest] = -1
            x, y, z = xs[latest], ys[latest], zs[latest]
            for i in range(size):
                distance = _squared_length(xs[i] - x, ys[i] - y, zs[i] - z)
                nearest[i] = distance if distance < nearest[i] else nearest[i]
            farthest = bits[0]
            for i in range(size):
                farthest = max(farthest, bits[i])
            first = np.int32(size)
            for i in range(size):
                first = min(first, np.int32(i) if bits[i] == farthest else np.int32(size))
            latest = int(first)


@njit(nogil=True, cache=True)
def _ball_query(planes: NDArray, found: NDArray, centres: NDArray, limit: float) -> None:
    batch, _, size = planes.shape
    _, count, k = found.shape
    for cloud in range(batch):
        xs, ys, zs = planes[cloud, 0], planes[cloud, 1], planes[cloud, 2]
        for centre in range(count):
            x, y, z = centres[cloud, 0, centre], centres[cloud, 1, centre], centres[cloud, 2, centre]
            hits = 0
            for start in range(0, size, _RUN):
                inside = np.uint64(0)
                for offset in range(np.uint64(min(_RUN, size - start))):
                    i = np.uint64(start) + offset
                    inside |= np.uint64(_squared_length(xs[i] - x, ys[i] - y, zs[i] - z) < limit) << offset
                while inside and hits < k:
                    found[cloud, centre, hits] = start + np.int64(trailing_zeros(inside))
                    inside &= inside - np.uint64(1)
                    hits += 1
                if hits == k:
                    break
            first = found[cloud, centre, 0] if hits else _nearest_point(xs, ys, zs, x, y, z)
            for slot in range(hits, k):
                found[cloud, centre, slot] = first


@njit(nogil=True, cache=True)
def _nearest_point(xs: NDArray, ys: NDArray, zs: NDArray, x: float, y: float, z: float) -> int:
    nearest, least = 0, np.inf
    for i in range(len(xs)):
        distance = _squared_length(xs[i] - x, ys[i] - y, zs[i] - z)
        if distance < least:
            nearest, least = i, distance
    return nearest


@njit(nogil=True, cache=True)
def _knn(planes: NDArray, found: NDArray, queries: NDArray, integer: np.integer) -> None:
    """Bound the k-th distance, and rank the few points within the bound. `integer` is as wide as a float."""
    batch, channels, size = planes.shape
    _, count, k = found.shape
    distances = np.empty(size, planes.dtype)
    bits = distances.view(type(integer))
    minima = np.empty(min(size, _whole_vectors(2 * k)), bits.dtype)
    near_bits, near = np.empty(size + _LANES, bits.dtype), np.empty(size, np.int64)
    ties = np.empty(k + 1, np.uint64)
    far = planes.dtype.type(np.inf)
    for cloud in range(batch):
        xs, ys, zs = planes[cloud, 0], planes[cloud, 1 % channels], planes[cloud, 2 % channels]
        for query in range(count):
            if channels == 3:
                x, y, z = queries[cloud, 0, query], queries[cloud, 1, query], queries[cloud, 2, query]
                for i in range(size):
                    distance = _squared_length(xs[i] - x, ys[i] - y, zs[i] - z)
                    distances[i] = distance if distance < far else far
            else:
                _fill_distances(planes[cloud], queries[cloud, :, query], distances)
            bound = _upper_bound(bits, minima, k)
            held = _collect(bits, bound, k, near_bits, near)
            ties[:] = 0
            for i in range(held):
                rank = np.uint64(min(_count_below(near_bits, _whole_vectors(held), near_bits[i]), k))
                slot = rank + ties[rank]
                ties[rank] += np.uint64(1)
                if slot < np.uint64(k):
                    found[cloud, query, slot] = near[i]


@njit(nogil=True, cache=True, inline="always")
def _whole_vectors(count: int) -> int:
    return (count + _LANES - 1) // _LANES * _LANES


@njit(nogil=True, cache=True, inline="always")
def _count_below(bits: NDArray, count: int, limit: int) -> int:
    below = np.int32(0)
    for i in range(count):
        below = np.int32(below + np.int32(bits[i] < limit))
    return int(below)


@njit(nogil=True, cache=True, inline="always")
def _upper_bound(bits: NDArray, minima: NDArray, k: int) -> int:
    """A distance that `k` points and few more are within: the k-th least of the minima of strided subsets."""
    size, lanes = len(bits), len(minima)
    for lane in range(lanes):
        minima[lane] = bits[lane]
    for start in range(lanes, size, lanes):
        for lane in range(np.uint64(min(lanes, size - start))):
            minima[lane] = min(minima[lane], bits[np.uint64(start) + lane])
    bound = minima.dtype.type(0)
    for lane in range(lanes):
        among_first = _count_below(minima, lanes, minima[lane]) < k
        bound = max(bound, minima[lane] if among_first else minima.dtype.type(0))
    return bound


@njit(nogil=True, cache=True, inline="always")
def _collect(bits: NDArray, bound: int, k: int, near_bits: NDArray, near: NDArray) -> int:
    """List the points below `bound` and the first `k` at it, pad their distances, and return their number."""
    held, at_bound = np.uint64(0), 0
    for start in range(0, len(bits), _RUN):
        within = np.uint64(0)
        for offset in range(np.uint64(min(_RUN, len(bits) - start))):
            within |= np.uint64(bits[np.uint64(start) + offset] <= bound) << offset
        while within:
            i = np.uint64(start) + np.uint64(trailing_zeros(within))
            within &= within - np.uint64(1)
            near_bits[held], near[held] = bits[i], i
            at_bound += bits[i] == bound
            held += np.uint64((bits[i] < bound) | (at_bound <= k))
    for lane in range(np.uint64(_LANES)):
        near_bits[held + lane] = bound
    return int(np.int64(held))


@njit(nogil=True, cache=True)
def _fill_distances(planes: NDArray, query: NDArray, distances: NDArray) -> None:
    channels, size = planes.shape
    distances[:] = 0
    # Four channels a sweep: the loop is bound by its loads and stores.
    for channel in range(0, channels - 3, 4):
        first, second, third, fourth = (
            planes[channel],
            planes[channel + 1],
            planes[channel + 2],
            planes[channel + 3],
        )
        w, x, y, z = query[channel], query[channel + 1], query[channel + 2], query[channel + 3]
        for i in range(size):
            a, b, c, d = first[i] - w, second[i] - x, third[i] - y, fourth[i] - z
            distances[i] = distances[i] + a * a + b * b + c * c + d * d
    for channel in range(channels - channels % 4, channels):
        plane, x = planes[channel], query[channel]
        for i in range(size):
            distances[i] += (plane[i] - x) * (plane[i] - x)
    far = distances.dtype.type(np.inf)
    for i in range(size):
        distances[i] = distances[i] if distances[i] < far else far
