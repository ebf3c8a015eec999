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

from desenat_integrations._extras import train_extra

# Values in one block of a product: about a core's L2 cache.
_BLOCK = 1 << 17
# oneDNN multiplies twice as fast as MKL on AMD processors, and as fast on others. Inductor calls the same op.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
    "AVX"
)


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` is for this module. A compiler fuses the plain layers by itself."""
    return (
        not torch.compiler.is_compiling()
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`F.linear`, then ReLU on request, on any device."""
    if _HAS_ONEDNN and not torch.is_grad_enabled() and has_shortcuts(x) and weight.dtype == x.dtype:
        activation = "relu" if relu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, activation, [], "")
    y = F.linear(x, weight, bias)
    return y.relu_() if relu else y


def moments(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance of `(R, C)` rows. Centring first keeps a small variance accurate."""
    mean = rows.new_ones(len(rows)) @ rows / len(rows)
    covariance = rows.new_zeros(rows.shape[1], rows.shape[1])
    for block in rows.split(max(1, _BLOCK // rows.shape[1])):
        centred = block - mean
        covariance.addmm_(centred.T, centred)
    return mean, covariance / len(rows)


class PooledLinear(torch.autograd.Function):
    """`(G, K, C)` groups and a `(D, C)` weight to the `(G, D)` maxima of their product over K.

    With `with_moments` it also returns `moments` of all G·K rows; otherwise two empty tensors.
    """

    @staticmethod
    def forward(
        ctx: Any, groups: Tensor, weight: Tensor, with_moments: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        with train_extra():
            from desenat_integrations.models.cpu_loops import pool_groups

        groups, weight = groups.contiguous(), weight.contiguous()
        count, size, _ = groups.shape
        maxima = groups.new_empty(count, len(weight))
        winners = torch.empty_like(maxima, dtype=torch.int32)
        step = max(1, _BLOCK * torch.get_num_threads() // (size * len(weight)))
        for start in range(0, count, step):
            block = slice(start, start + step)
            pool_groups(linear(groups[block], weight).numpy(), maxima.numpy()[block], winners.numpy()[block])
        mean, covariance = (
            moments(groups.flatten(0, 1)) if with_moments else (groups.new_empty(0), groups.new_empty(0))
        )
        ctx.save_for_backward(groups, weight, winners, mean)
        return maxima, mean, covariance

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_maxima: Tensor, grad_mean: Tensor, grad_covariance: Tensor
    ) -> tuple[Tensor, Tensor, None]:
        from desenat_integrations.models.cpu_loops import add_pooled_gradients

        groups, weight, winners, mean = ctx.saved_tensors
        if mean.numel():
            rows = groups.shape[0] * groups.shape[1]
            slope = (grad_covariance + grad_covariance.T) / rows
            grad_groups = linear(groups, slope, grad_mean / rows - slope @ mean)
        else:
            grad_groups = torch.zeros_like(groups)
        grad_weight = torch.zeros_like(weight)
        tensors = (groups, weight, winners, grad_maxima.contiguous(), grad_groups, grad_weight)
        add_pooled_gradients(*(tensor.detach().numpy() for tensor in tensors))
        return grad_groups, grad_weight, None
