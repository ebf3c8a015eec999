"""The conventional augmentation, which any method can have beside its own."""

import torch
from torch import Tensor

from desenat_integrations._support.clouds import with_coordinates


def augment(name: str, points: Tensor) -> Tensor:
    """`"scale_shift"` is the one that PointCloud-C allows: each axis times U(2/3, 3/2), plus U(−0.2, 0.2)."""
    if name == "none":
        return points
    scale, shift = torch.rand(2, len(points), 1, 3, device=points.device)
    return with_coordinates(points, points[..., :3] * (2 / 3 + 5 / 6 * scale) + (0.4 * shift - 0.2))
