"""The searches in numba, for small clouds: every query meets every point, a run of 32 at a time."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from desenat_kernels.geometry.shortlist import sort_shortlist
from desenat_kernels.simd import (
    arange,
    bit_mask,
    full,
    greatest,
    helper,
    kernel,
    least,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    where,
)

RUN = 32
LAST = 2**31 - 1


@helper
def distances_in_xyz(planes: NDArray, start: int, x: float, y: float, z: float) -> Any:
    """Squared, to a run of points. NaN stays NaN."""
    dx = load(planes, (0, start), RUN) - x
    dy = load(planes, (1, start), RUN) - y
    dz = load(planes, (2, start), RUN) - z
    return dx * dx + dy * dy + dz * dz


@helper
def distances(planes: NDArray, start: int, queries: NDArray, query: int) -> Any:
    """Squared, to a run of points, over every channel. NaN counts as infinitely far."""
    total = full(planes.dtype.type(0), RUN)
    for channel in range(np.uint64(len(planes))):
        difference = load(planes, (channel, start), RUN) - queries[channel, np.uint64(query)]
        total += difference * difference
    return minimum(total, np.inf)


@kernel
def farthest_point_sample(clouds: NDArray, chosen: NDArray, nearest: NDArray, size: int) -> None:
    for cloud in range(len(clouds)):
        planes, latest = clouds[cloud], 0
        for i in range(len(nearest)):
            nearest[i] = np.inf if i < size else -1
        for step in range(chosen.shape[1]):
            chosen[cloud, step] = latest
            nearest[latest] = -1
            x, y, z = planes[0, latest], planes[1, latest], planes[2, latest]
            farthest, starts = full(nearest.dtype.type(-1), RUN), full(np.int32(0), RUN)
            for start in range(0, size, RUN):
                near = minimum(distances_in_xyz(planes, start, x, y, z), load(nearest, (start,), RUN))
                store(nearest, (start,), near)
                starts = where(near > farthest, start, starts)
                farthest = maximum(near, farthest)
            bits = reinterpret(farthest)
            latest = least(where(bits == greatest(bits), starts + arange(RUN), LAST))


@kernel
def ball_query(clouds: NDArray, centres: NDArray, found: NDArray, limit: float, begin: int, end: int) -> None:
    _, count, k = found.shape
    for row in range(begin, end):
        cloud, centre = row // count, row % count
        planes, hits = clouds[cloud], 0
        x, y, z = centres[cloud, 0, centre], centres[cloud, 1, centre], centres[cloud, 2, centre]
        for start in range(0, planes.shape[1], RUN):
            inside = bit_mask(distances_in_xyz(planes, start, x, y, z) < limit)
            while inside and hits < k:
                found[cloud, centre, hits] = start + trailing_zeros(inside)
                inside &= inside - 1
                hits += 1
            if hits == k:
                break
        first = found[cloud, centre, 0] if hits else _nearest_point(planes, x, y, z)
        for slot in range(hits, k):
            found[cloud, centre, slot] = first


@helper
def _nearest_point(planes: NDArray, x: float, y: float, z: float) -> int:
    nearest, indices = full(planes.dtype.type(np.inf), RUN), arange(RUN)
    for start in range(0, planes.shape[1], RUN):
        near = distances_in_xyz(planes, start, x, y, z)
        indices = where(near < nearest, arange(RUN) + start, indices)
        nearest = minimum(near, nearest)
    return least(where(nearest == least(nearest), indices, LAST))


@kernel
def knn(
    clouds: NDArray, queries: NDArray, found: NDArray, shortlist: NDArray, bits: NDArray, begin: int, end: int
) -> None:
    """Bound the k-th distance, and sort the few points within the bound. `bits` is as long as a plane."""
    _, count, k = found.shape
    size = clouds.shape[2]
    subsets = min(size, (k + k // 3 + RUN - 1) // RUN * RUN)
    for row in range(begin, end):
        cloud, query = row // count, row % count
        planes = clouds[cloud]
        if len(planes) == 3:
            x, y, z = queries[cloud, 0, query], queries[cloud, 1, query], queries[cloud, 2, query]
            for start in range(0, size, RUN):
                store(bits, (start,), reinterpret(minimum(distances_in_xyz(planes, start, x, y, z), np.inf)))
        else:
            for start in range(0, size, RUN):
                store(bits, (start,), reinterpret(distances(planes, start, queries[cloud], query)))
        bound, held = _upper_bound(bits, shortlist, subsets, k), 0
        for start in range(0, size, RUN):
            within = bit_mask(load(bits, (start,), RUN) <= bound)
            # Two at a time, whether or not there are two: a branch for each would be guessed wrongly.
            while True:
                for _ in range(2):
                    i = np.uint64(start + (trailing_zeros(within) & (RUN - 1)))
                    shortlist[0, np.uint64(held)], shortlist[1, np.uint64(held)] = bits[i], i
                    held += within != 0
                    within &= within - 1
                if not within:
                    break
            if held > 2 * k + 64:
                sort_shortlist(shortlist, held)
                # Later points lose a tie.
                bound, held = shortlist[0, k - 1] - 1, k
        sort_shortlist(shortlist, held)
        for slot in range(k):
            found[cloud, query, slot] = shortlist[1, slot]


@helper
def _upper_bound(bits: NDArray, shortlist: NDArray, subsets: int, k: int) -> int:
    """A distance that `k` points and few more are within: the k-th least of the minima of strided subsets."""
    for first in range(0, subsets, RUN):
        minima = load(bits, (first,), RUN)
        for start in range(first + subsets, len(bits), subsets):
            minima = minimum(load(bits, (start,), RUN), minima)
        store(shortlist, (0, first), minima)
    bounds = full(bits.dtype.type(0), RUN)
    for first in range(0, subsets, RUN):
        minima, below = load(shortlist, (0, first), RUN), full(bits.dtype.type(0), RUN)
        for i in range(np.uint64(subsets)):
            below = where(shortlist[0, i] < minima, below + 1, below)
        bounds = maximum(where(below < k, minima, 0), bounds)
    return greatest(bounds)
