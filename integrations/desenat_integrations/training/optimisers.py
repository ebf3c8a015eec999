"""The optimisers. Their state exists from the start and their learning rate is a tensor, for CUDA graphs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from desenat_integrations.models.cpu import has_few_threads, has_shortcuts
from desenat_integrations.runs import Settings
from desenat_integrations.training import muon
from desenat_kernels.backend import numba_or_torch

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
        momenta = [self.state[matrix]["exp_avg"] for matrix in matrices]

        def in_torch() -> None:
            muon.update(matrices, momenta, rate, weight_decay)

        def in_numba() -> None:
            from desenat_integrations.training import numba_muon

            numba_muon.update(matrices, momenta, float(rate), weight_decay)

        tensors = [*matrices, *momenta, *(matrix.grad for matrix in matrices)]
        is_dense = all(x.dtype == torch.float32 and x.is_contiguous() for x in tensors)
        if matrices and has_shortcuts(matrices[0]) and is_dense and has_few_threads():
            return numba_or_torch(in_numba, in_torch)
        return in_torch()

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
