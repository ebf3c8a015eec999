"""A k-d tree for each cloud of a batch, built in numba.

Points are split along their widest axis until a leaf is one run. Four splits make one level of the tree, so
that a search tests 16 bounding boxes at a time.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from desenat_kernels.geometry.exhaustive import LAST, RUN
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
    store,
    where,
)
from desenat_kernels.threads import share, thread_count

FAN = 16
_NANOSECONDS_A_SPLIT = 5  # for each point


class Tree(NamedTuple):
    """Nodes are numbered level by level, from the leaves to the root. Empty ones fill each group of `FAN`."""

    # (B, 4, points): xyz and the bits of the index, in the order of the leaves.
    planes: NDArray
    # (B, 6, nodes): the least x, y, z, -x, -y and -z of a node's finite points.
    boxes: NDArray
    # (B, nodes): the lowest index of a node's points.
    lowest: NDArray
    # (nodes,): a node's first child, or -1 for a leaf.
    children: NDArray


def build(clouds: NDArray) -> Tree:
    """From `(B, C, N)` planes of at most three channels."""
    records = spatial_order(clouds, RUN)
    batch, leaves = len(records), -(-records.shape[1] // RUN)
    planes = np.empty((batch, 4, leaves * RUN), records.dtype)
    groups = [-(-leaves // FAN)]
    while groups[-1] > 1:
        groups.append(-(-groups[-1] // FAN))
    nodes = FAN * sum(groups) + 1
    boxes = np.full((batch, 6, nodes), np.inf, records.dtype)
    lowest, children = np.full((batch, nodes), LAST, as_integers(records).dtype), np.full(nodes, -1)
    share(
        partial(_fill_leaves, as_integers(records), as_integers(planes), planes, boxes, lowest),
        batch * leaves,
        100,
    )
    start = 0
    for count in groups:
        stop = start + FAN * count
        children[stop : stop + count] = firsts = np.arange(start, stop, FAN)
        for values in (boxes, lowest):
            values[..., stop : stop + count] = np.minimum.reduceat(values[..., :stop], firsts, axis=-1)
        start = stop
    return Tree(planes, boxes, lowest, children)


def spatial_order(clouds: NDArray, leaf: int) -> NDArray:
    """`(B, N, 4)` records of xyz and the bits of the index, with each `leaf` of them close together.

    A point that is not finite becomes +inf throughout, which is as far from everything.
    """
    batch, _, size = clouds.shape
    records = np.empty((batch, size, 4), clouds.dtype)
    views = records, as_integers(records)
    share(partial(_fill_records, clouds, *views), batch * size, 3)
    span = 1 << (size - 1).bit_length()
    while span > leaf:
        blocks, splits = batch * -(-size // span), (span // leaf).bit_length() - 1
        # One split at a time, until there are blocks enough to keep the threads evenly busy.
        if blocks < 4 * (thread_count(batch * size * _NANOSECONDS_A_SPLIT) - 1):
            splits = 1
        nanoseconds = min(span, size) * splits * _NANOSECONDS_A_SPLIT
        share(partial(_split, *views, span, span >> splits), blocks, nanoseconds)
        span >>= splits
    return records


def as_integers(array: NDArray) -> NDArray:
    return array.view(f"i{array.itemsize}")


@kernel
def _fill_records(clouds: NDArray, records: NDArray, integers: NDArray, begin: int, end: int) -> None:
    _, channels, size = clouds.shape
    cloud, i = begin // size, begin % size
    for _ in range(begin, end):
        finite = True
        for axis in range(channels):
            finite &= abs(clouds[cloud, axis, i]) < np.inf
        for axis in range(3):
            records[cloud, i, axis] = (clouds[cloud, axis, i] if axis < channels else 0) if finite else np.inf
        integers[cloud, i, 3] = i
        i += 1
        if i == size:
            cloud, i = cloud + 1, 0


@kernel
def _split(records: NDArray, integers: NDArray, top: int, bottom: int, begin: int, end: int) -> None:
    """Halve blocks of `top` records down to blocks of `bottom`, depth first. Both are powers of two."""
    size = records.shape[1]
    blocks = (size + top - 1) // top
    for row in range(begin, end):
        cloud, first = row // blocks, row % blocks * top
        points = records[cloud]
        for start in range(first, first + top, bottom):
            span = (start | top) & -(start | top)
            while span > bottom:
                stop = start + span if start + span < size else size
                span //= 2
                if start + span < stop:
                    _select(
                        points, integers[cloud], _widest_axis(points, start, stop), start, start + span, stop
                    )


@helper
def _widest_axis(points: NDArray, start: int, stop: int) -> int:
    """Judged from a sample."""
    low, high = full(points.dtype.type(np.inf), 4), full(points.dtype.type(-np.inf), 4)
    for i in range(start, stop, (stop - start) // 64 | 1):
        point = load(points, (i, 0), 4)
        low, high = minimum(point, low), maximum(where(point < np.inf, point, -np.inf), high)
    widths = where(arange(4) < 3, high - low, -np.inf)
    return trailing_zeros(bit_mask(widths == greatest(widths)))


@helper
def _select(points: NDArray, integers: NDArray, axis: int, start: int, middle: int, stop: int) -> None:
    """Quickselect: bring the least records, by `axis` and then by index, ahead of `middle`."""
    column, state = np.uint64(axis), start
    while start < middle < stop:
        # The median of three records, from a random place so that no pattern in the input is slow.
        state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
        third = (stop - start) // 3
        a = start + (state * (stop - start - 2 * third) >> 32)
        b, c = a + third, a + 2 * third
        u, v, w = points[a, axis], points[b, axis], points[c, axis]
        pivot = b if (u < v) == (v < w) else c if (u < v) == (u < w) else a
        value, index = points[pivot, axis], integers[pivot, 3]
        stop -= 1
        _swap(points, pivot, stop)
        ahead = start
        for i in range(np.uint64(start), np.uint64(stop)):
            before = (points[i, column] < value) | ((points[i, column] == value) & (integers[i, 3] < index))
            # Swapping every record is quicker than a branch.
            _swap(points, np.int64(i), ahead)
            ahead += before
        _swap(points, stop, ahead)
        start, stop = (ahead + 1, stop + 1) if ahead < middle else (start, ahead)


@helper
def _swap(points: NDArray, i: int, j: int) -> None:
    first, second = load(points, (i, 0), 4), load(points, (j, 0), 4)
    store(points, (i, 0), second)
    store(points, (j, 0), first)


@kernel
def _fill_leaves(
    records: NDArray,
    integers: NDArray,
    planes: NDArray,
    boxes: NDArray,
    lowest: NDArray,
    begin: int,
    end: int,
) -> None:
    size, leaves = records.shape[1], planes.shape[2] // RUN
    for row in range(begin, end):
        cloud, leaf = row // leaves, row % leaves
        start = leaf * RUN
        real = arange(RUN) < size - start
        for i in range(np.uint64(start), np.uint64(start + RUN if start + RUN < size else size)):
            for column in range(4):
                integers[cloud, column, i] = records[cloud, i, column]
        for axis in range(3):
            values = where(real, load(planes, (cloud, axis, start), RUN), np.inf)
            store(planes, (cloud, axis, start), values)
            boxes[cloud, axis, leaf] = least(values)
            boxes[cloud, 3 + axis, leaf] = -greatest(where(values < np.inf, values, -np.inf))
        indices = where(real, load(integers, (cloud, 3, start), RUN), LAST)
        store(integers, (cloud, 3, start), indices)
        lowest[cloud, leaf] = least(indices)
