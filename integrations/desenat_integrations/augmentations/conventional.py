"""The conventional augmentation, and the only one that PointCloud-C allows."""

import torch
from torch import Tensor

from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, with_coordinates


def scale_and_shift(clouds: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Multiply each axis of each `(N, 3+F)` cloud by U(2/3, 3/2), and add U(−0.2, 0.2) to it."""
    sampler, shape = Sampler(clouds, generator), (len(clouds), 1, 3)
    scale, shift = sampler.uniform(*shape, low=2 / 3, high=3 / 2), sampler.uniform(*shape, low=-0.2, high=0.2)
    return with_coordinates(clouds, coordinates(clouds) * scale + shift)
