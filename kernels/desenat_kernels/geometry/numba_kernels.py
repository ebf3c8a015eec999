"""The searches in numba. `ops` states what an engine takes.

The kernels are serial and release the GIL: numba's own parallel layers break forked DataLoader workers.
Their inner loops have no branch or early exit, so that LLVM vectorises them.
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


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    nearest = torch.full_like(planes[:, 0], np.inf)
    # Floats of at least zero sort as their bits do, and only an integer maximum vectorises.
    bits = nearest.view(torch.int64 if nearest.dtype == torch.float64 else torch.int32)
    _share_clouds(_farthest_point_sample, (planes, chosen, nearest, bits))


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    _share_clouds(_ball_query, (planes, found, centres), planes.numpy().dtype.type(limit))


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    _share_clouds(_knn, (planes, found, queries))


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
def _knn(planes: NDArray, found: NDArray, queries: NDArray) -> None:
    batch, _, size = planes.shape
    _, count, k = found.shape
    distances = np.empty(size, planes.dtype)
    least = np.empty(k, planes.dtype)
    for cloud in range(batch):
        for query in range(count):
            _fill_distances(planes[cloud], queries[cloud, :, query], distances)
            nearest = found[cloud, query]
            for i in range(size):
                distance = distances[i]
                if i >= k and not distance < least[k - 1]:
                    continue
                slot = min(i, k - 1)
                while slot > 0 and distance < least[slot - 1]:
                    least[slot], nearest[slot] = least[slot - 1], nearest[slot - 1]
                    slot -= 1
                least[slot], nearest[slot] = distance, i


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
