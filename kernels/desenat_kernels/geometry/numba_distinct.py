"""The end of `distinct_points` in numba: only points that tie in x are sorted by their other channels."""

import numpy as np
from numpy.typing import NDArray

from desenat_kernels.simd import helper, kernel


@kernel
def list_once(points: NDArray, bits: NDArray, orders: NDArray, counts: NDArray, spare: NDArray) -> None:
    """`orders` comes sorted by x, and is rewritten. `bits` is the int32 view of `points`."""
    batch, size, channels = points.shape
    for cloud in range(batch):
        order, start = orders[cloud], 0
        for stop in range(1, size + 1):
            if stop == size or bits[cloud, order[stop], 0] != bits[cloud, order[start], 0]:
                if stop - start > 1:
                    _merge_sort(bits[cloud], order[start:stop], spare)
                start = stop
        count, previous = 1, order[0]
        for i in range(1, size):
            index, differs = order[i], False
            for channel in range(channels):
                if points[cloud, index, channel] != points[cloud, previous, channel]:
                    differs = True
                    break
            order[count], previous = index, index
            count += differs
        for i in range(count, size):
            order[i] = 0
        counts[cloud, 0] = count


@helper
def _merge_sort(bits: NDArray, order: NDArray, spare: NDArray) -> None:
    size, width = len(order), 1
    while width < size:
        for start in range(0, size, 2 * width):
            middle, stop = min(start + width, size), min(start + 2 * width, size)
            left, right = start, middle
            for i in range(start, stop):
                takes_right = left == middle or (right < stop and _precedes(bits, order[right], order[left]))
                spare[i] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        for i in range(size):
            order[i] = spare[i]
        width *= 2


@helper
def _precedes(bits: NDArray, first: int, second: int) -> bool:
    for channel in range(1, bits.shape[1]):
        a, b = np.int64(bits[first, channel]), np.int64(bits[second, channel])
        if a != b:
            # The bits of negative floats sort backwards.
            return (a < b) != (a < 0 and b < 0)
    return False
