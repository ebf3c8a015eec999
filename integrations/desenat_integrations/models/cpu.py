"""Shortcuts for a shared MLP in float32 on a CPU. They compute what the plain layers compute.

Most of a step goes on the widest activation, which exists only to be max-pooled. Here it never leaves the
cache: BatchNorm's statistics follow from the moments of the layer's input, and the gradient of a maximum
touches one row of each group.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from desenat_integrations._support import cpu
from desenat_kernels.internals import in_func_transform

# Values in one block of a product: about a core's L2 cache.
_BLOCK = 1 << 17
# oneDNN multiplies twice as fast as MKL on an AMD processor. Inductor calls the same op.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
    "AVX"
)


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` is for this module, whose custom gradient `torch.func` cannot follow."""
    return cpu.has_shortcuts(x) and not in_func_transform()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`F.linear`, then ReLU on request, on any device."""
    if has_shortcuts(x) and weight.dtype == x.dtype:
        if _HAS_ONEDNN and not torch.is_grad_enabled():
            activation = "relu" if relu else "none"
            return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, activation, [], "")
        # In this layout MKL takes a third of the time over the gradient of a narrow weight.
        weight = weight.T.contiguous().T
    # As rows, the result is no view: autograd would copy a view that is changed in place.
    y = F.linear(x.flatten(0, -2), weight, bias)
    return (y.relu_() if relu else y).unflatten(0, x.shape[:-1])


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance of `(R, C)` rows. Centring first keeps a small variance accurate."""
    mean = rows.mean(dim=0)
    covariance = rows.new_zeros(rows.shape[1], rows.shape[1])
    for block in _blocks(*rows.shape):
        centred = rows[block] - mean
        covariance.addmm_(centred.T, centred)
    return mean, covariance / len(rows)


def _blocks(count: int, values_each: int) -> list[slice]:
    step = max(1, _BLOCK * torch.get_num_threads() // values_each)
    return [slice(start, start + step) for start in range(0, count, step)]


class PooledLinear(torch.autograd.Function):
    """`(G, K, C)` groups and a `(D, C)` weight to the `(G, D)` maxima of their product over K.

    With `with_moments`, the `moments` of all G·K rows follow.
    """

    @staticmethod
    def forward(ctx: Any, groups: Tensor, weight: Tensor, with_moments: bool) -> tuple[Tensor, ...]:
        from desenat_integrations.models.cpu_loops import pool_groups

        groups, weight = groups.detach().contiguous(), weight.detach().contiguous()
        count, size, _ = groups.shape
        maxima = groups.new_empty(count, len(weight))
        winners = torch.empty_like(maxima, dtype=torch.int32)
        for block in _blocks(count, size * len(weight)):
            pool_groups(linear(groups[block], weight).numpy(), maxima.numpy()[block], winners.numpy()[block])
        statistics = moments(groups.flatten(0, 1)) if with_moments else ()
        ctx.save_for_backward(groups, weight, winners, *statistics[:1])
        return maxima, *statistics

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_maxima: Tensor, *grad_moments: Tensor) -> tuple[Tensor, Tensor, None]:
        from desenat_integrations.models.cpu_loops import add_pooled_gradients

        groups, weight, winners, *mean = ctx.saved_tensors
        if grad_moments:
            grad_mean, grad_covariance = (grad / groups.shape[:2].numel() for grad in grad_moments)
            slope = grad_covariance + grad_covariance.T
            grad_groups = linear(groups, slope, grad_mean - slope @ mean[0]).contiguous()
        else:
            grad_groups = torch.zeros_like(groups)
        grad_weight = torch.zeros_like(weight)
        tensors = (groups, weight, winners, grad_maxima.contiguous(), grad_groups, grad_weight)
        add_pooled_gradients(*(tensor.detach().numpy() for tensor in tensors))
        return grad_groups, grad_weight, None
