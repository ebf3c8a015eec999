"""The searches in numba, for large clouds: a walk down a k-d tree that skips the boxes out of reach.

A box's distance is rounded step by step as a point's is, so it is never more than that of a point inside.
That keeps the indices exactly those of an exhaustive search.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from desenat_kernels.geometry.exhaustive import LAST, RUN, distances_in_xyz
from desenat_kernels.geometry.kdtree import FAN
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

# Levels enough for 2**31 points.
DEPTH = 8
# The `limit` that asks `neighbours` for the nearest points.
NEAREST = -1.0


@helper
def _gaps(boxes: NDArray, axis: int, first: int, value: float) -> Any:
    return maximum(
        0, maximum(load(boxes, (axis, first), FAN) - value, load(boxes, (3 + axis, first), FAN) + value)
    )


@helper
def _box_distances(boxes: NDArray, first: int, x: float, y: float, z: float) -> Any:
    """Squared, to a group of nodes."""
    dx, dy, dz = _gaps(boxes, 0, first, x), _gaps(boxes, 1, first, y), _gaps(boxes, 2, first, z)
    return dx * dx + dy * dy + dz * dz


@kernel
def neighbours(
    clouds: NDArray,
    boxes: NDArray,
    lowest: NDArray,
    children: NDArray,
    queries: NDArray,
    rows: NDArray,
    found: NDArray,
    limit: float,
    shortlist: NDArray,
    stack: NDArray,
    begin: int,
    end: int,
) -> None:
    """Ball query, or kNN: both want the `k` least keys, which are indices within a ball or else distances.

    `queries` are records, and `rows` their view as integers. A row of `stack`, `(DEPTH, FAN + 1)`, holds the
    keys of the nodes of a group that are still to visit, and the first of them.
    """
    _, count, k = found.shape
    infinity = least(reinterpret(full(clouds.dtype.type(np.inf), 1)))
    never = infinity + 1
    for row in range(begin, end):
        cloud, query = row // count, row % count
        planes = clouds[cloud]
        x, y, z = queries[cloud, query, 0], queries[cloud, query, 1], queries[cloud, query, 2]
        in_ball, wanted, held = limit != NEAREST, k, 0
        if x == np.inf:
            # Every point ties, at infinity. Depth cameras give many such queries, and their walks are long.
            held = 1 if in_ball else k
            for slot in range(held):
                shortlist[1, slot] = slot
        while not held:
            # Only what comes before this key and index can still be among the best.
            bound, last = infinity, LAST
            node, depth, room, ordered = len(children) - 1, -1, wanted, 0
            while node >= 0:
                first = children[node]
                if first >= 0:
                    gaps = _box_distances(boxes[cloud], first, x, y, z)
                    depth += 1
                    stack[depth, FAN] = first
                    if in_ball:
                        store(
                            stack, (depth, 0), where(gaps < limit, load(lowest, (cloud, first), FAN), never)
                        )
                    else:
                        store(stack, (depth, 0), reinterpret(gaps))
                else:
                    near = minimum(distances_in_xyz(planes, node * RUN, x, y, z), np.inf)
                    indices = reinterpret(load(planes, (3, node * RUN), RUN))
                    keys = where(near < limit, indices, never) if in_ball else reinterpret(near)
                    within = bit_mask((keys < bound) | ((keys == bound) & (indices < last)))
                    store(shortlist, (2, 0), keys)
                    store(shortlist, (3, 0), indices)
                    while within:
                        lane, free = np.uint64(trailing_zeros(within)), np.uint64(held)
                        shortlist[0, free], shortlist[1, free] = shortlist[2, lane], shortlist[3, lane]
                        within &= within - 1
                        held += 1
                    if held >= room:
                        sort_shortlist(shortlist, held)
                        bound, last = shortlist[0, wanted - 1], shortlist[1, wanted - 1]
                        held, ordered, room = wanted, wanted, wanted + wanted // 2 + 1
                node = -1
                while node < 0 <= depth:
                    pending = load(stack, (depth, 0), FAN)
                    key = least(pending)
                    if key > bound:
                        depth -= 1
                        continue
                    child = trailing_zeros(bit_mask(pending == key))
                    store(stack, (depth, 0), where(arange(FAN) == child, never, pending))
                    child += stack[depth, FAN]
                    if key < bound or lowest[cloud, child] < last:
                        node = child
            if held > ordered:
                sort_shortlist(shortlist, held)
            # An empty ball gives the nearest point.
            in_ball, wanted = False, 1
        for slot in range(k):
            found[cloud, rows[cloud, query, 3], slot] = shortlist[1, slot if slot < held else 0]


@kernel
def farthest_point_sample(
    planes: NDArray,
    boxes: NDArray,
    children: NDArray,
    cloud: NDArray,
    chosen: NDArray,
    nearest: NDArray,
    farthest: NDArray,
    winners: NDArray,
    stack: NDArray,
) -> None:
    """For one cloud. Each node keeps its `farthest` distance, and in `winners` the index of that point.

    A row of `stack`, `(DEPTH, 2)`, holds a node and a bit for each of its children that is still to update.
    """
    root = len(children) - 1
    for step in range(len(chosen)):
        chosen[step] = latest = winners[root]
        x, y, z = cloud[0, latest], cloud[1, latest], cloud[2, latest]
        node, depth = root, -1
        while node >= 0:
            first = children[node]
            if first >= 0:
                reached = _box_distances(boxes, first, x, y, z) < load(farthest, (first,), FAN)
                depth += 1
                stack[depth, 0] = node
                stack[depth, 1] = bit_mask(reached | (load(winners, (first,), FAN) == latest))
            else:
                start = node * RUN
                indices = reinterpret(load(planes, (3, start), RUN))
                near = minimum(distances_in_xyz(planes, start, x, y, z), load(nearest, (start,), RUN))
                near = where(indices == latest, -1, near)
                store(nearest, (start,), near)
                farthest[node], winners[node] = _farthest(near, indices)
            node = -1
            while node < 0 <= depth:
                parent, pending = stack[depth, 0], stack[depth, 1]
                first = children[parent]
                if pending:
                    node, stack[depth, 1] = first + trailing_zeros(pending), pending & (pending - 1)
                else:
                    group = load(farthest, (first,), FAN), load(winners, (first,), FAN)
                    farthest[parent], winners[parent] = _farthest(*group)
                    depth -= 1


@helper
def _farthest(distances: Any, indices: Any) -> tuple[float, int]:
    distance = greatest(distances)
    return distance, least(where(distances == distance, indices, LAST))
