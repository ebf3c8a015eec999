"""Muon's update of hidden matrices (Jordan et al., 2024)."""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MOMENTUM = 0.95
LEAST_NORM, NEGLIGIBLE = 1e-7, 1e-12
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
# AdamW's updates have about this root mean square, so that one learning rate serves both.
UPDATE_SIZE = 0.2


def update(matrices: list[Any], momenta: list[Tensor], rate: Tensor, weight_decay: float) -> None:
    """Change the `matrices` and their `momenta` in place."""
    # Matrices of one shape, or of its transpose, go through the iteration together.
    by_shape = defaultdict(list)
    for matrix, momentum in zip(matrices, momenta, strict=True):
        nesterov = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
        tall = nesterov.shape[0] > nesterov.shape[1]
        wide = nesterov.T if tall else nesterov
        by_shape[wide.shape].append((matrix, tall, wide))
    kept = 1 - rate * weight_decay
    for (_, columns), members in by_shape.items():
        changes = _orthogonalise(torch.stack([wide for *_, wide in members]))
        changes *= rate * (UPDATE_SIZE * columns**0.5)
        for (matrix, tall, _), change in zip(members, changes, strict=True):
            matrix.mul_(kept).sub_((change.T if tall else change).reshape(matrix.shape))


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(B, rows, columns)` matrices, rows ≤ columns, near to 1."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=LEAST_NORM)
    # A dead channel's momentum fades into subnormal numbers, which Intel processors multiply very slowly.
    x = F.hardshrink(x, NEGLIGIBLE)
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
