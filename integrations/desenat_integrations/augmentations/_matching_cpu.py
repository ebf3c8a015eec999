"""The two costly parts of approximate matching, for a CPU. As registered ops they can be traced."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.simd import cached_jit


@torch.library.custom_op("desenat::argsort_rows", mutates_args=(), device_types="cpu")
def argsort_rows(keys: Tensor) -> Tensor:
    """NumPy's sort is vectorised, and torch's is not."""
    return torch.from_numpy(keys.numpy().argsort(axis=1))


@torch.library.custom_op("desenat::best_offers", mutates_args=(), device_types="cpu")
def best_offers(planes: Tensor, matched: Tensor) -> Tensor:
    """For `(3, B, G, S)` blocks of pairs, the `(B, G, S)` pair with which each would best swap matches."""
    best = _best_offers(planes.flatten(1, 2).numpy(), matched.flatten(1, 2).numpy())
    return torch.from_numpy(best).view(planes.shape[1:])


argsort_rows.register_fake(lambda keys: keys.new_empty(keys.shape, dtype=torch.int64))
best_offers.register_fake(lambda planes, _: planes.new_empty(planes.shape[1:], dtype=torch.int64))


@cached_jit
def _best_offers(planes: NDArray, matched: NDArray) -> NDArray:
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
