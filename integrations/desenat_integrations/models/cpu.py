"""Shortcuts for a shared MLP in float32 on a CPU. They compute what the plain layers compute.

Most of a step goes on the widest activation, which exists only to be max-pooled. Here it never leaves the
cache: BatchNorm's statistics follow from the moments of the layer's input, and the gradient of a maximum
touches one row of each group.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations._support import cpu
from desenat_kernels.backend import numba_or_torch
from desenat_kernels.internals import is_plain, onednn_linear

# Values in one block of a product: about a core's L2 cache.
_BLOCK = 1 << 17
# oneDNN multiplies twice as fast as MKL on an AMD processor.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
    "AVX"
)


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` is for this module, whose loops neither `torch.func` nor forward-mode AD can follow."""
    return cpu.has_shortcuts(x) and is_plain(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`F.linear`, then ReLU on request, on any device."""
    if has_shortcuts(x) and weight.dtype == x.dtype and is_plain(weight, bias):
        if _HAS_ONEDNN and not torch.is_grad_enabled():
            return onednn_linear(x, weight, bias, relu)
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
        count, size, _ = groups.shape
        maxima = groups.new_empty(count, len(weight))
        winners = torch.empty_like(maxima, dtype=torch.int32)
        for block in _blocks(count, size * len(weight)):
            products = linear(groups[block].contiguous(), weight)
            _pool(products, maxima[block], winners[block])
        statistics = moments(groups.flatten(0, 1)) if with_moments else ()
        ctx.save_for_backward(groups, weight, winners, *statistics[:1])
        return maxima, *statistics

    @staticmethod
    def backward(ctx: Any, grad_maxima: Tensor, *grad_moments: Tensor) -> tuple[Tensor, Tensor, None]:
        groups, weight, winners, *mean = ctx.saved_tensors
        if grad_moments:
            grad_mean, grad_covariance = (grad / groups.shape[:2].numel() for grad in grad_moments)
            slope = grad_covariance + grad_covariance.T
            grad_groups = linear(groups, slope, grad_mean - slope @ mean[0]).contiguous()
        else:
            grad_groups = groups.new_zeros(groups.shape)

        def in_torch() -> tuple[Tensor, Tensor, None]:
            spread = grad_maxima[:, None] * (winners[:, None] == torch.arange(groups.shape[1])[:, None])
            return grad_groups + spread @ weight, torch.tensordot(spread, groups, ([0, 1], [0, 1])), None

        def in_numba() -> tuple[Tensor, Tensor, None]:
            from desenat_integrations.models.cpu_loops import add_pooled_gradients

            grad_weight = weight.new_zeros(weight.shape)
            tensors = (groups, weight, winners, grad_maxima, grad_groups, grad_weight)
            add_pooled_gradients(*(tensor.detach().contiguous().numpy() for tensor in tensors))
            return grad_groups, grad_weight, None

        # A second derivative, or a batch of gradients, needs steps that torch can follow.
        if torch.is_grad_enabled() or not is_plain(grad_maxima, *grad_moments):
            return in_torch()
        return numba_or_torch(in_numba, in_torch)


def _pool(products: Tensor, maxima: Tensor, winners: Tensor) -> None:
    def in_numba() -> None:
        from desenat_integrations.models.cpu_loops import pool_groups

        pool_groups(products.numpy(), maxima.numpy(), winners.numpy())

    def in_torch() -> None:
        maxima[:], winners[:] = products.max(dim=1)

    numba_or_torch(in_numba, in_torch)
