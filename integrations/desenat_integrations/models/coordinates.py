"""Layers that read coordinates. They stay out of autocast, as bfloat16 has steps of 0.004 below 1."""

import torch
from torch import Tensor, nn

from desenat_integrations.models import cpu
from desenat_integrations.models.layers import NARROW, Layer, takes_shortcuts
from desenat_integrations.models.plain import is_plain


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in the dtype of `x`."""
    if torch.compiler.is_compiling() and x.shape[-1] <= NARROW:
        # A few products fuse into whatever reads them, which a matrix product would not.
        y = x[..., :1] * weight[:, 0]
        for channel in range(1, x.shape[-1]):
            y = y + x[..., channel, None] * weight[:, channel]
    else:
        with torch.autocast(x.device.type, enabled=False):
            y = cpu.linear(x, weight.to(x.dtype))
    return y if bias is None else y + bias


def read_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    """`linear(x)`, in the dtype of `x`."""
    if not is_plain(linear, nn.Linear):
        return _without_autocast(linear, x).to(x.dtype)
    return project(x, linear.weight, linear.bias)


def _without_autocast(module: nn.Module, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return module(x.to(next(module.parameters(), x).dtype))


def read_coordinates(layer: Layer, x: Tensor) -> Tensor:
    """`layer(x)`, without rounding `x` first."""
    if not takes_shortcuts(layer):
        return _without_autocast(layer, x)
    if cpu.has_shortcuts(x) and layer.linear.weight.dtype == x.dtype:
        return layer(x)
    return layer.activate(layer.finish_linear(project(x, *layer.linear_part())))
