"""The best `k` of a list of candidates, in numba.

Distances are held as their bits: floats of at least zero sort as those do. A shortlist is `(5, room)`
integers: the keys and the indices of the candidates, and three rows to sort them with.
"""

import numpy as np
from numpy.typing import NDArray

from desenat_kernels.simd import full, helper, load, store, where

_LANES = 16


def new_shortlist(planes: NDArray, k: int) -> NDArray:
    """With room for `2 * k + 64` candidates and a run of 32 more."""
    return np.empty((5, 2 * k + 128), f"i{planes.itemsize}")


@helper
def sort_shortlist(shortlist: NDArray, held: int) -> None:
    """Sort `held` candidates by key and then by index, by counting those ahead of each."""
    for start in range(0, held, _LANES):
        keys, indices = load(shortlist, (0, start), _LANES), load(shortlist, (1, start), _LANES)
        ranks, above = full(shortlist.dtype.type(0), _LANES), keys + 1
        for i in range(np.uint64(held)):
            ranks = where(shortlist[0, i] < where(shortlist[1, i] < indices, above, keys), ranks + 1, ranks)
        store(shortlist, (2, start), keys)
        store(shortlist, (3, start), indices)
        store(shortlist, (4, start), ranks)
    for i in range(np.uint64(held)):
        rank = np.uint64(shortlist[4, i])
        shortlist[0, rank], shortlist[1, rank] = shortlist[2, i], shortlist[3, i]
