"""The layer that every backbone is made of. Channels come last throughout."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models import cpu
from desenat_integrations.models.plain import is_plain
from desenat_kernels.internals import has_tangent, in_func_transform

# Up to this many input channels, their covariance costs less than a pass over the layer's output.
NARROW = 8


def max_pool(x: Tensor) -> Tensor:
    """The maximum of `(..., K, C)` over K."""
    if in_func_transform() or has_tangent(x):
        return x.max(dim=-2).values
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


def call_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    """`linear(x)`, which is faster on a CPU."""
    return cpu.linear(x, linear.weight, linear.bias) if is_plain(linear, nn.Linear) else linear(x)


def normalise(norm: nn.BatchNorm1d, x: Tensor) -> Tensor:
    """BatchNorm over every axis but the last. A single row has no variance, and takes the running one."""
    rows = x.flatten(0, -2)
    if norm.training and rows.shape[0] == 1 and getattr(norm, "running_mean", None) is not None:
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
        plain = self.has_plain_linear()
        if plain and self._folds():
            weight, bias = self._fold()
        elif plain and x.shape[-1] <= NARROW and not x.requires_grad and self._takes_moments(x):
            weight, bias = self._fold(cpu.moments(x.flatten(0, -2)), x)
        else:
            return self.activate(normalise(self.norm, call_linear(self.linear, x)))
        y = cpu.linear(x, weight, bias, relu=self.slope == 0)
        return y if self.slope == 0 else self.activate(y)

    def pooled(self, x: Tensor) -> Tensor:
        """The maximum of this layer over K: `(..., K, in)` to `(..., out)`."""
        training = not self._folds()
        if not (self._takes_moments(x) if training else cpu.has_shortcuts(x)):
            return self.activate(max_pool(self.finish_linear(F.linear(x, *self.linear_part()))))
        # Where BatchNorm's scale is negative, the smallest value wins.
        sign = torch.ones_like(self.norm.weight).copysign(self.norm.weight.detach())
        maxima, *moments = cpu.PooledLinear.apply(
            x.flatten(0, -3), self.linear.weight * sign[:, None], training
        )
        scale, shift = self._affine(moments if training else None, x)
        return self.activate(torch.addcmul(shift, maxima, scale * sign)).view(*x.shape[:-2], -1)

    def linear_part(self) -> tuple[Tensor, Tensor | None]:
        """A weight and bias, for a caller that applies them in its own way and then calls `finish_linear`."""
        return self._fold() if self._folds() else (self.linear.weight, None)

    def finish_linear(self, y: Tensor) -> Tensor:
        """All that remains before the activation: the working dtype, and BatchNorm unless it was folded."""
        half = torch.is_autocast_enabled(y.device.type) and y.dtype != torch.float64
        y = y.to(torch.get_autocast_dtype(y.device.type) if half else self.linear.weight.dtype)
        return y if self._folds() else normalise(self.norm, y)

    def activate(self, y: Tensor) -> Tensor:
        if self.slope == 1:
            return y
        return F.leaky_relu(y, self.slope) if self.slope else y.relu()

    def has_plain_linear(self) -> bool:
        return is_plain(self.linear, nn.Linear) and self.linear.bias is None

    def _folds(self) -> bool:
        return not self.norm.training and is_plain(self.norm, nn.BatchNorm1d)

    def _fold(
        self, moments: Sequence[Tensor] | None = None, x: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The weight and bias of the linear part and BatchNorm together."""
        scale, shift = self._affine(moments, x)
        return self.linear.weight * scale[:, None], shift

    def _takes_moments(self, x: Tensor) -> bool:
        return is_plain(self.norm, nn.BatchNorm1d) and cpu.has_shortcuts(x) and x.numel() > x.shape[-1] ** 2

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


def takes_shortcuts(layer: Layer) -> bool:
    """Whether a caller may use `pooled` or `linear_part` in place of calling the layer."""
    return is_plain(layer, Layer) and layer.has_plain_linear()


class SharedMLP(nn.ModuleList):
    """Layers through `widths`, the first of which is the input's."""

    def __init__(self, widths: Sequence[int], slope: float = 0.0) -> None:
        super().__init__(Layer(before, after, slope) for before, after in pairwise(widths))

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> Layer: ...  # type: ignore[override]

    def each(self, x: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run the layers from `start` to `stop` on each row: `(..., C)` to `(..., out)`."""
        for layer in list(self)[start:stop]:
            x = layer(x)
        return x

    def pooled(self, x: Tensor, start: int = 0) -> Tensor:
        """The maximum of `each` over K: `(..., K, C)` to `(..., out)`."""
        if start == len(self):
            return max_pool(x)
        last, x = self[-1], self.each(x, start, -1)
        return last.pooled(x) if takes_shortcuts(last) else max_pool(last(x))


def classifier(widths: Sequence[int], num_classes: int, dropout: float, slope: float = 0.0) -> nn.Sequential:
    """Layers through `widths`, each followed by dropout, and a last linear map to the logits."""
    hidden = (part for layer in SharedMLP(widths, slope) for part in (layer, nn.Dropout(dropout)))
    return nn.Sequential(*hidden, nn.Linear(widths[-1], num_classes))
