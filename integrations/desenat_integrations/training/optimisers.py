"""The optimisers. Their state exists from the start and their learning rate is a tensor, for CUDA graphs."""

from collections import defaultdict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adamw import adamw

from desenat_integrations._support.cpu import has_shortcuts
from desenat_integrations.runs import Settings
from desenat_kernels.backend import numba_or_torch

_MOMENTUM = 0.95
_NEGLIGIBLE = 1e-12
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
# AdamW's updates have about this root mean square, so that one learning rate serves both.
_UPDATE_SIZE = 0.2
# A narrower matrix reads coordinates or a few channels, and is no hidden layer.
_LEAST_HIDDEN_WIDTH = 16


def create_optimiser(module: nn.Module, classes: int, settings: Settings) -> torch.optim.Optimizer:
    trained = [value for value in module.parameters() if value.requires_grad]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(
            trained, weight_decay=settings.weight_decay, fused=True, capturable=settings.cuda_graph
        )
    tables = {id(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    hidden = {
        id(value): value
        for value in trained
        if value.dim() >= 2
        and min(value.flatten(1).shape) >= _LEAST_HIDDEN_WIDTH
        and len(value) != classes
        and id(value) not in tables
    }
    others = [value for value in trained if id(value) not in hidden]
    return Muon(list(hidden.values()), others, settings.weight_decay)


def start(optimiser: torch.optim.Optimizer, rate: Tensor) -> None:
    """Make the state that a first step would, and read the learning rate from `rate` from now on."""
    for group in optimiser.param_groups:
        group["lr"] = rate
        for value in group["params"]:
            state = {"exp_avg": torch.zeros_like(value)}
            if not group.get("muon"):
                state |= {"exp_avg_sq": torch.zeros_like(value), "step": torch.zeros((), device=value.device)}
            optimiser.state[value] = state


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for `matrices`, and AdamW for the `others`.

    The update is that of torch's `Muon` with `adjust_lr_fn="match_rms_adamw"`. That one came with torch 2.9,
    takes no convolutions, and always multiplies in bfloat16, which most processors only emulate.
    """

    def __init__(self, matrices: list[Any], others: list[Any], weight_decay: float) -> None:
        groups: list[dict[str, Any]] = [{"params": matrices, "muon": True}, {"params": others}]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            update = self._muon if group.get("muon") else self._adamw
            reached = [value for value in group["params"] if value.grad is not None]
            update(reached, group["lr"], group["weight_decay"])

    def _muon(self, matrices: list[Any], rate: Tensor, weight_decay: float) -> None:
        # Matrices of one shape, or of its transpose, go through the iteration together.
        by_shape = defaultdict(list)
        for matrix in matrices:
            momentum = self.state[matrix]["exp_avg"].lerp_(matrix.grad, 1 - _MOMENTUM)
            nesterov = matrix.grad.lerp(momentum, _MOMENTUM).flatten(1)
            tall = nesterov.shape[0] > nesterov.shape[1]
            wide = nesterov.T if tall else nesterov
            by_shape[wide.shape].append((matrix, tall, wide))
        kept = 1 - rate * weight_decay
        for (_, columns), members in by_shape.items():
            updates = _orthogonalise(torch.stack([wide for *_, wide in members]))
            updates *= rate * (_UPDATE_SIZE * columns**0.5)
            for (matrix, tall, _), update in zip(members, updates, strict=True):
                matrix.mul_(kept).sub_((update.T if tall else update).reshape(matrix.shape))

    def _adamw(self, values: list[Any], rate: Tensor, weight_decay: float) -> None:
        means, squares, steps = (
            [self.state[value][key] for value in values] for key in ("exp_avg", "exp_avg_sq", "step")
        )
        adamw(
            values,
            [value.grad for value in values],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(B, rows, columns)` matrices, rows ≤ columns, near to 1."""
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    # A dead channel's momentum fades into subnormal numbers, which Intel processors multiply very slowly.
    x = F.hardshrink(x, _NEGLIGIBLE)
    # The kernel does half the arithmetic, on one thread. BLAS makes up for that with a second.
    if has_shortcuts(x) and torch.get_num_threads() == 1:
        return numba_or_torch(lambda: _iterate_in_numba(x), lambda: _iterate(x))
    return _iterate(x)


def _iterate_in_numba(x: Tensor) -> Tensor:
    from desenat_integrations.training.newton_schulz import iterate

    return iterate(x.contiguous(), _NEWTON_SCHULZ, _ITERATIONS)


def _iterate(x: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
