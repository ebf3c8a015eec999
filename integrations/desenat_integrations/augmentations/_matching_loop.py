"""The exchanges of `_matching.py` for a CPU, where a block's distances need never leave the cache."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(nogil=True, cache=True)
def best_offers(planes: NDArray, matched: NDArray) -> NDArray:
    """For `(3, G, S)` blocks of pairs, the `(G, S)` pair with which each would best swap matches."""
    _, blocks, size = planes.shape
    best = np.zeros((blocks, size), np.int64)
    distances, least = np.empty((size, size), planes.dtype), np.empty(size, planes.dtype)
    own = np.empty(size, planes.dtype)
    for block in range(blocks):
        for i in range(size):
            x, y, z = planes[0, block, i], planes[1, block, i], planes[2, block, i]
            for j in range(size):
                dx, dy, dz = x - matched[0, block, j], y - matched[1, block, j], z - matched[2, block, j]
                distances[i, j] = np.sqrt(dx * dx + dy * dy + dz * dz)
            own[i] = distances[i, i]
        least[:] = np.inf
        for i in range(size):
            for j in range(size):
                cost = (distances[i, j] - own[i]) + (distances[j, i] - own[j])
                best[block, j] = i if cost < least[j] else best[block, j]
                least[j] = min(least[j], cost)
    return best
