"""Muon's update in numba, in float32. It iterates on the Gram matrix R = X Xᵀ alone.

A step multiplies X by Z = a I + b R + c R², and so R by Z². All these matrices are polynomials in the first
R. Their products are therefore symmetric, and half of each is enough, which BLAS has no routine for.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_integrations.models.numba_matmul import COLUMNS, multiply_panel, new_panel, read_panel
from desenat_integrations.training.muon import (
    ITERATIONS,
    LEAST_NORM,
    MOMENTUM,
    NEGLIGIBLE,
    NEWTON_SCHULZ,
    UPDATE_SIZE,
)
from desenat_kernels.simd import fma, full, helper, kernel, load_padded, store, total
from desenat_kernels.threads import share


def update(matrices: list[Tensor], momenta: list[Tensor], rate: float, weight_decay: float) -> None:
    """As `muon.update`, for contiguous tensors."""
    # The largest first, so that no thread is left alone with it at the end.
    pairs = sorted(zip(matrices, momenta, strict=True), key=lambda pair: -pair[0].numel())

    def work(start: int, stop: int) -> None:
        for matrix, momentum in pairs[start:stop]:
            assert matrix.grad is not None
            arrays = [x.detach().numpy().reshape(len(x), -1) for x in (matrix, matrix.grad, momentum)]
            shape = arrays[0].shape
            short, long = sorted(shape)
            x, spare = matrix.new_empty(2, *shape).numpy()
            squares, panel = matrix.new_empty(4, short, short).numpy(), new_panel(matrix, long)
            scales = np.float32(1 - rate * weight_decay), np.float32(rate * UPDATE_SIZE * long**0.5)
            _update(*arrays, x, spare.reshape(shape[::-1]), spare, squares, panel, *scales)

    share(work, len(matrices), 20 * sum(map(torch.numel, matrices)) / len(matrices))
    torch.autograd.graph.increment_version([*matrices, *momenta])


@kernel
def _update(
    matrix: NDArray,
    grad: NDArray,
    momentum: NDArray,
    x: NDArray,
    transposed: NDArray,
    change: NDArray,
    squares: NDArray,
    panel: NDArray,
    kept: float,
    size: float,
) -> None:
    """The arrays after `momentum` are room to work in. `transposed` and `change` may share theirs."""
    rows, columns = np.uint64(x.shape[0]), np.uint64(x.shape[1])
    norm = 0.0
    for i in range(rows):
        sums = full(np.float32(0), COLUMNS)
        for j in range(0, x.shape[1], COLUMNS):
            slope, mean = load_padded(grad, (i, j), COLUMNS, 0), load_padded(momentum, (i, j), COLUMNS, 0)
            mean = fma(slope - mean, 1 - MOMENTUM, mean)
            nesterov = fma(slope - mean, 1 - MOMENTUM, mean)
            store(momentum, (i, j), mean)
            store(x, (i, j), nesterov)
            sums = fma(nesterov, nesterov, sums)
        norm += total(sums)
    scale = np.float32(1 / np.maximum(np.sqrt(norm), LEAST_NORM))
    for i in range(rows):
        for j in range(columns):
            value = x[i, j] * scale
            x[i, j] = np.float32(0) if abs(value) <= np.float32(NEGLIGIBLE) else value
    for start in range(0, x.shape[1], COLUMNS):
        _transpose_panel(x, transposed, panel, 0, start)

    is_wide = rows <= columns
    _product(x if is_wide else transposed, transposed if is_wide else x, squares[0], panel, True)
    factor = squares[_factor(squares, panel)]
    _product(factor if is_wide else x, x if is_wide else factor, change, panel, False)
    for i in range(rows):
        for j in range(columns):
            matrix[i, j] = kept * matrix[i, j] - size * change[i, j]


@helper
def _factor(squares: NDArray, panel: NDArray) -> int:
    """Which of the four `squares` is left with the product of every step's Z. The first comes as R."""
    gram, spare, factor = squares[0], 2, 3
    a, b, c = NEWTON_SCHULZ
    for step in range(ITERATIONS):
        z = squares[1 if step else factor]
        _product(gram, gram, z, panel, True)
        for i in range(len(z)):
            for j in range(np.uint64(len(z))):
                z[i, j] = np.float32(b) * gram[i, j] + np.float32(c) * z[i, j]
            z[i, i] += a
        if step < ITERATIONS - 1:
            _product(z, gram, squares[spare], panel, True)
            _product(z, squares[spare], gram, panel, True)
        if step:
            _product(z, squares[factor], squares[spare], panel, True)
            factor, spare = spare, factor
    return factor


@kernel
def _product(left: NDArray, right: NDArray, out: NDArray, panel: NDArray, is_symmetric: bool) -> None:
    """`left @ right`, in panels of columns. Of a symmetric product, the lower triangle and its mirror."""
    for start in range(0, out.shape[1], COLUMNS):
        read_panel(right, panel, 0, start)
        multiply_panel(left, panel, out, start if is_symmetric else 0, start, False)
        if is_symmetric:
            _transpose_panel(out, out, panel, start + COLUMNS, start)


@helper
def _transpose_panel(source: NDArray, out: NDArray, panel: NDArray, first_row: int, start: int) -> None:
    read_panel(source, panel, first_row, start)
    for j in range(np.uint64(min(COLUMNS, len(out) - start))):
        for i in range(np.uint64(first_row), np.uint64(len(source))):
            out[np.uint64(start) + j, i] = panel[i, j]
