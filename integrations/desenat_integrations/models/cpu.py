"""Shortcuts for a shared MLP in float32 on a CPU. They compute what the plain layers compute.

Most of a step goes on the widest activation, which exists only to be max-pooled. Here it never leaves the
cache: BatchNorm's statistics follow from the moments of the layer's input, and the gradient of a maximum
touches one row of each group.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations._support import cpu
from desenat_kernels.backend import numba_or_torch
from desenat_kernels.internals import is_plain

# Values in one block of rows: about a core's L2 cache.
_BLOCK = 1 << 17
# Fewer rows than this do not repay the kernel's call.
_FEWEST_ROWS = 256
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` is for this module, whose loops neither `torch.func` nor forward-mode AD can follow."""
    return cpu.has_shortcuts(x) and is_plain(x)


def has_few_threads() -> bool:
    """Whether our products can beat BLAS, which shares small matrices among many threads better."""
    return torch.get_num_threads() <= 2


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`F.linear`, then ReLU on request, on any device."""
    # As rows, the result is no view: autograd would copy a view that is changed in place.
    rows = x.flatten(0, -2)
    if has_shortcuts(x) and len(rows) >= _FEWEST_ROWS and weight.dtype == x.dtype and is_plain(weight, bias):
        # In this layout the gradient of a narrow weight takes a third of the time.
        y = _Matmul.apply(rows, weight.T.contiguous())
        y = y if bias is None else y.add_(bias)
    else:
        y = F.linear(rows, weight, bias)
    return (y.relu_() if relu else y).unflatten(0, x.shape[:-1])


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if _HAS_AVX512 and (has_few_threads() or len(left) >= _FEWEST_ROWS * torch.get_num_threads()):
        return _in_numba("matmul", torch.matmul, left, right)
    return left @ right


def _in_numba(name: str, in_torch: Callable[..., Any], *tensors: Tensor) -> Any:
    def kernel() -> Any:
        from desenat_integrations.models import numba_matmul

        return getattr(numba_matmul, name)(*tensors)

    # A second derivative, or a batch of gradients, needs steps that torch can follow.
    if torch.is_grad_enabled() or not is_plain(*tensors):
        return in_torch(*tensors)
    return numba_or_torch(kernel, lambda: in_torch(*tensors))


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _matmul(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (to_left, to_right) = ctx.saved_tensors, ctx.needs_input_grad
        return _matmul(grad, right.T) if to_left else None, _matmul(left.T, grad) if to_right else None


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance of `(R, C)` rows. Centring first keeps a small variance accurate."""
    mean = rows.mean(dim=0)
    covariance = rows.new_zeros(rows.shape[1], rows.shape[1])
    for block in rows.split(max(1, _BLOCK * torch.get_num_threads() // rows.shape[1])):
        centred = block - mean
        covariance += _matmul(centred.T, centred)
    return mean, covariance / len(rows)


class PooledLinear(torch.autograd.Function):
    """`(G, K, C)` groups and a `(D, C)` weight to the `(G, D)` maxima of their product over K.

    With `with_moments`, the `moments` of all G·K rows follow.
    """

    @staticmethod
    def forward(ctx: Any, groups: Tensor, weight: Tensor, with_moments: bool) -> tuple[Tensor, ...]:
        maxima, winners = _in_numba("pooled_matmul", _pooled_matmul, groups, weight.T)
        statistics = moments(groups.flatten(0, 1)) if with_moments else ()
        ctx.save_for_backward(groups, weight, winners, *statistics[:1])
        return maxima, *statistics

    @staticmethod
    def backward(ctx: Any, grad_maxima: Tensor, *grad_moments: Tensor) -> tuple[Tensor | None, ...]:
        groups, weight, winners, *mean = ctx.saved_tensors
        if grad_moments:
            grad_mean, grad_covariance = (grad / groups.shape[:2].numel() for grad in grad_moments)
            slope = grad_covariance + grad_covariance.T
            grad_groups = linear(groups, slope, grad_mean - slope @ mean[0]).contiguous()
        else:
            grad_groups = groups.new_zeros(groups.shape)
        inputs = groups, weight, winners, grad_maxima, grad_groups
        return *_in_numba("pooled_gradients", _pooled_gradients, *inputs), None


def _pooled_matmul(groups: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    maxima, winners = (groups @ right).max(dim=1)
    return maxima, winners.int()


def _pooled_gradients(
    groups: Tensor, weight: Tensor, winners: Tensor, grad: Tensor, grad_groups: Tensor
) -> tuple[Tensor, Tensor]:
    spread = grad[:, None] * (winners[:, None] == torch.arange(groups.shape[1])[:, None])
    return grad_groups + spread @ weight, torch.tensordot(spread, groups, ([0, 1], [0, 1]))
