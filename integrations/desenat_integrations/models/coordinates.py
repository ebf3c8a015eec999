"""Layers that read coordinates. They stay out of autocast, as bfloat16 has steps of 0.004 below 1."""

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations.models import cpu
from desenat_integrations.models.layers import NARROW, Layer


def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in the dtype of `x`."""
    if torch.compiler.is_compiling() and x.shape[-1] <= NARROW:
        # A few products fuse into whatever reads them, which a matrix product would not.
        y = x[..., :1] * weight[:, 0]
        for channel in range(1, x.shape[-1]):
            y = y + x[..., channel, None] * weight[:, channel]
    else:
        with torch.autocast(x.device.type, enabled=False):
            y = F.linear(x, weight.to(x.dtype))
    return y if bias is None else y + bias


def read_coordinates(layer: Layer, x: Tensor) -> Tensor:
    """`layer(x)`, without rounding `x` first."""
    if cpu.has_shortcuts(x) and layer.linear.weight.dtype == x.dtype:
        return layer(x)
    return layer.activate(layer.finish_linear(project(x, *layer.linear_part())))
