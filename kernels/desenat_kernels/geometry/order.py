"""Orders of a cloud's points: by a key, or one that looks random and depends on their values alone."""

import numpy as np
import torch
from torch import Tensor

from desenat_kernels.backend import define_op

# Odd, with well-mixed bits: 2^64 over the golden ratio, as a signed integer.
_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


# An op of its own, so that no compiler sees the integer overflow on which the hash relies.
@define_op("canonical_order")
def canonical_order(points: Tensor) -> Tensor:
    """Return the `(B, N)` indices that sort `(B, N, C)` points by a 64-bit hash of every channel."""
    # Adding zero turns -0.0 into 0.0.
    values = points + 0.0
    bits = values.view(torch.int64) if values.dtype == torch.float64 else values.float().view(torch.int32)
    key = torch.ones(points.shape[:2], dtype=torch.int64, device=points.device)
    for channel in bits.unbind(-1):
        key ^= channel
        for _ in range(2):
            key *= _MULTIPLIER
            key ^= (key >> 32) & 0xFFFFFFFF
    return key.argsort(dim=1, stable=True)


@torch.library.register_fake(canonical_order)
def _(points: Tensor) -> Tensor:
    return points.new_empty(points.shape[:2], dtype=torch.int64)


def argsort_rows(values: Tensor) -> Tensor:
    """A stable argsort of each row, for a tensor that nothing traces."""
    if not values.is_cpu or values.dtype != torch.float32:
        return values.argsort(dim=1, stable=True)
    # NumPy sorts integers with SIMD, several times as fast. The index in the low bits settles ties.
    bits = values.numpy().view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(bits.shape[1])
    keys.sort()
    return torch.from_numpy(keys & 0xFFFFFFFF)
