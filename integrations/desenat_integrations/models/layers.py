"""The layer that every backbone is made of. Channels come last throughout."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models import cpu

# Up to this many input channels, their covariance costs less than a pass over the layer's output.
_NARROW = 8


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Pick rows of each cloud: `(B, N, C)` and `(B, ...)` to `(B, ..., C)`."""
    batch, size, channels = values.shape
    starts = torch.arange(batch, device=indices.device)[:, None] * size
    rows = values.flatten(0, 1).index_select(0, (indices.flatten(1) + starts).flatten())
    return rows.view(*indices.shape, channels)


def at_most(count: int, size: int) -> int:
    """`min`, as a branch: a compiled graph then keeps a fixed `count` while the cloud's `size` varies."""
    if size >= count:
        return count
    return size


def max_pool(x: Tensor) -> Tensor:
    """The maximum of `(..., K, C)` over K."""
    return _MaxPool.apply(x) if x.requires_grad else x.amax(dim=-2)


class _MaxPool(torch.autograd.Function):
    """Its gradient is one `where`, which a compiler fuses; that of `max` is a scatter into zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        maxima, winners = x.max(dim=-2)
        ctx.save_for_backward(winners.int())
        ctx.size = x.shape[-2]
        return maxima

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (winners,) = ctx.saved_tensors
        rows = torch.arange(ctx.size, dtype=torch.int32, device=grad.device)[:, None]
        return torch.where(winners.unsqueeze(-2) == rows, grad.unsqueeze(-2), 0.0)


def normalise(norm: nn.BatchNorm1d, x: Tensor) -> Tensor:
    """BatchNorm over every axis but the last. A single row has no variance, and takes the running one."""
    rows = x.flatten(0, -2)
    if rows.shape[0] == 1:
        rows = F.batch_norm(rows, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
    else:
        rows = norm(rows)
    return rows.view(x.shape)


class Layer(nn.Module):
    """Linear, BatchNorm and a leaky ReLU: `slope` 0 is ReLU, and 1 is no activation.

    The activation never decreases, so it is applied after pooling. In eval mode BatchNorm is folded into the
    linear part.
    """

    def __init__(self, in_channels: int, out_channels: int, slope: float = 0.0) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm = nn.BatchNorm1d(out_channels)
        self.slope = slope

    def forward(self, x: Tensor) -> Tensor:
        """`(..., in)` to `(..., out)`."""
        if not self.norm.training:
            weight, bias = self.fold()
        elif x.shape[-1] <= _NARROW and not x.requires_grad and self._takes_moments(x):
            weight, bias = self.fold(cpu.moments(x.flatten(0, -2)), x)
        else:
            return self.activate(normalise(self.norm, self.linear(x)))
        y = cpu.linear(x, weight, bias, relu=self.slope == 0)
        return y if self.slope == 0 else self.activate(y)

    def pooled(self, x: Tensor) -> Tensor:
        """The maximum of this layer over K: `(..., K, in)` to `(..., out)`."""
        training = self.norm.training
        if not (self._takes_moments(x) if training else cpu.has_shortcuts(x)):
            y = normalise(self.norm, self.linear(x)) if training else F.linear(x, *self.fold())
            return self.activate(max_pool(y))
        # Where BatchNorm's scale is negative, the smallest value wins.
        sign = torch.ones_like(self.norm.weight).copysign(self.norm.weight.detach())
        maxima, *moments = cpu.PooledLinear.apply(
            x.flatten(0, -3), self.linear.weight * sign[:, None], training
        )
        scale, shift = self._affine(moments if training else None, x)
        return self.activate(torch.addcmul(shift, maxima, scale * sign)).view(*x.shape[:-2], -1)

    def activate(self, y: Tensor) -> Tensor:
        if self.slope == 1:
            return y
        return F.leaky_relu(y, self.slope) if self.slope else y.relu()

    def fold(self, moments: Sequence[Tensor] | None = None, x: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The weight and bias of the linear part and BatchNorm together."""
        scale, shift = self._affine(moments, x)
        return self.linear.weight * scale[:, None], shift

    def _takes_moments(self, x: Tensor) -> bool:
        # SyncBatchNorm, or another momentum rule, must see the values itself.
        plain = type(self.norm) is nn.BatchNorm1d and self.norm.momentum is not None
        return plain and cpu.has_shortcuts(x) and x.numel() > x.shape[-1] ** 2

    def _affine(self, moments: Sequence[Tensor] | None, x: Tensor | None) -> tuple[Tensor, Tensor]:
        """BatchNorm's scale and shift, from its running statistics or from the `moments` of the input `x`."""
        norm: Any = self.norm
        mean, variance = norm.running_mean, norm.running_var
        if moments is not None and x is not None:
            weight, rows = self.linear.weight, x.numel() // x.shape[-1]
            mean, variance = weight @ moments[0], (weight @ moments[1] * weight).sum(dim=1).clamp(min=0)
            # `.data`, as BatchNorm's own update also leaves the version alone: a second pass may follow.
            norm.running_mean.data.lerp_(mean.detach(), norm.momentum)
            norm.running_var.data.lerp_(variance.detach() * (rows / (rows - 1)), norm.momentum)
            norm.num_batches_tracked += 1
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return scale, norm.bias - mean * scale


class SharedMLP(nn.Sequential):
    """Layers through `widths`, the first of which is the input's."""

    def __init__(self, widths: Sequence[int], slope: float = 0.0) -> None:
        super().__init__(*(Layer(before, after, slope) for before, after in pairwise(widths)))

    def pooled(self, x: Tensor, start: int = 0) -> Tensor:
        """Run the layers from `start` on, and take the maximum over K: `(..., K, C)` to `(..., out)`."""
        *hidden, last = list(self)[start:]
        for layer in hidden:
            x = layer(x)
        return last.pooled(x)


def classifier(widths: Sequence[int], num_classes: int, dropout: float, slope: float = 0.0) -> nn.Sequential:
    """Layers through `widths`, each followed by dropout, and a last linear map to the logits."""
    hidden = (part for layer in SharedMLP(widths, slope) for part in (layer, nn.Dropout(dropout)))
    return nn.Sequential(*hidden, nn.Linear(widths[-1], num_classes))
