"""An object's real size as an input of a classifier, whose cloud has been scaled to radius 1."""

import math

import torch
from torch import Tensor, nn

from desenat_integrations._support.sizes import is_usual

_BINS = 12
# In training the logarithm gets noise, and a share of the clouds has no size, so that shape alone suffices.
_NOISE, _HIDDEN = 0.05, 0.15


class SizeEmbedding(nn.Module):
    """`(B,)` radii to `(B, width)` features, which are 0 for a radius that is not usual."""

    def __init__(self, width: int, least: float, most: float) -> None:
        super().__init__()
        self.least, self.most = least, most
        # It starts at 0, so that it does not disturb pretrained weights.
        self.table = nn.Parameter(torch.zeros(_BINS, width))

    def forward(self, radii: Tensor) -> Tensor:
        known = is_usual(radii, self.least, self.most)
        logs = radii.where(known, self.least).log() - math.log(self.least)
        if self.training:
            logs = logs + _NOISE * torch.randn_like(logs)
            known = known & (torch.rand_like(logs) >= _HIDDEN)
        places = (logs / max(math.log(self.most / self.least), _NOISE)).clamp(0, 1) * (_BINS - 1)
        weights = torch.exp(-0.5 * (places[:, None] - torch.arange(_BINS, device=radii.device)) ** 2)
        return (weights * known[:, None]).to(self.table.dtype) @ self.table
