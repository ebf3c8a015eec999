"""Muon's iteration in numba, on the Gram matrix R = X Xᵀ alone.

A step multiplies X by Z = a I + b R + c R², and so R by Z². All these matrices are polynomials in the first
R. Their products are therefore symmetric, and half of each is enough, which BLAS has no routine for.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.simd import fma, full, helper, kernel, load, load_padded, store

# A tile's sums take twelve of AVX2's sixteen registers.
_ROWS, _COLUMNS = 6, 16


def iterate(x: Tensor, coefficients: tuple[float, float, float], steps: int) -> Tensor:
    """`steps` steps on contiguous float32 `(B, rows, columns)` matrices."""
    count, rows, columns = x.shape
    factors, work = x.new_empty(count, rows, rows), x.new_empty(3, rows, rows)
    panel = x.new_empty(max(rows, columns), _COLUMNS)
    _factors(x.numpy(), factors.numpy(), work.numpy(), panel.numpy(), *map(np.float32, coefficients), steps)
    return torch.bmm(factors, x)


@kernel
def _factors(
    x: NDArray, factors: NDArray, work: NDArray, panel: NDArray, a: float, b: float, c: float, steps: int
) -> None:
    """Write the product of each matrix's Z."""
    for matrix in range(len(x)):
        gram, z, spare, factor = work[0], work[1], work[2], factors[matrix]
        _symmetric_product(x[matrix], x[matrix], gram, panel, True)
        for step in range(steps):
            _symmetric_product(gram, gram, z, panel, False)
            for i in range(len(z)):
                for j in range(np.uint64(len(z))):
                    z[i, j] = b * gram[i, j] + c * z[i, j]
                z[i, i] += a
            if step:
                _symmetric_product(z, factor, spare, panel, False)
            newest = spare if step else z
            for i in range(len(z)):
                for j in range(np.uint64(len(z))):
                    factor[i, j] = newest[i, j]
            if step < steps - 1:
                _symmetric_product(z, gram, spare, panel, False)
                _symmetric_product(z, spare, gram, panel, False)


@kernel
def _symmetric_product(left: NDArray, right: NDArray, out: NDArray, panel: NDArray, transposed: bool) -> None:
    """`left @ right`, or `left @ right.T`: the lower triangle, in panels of columns, and its mirror."""
    size, depth = np.uint64(len(left)), np.uint64(left.shape[1])
    for start in range(np.uint64(0), size, np.uint64(_COLUMNS)):
        stop = min(start + np.uint64(_COLUMNS), size)
        if transposed:
            for k in range(depth):
                for j in range(np.uint64(_COLUMNS)):
                    panel[k, j] = right[min(start + j, stop - np.uint64(1)), k]
        else:
            for k in range(depth):
                store(panel, (k, 0), load_padded(right, (k, start), _COLUMNS, 0))
        for row in range(np.int64(start), len(left), _ROWS):
            _tile(left, panel, out, row, start)
        # Through the panel, as the rows of `out` may all compete for the same few cache lines.
        for i in range(stop, size):
            store(panel, (i, 0), load(out, (i, start), _COLUMNS))
        for j in range(start, stop):
            for i in range(stop, size):
                out[j, i] = panel[i, j - start]


@helper
def _tile(left: NDArray, panel: NDArray, out: NDArray, i: int, start: int) -> None:
    last = len(left) - 1
    rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last)
    a0, a1, a2, a3, a4, a5 = (
        left[i],
        left[rows[1]],
        left[rows[2]],
        left[rows[3]],
        left[rows[4]],
        left[rows[5]],
    )
    s0 = s1 = s2 = s3 = s4 = s5 = full(np.float32(0), _COLUMNS)
    for k in range(np.uint64(left.shape[1])):
        b = load(panel, (k, 0), _COLUMNS)
        s0, s1, s2 = fma(b, a0[k], s0), fma(b, a1[k], s1), fma(b, a2[k], s2)
        s3, s4, s5 = fma(b, a3[k], s3), fma(b, a4[k], s4), fma(b, a5[k], s5)
    store(out, (rows[0], start), s0)
    store(out, (rows[1], start), s1)
    store(out, (rows[2], start), s2)
    store(out, (rows[3], start), s3)
    store(out, (rows[4], start), s4)
    store(out, (rows[5], start), s5)
