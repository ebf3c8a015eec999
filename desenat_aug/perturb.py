"""The spatial perturbation."""

import math
from typing import Literal, Self

import torch
from torch import Tensor, nn

from desenat_aug import _checks
from desenat_aug._checks import Range
from desenat_aug.functional import rotation_matrix, spatial_perturb
from desenat_aug.sampling import Sampler
from desenat_kernels.checks import check_choice, check_number, check_points
from desenat_kernels.clouds import warp
from desenat_kernels.masking.op import gaussian_noise


class SpatialPerturb(nn.Module):
    """X·k + δ: a random shear k = [[1, 0, b], [0, 1, d], [f, e, 1]] and noise δ, drawn for each cloud.

    Lengths assume a cloud centred in the unit ball. In eval mode the input is returned.

    Args:
        shear: each of b, d, e and f has a magnitude from this range and a random sign.
        noise: the range of a cloud's noise level.
        scale: if given, each axis is multiplied by its own draw from this range, after the shear.
        rotate: if given, the cloud is then rotated about each axis by up to this many degrees.
        distribution: the level is the σ of `"gaussian"` noise, or the half-width of `"uniform"` noise.
        normals: three channels, such as `slice(3, 6)`, that stay unit normals of the sheared surface.
        channels_first: take and return `(B, 3+F, N)`.

    Shape:
        `(B, N, 3+F)` to the same. Other channels are carried along, and gradients reach the points.

    >>> SpatialPerturb(shear=0, noise=0, scale=2)(torch.tensor([[[1.0, 2.0, 3.0, 9.0]]]))
    tensor([[[2., 4., 6., 9.]]])
    """

    def __init__(
        self,
        shear: float | Range = (0.0, 0.25),
        noise: float | Range = (0.0, 0.03),
        *,
        scale: float | Range | None = None,
        rotate: float | None = None,
        distribution: Literal["gaussian", "uniform"] = "gaussian",
        normals: slice | None = None,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        check_choice("distribution", distribution, ("gaussian", "uniform"))
        if rotate is not None:
            check_number("rotate", rotate, 0)
        if normals is not None:
            _checks.check_normals(normals)
        self.shear = _checks.check_range("shear", shear)
        self.noise = _checks.check_range("noise", noise)
        self.scale = None if scale is None else _checks.check_range("scale", scale, above_zero=True)
        self.rotate = rotate
        self.distribution = distribution
        self.normals = normals
        self.channels_first = channels_first

    @classmethod
    def preset(
        cls,
        name: Literal["paper", "algorithm1"] = "paper",
        *,
        normals: slice | None = None,
        channels_first: bool = False,
    ) -> Self:
        """The ranges of the paper's experiments (`"paper"`, the defaults) or of its Algorithm 1."""
        check_choice("name", name, ("paper", "algorithm1"))
        if name == "paper":
            return cls(normals=normals, channels_first=channels_first)
        return cls((0.2, 0.3), 0.05, distribution="uniform", normals=normals, channels_first=channels_first)

    def forward(self, points: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        batch, total, _ = check_points(points, channels_first=self.channels_first).shape
        if not self.training:
            return points
        matrix, noise = self._draw(batch, total, Sampler(points, generator))
        return spatial_perturb(
            points, matrix, noise, normals=self.normals, channels_first=self.channels_first
        )

    def _draw(self, batch: int, size: int, sampler: Sampler) -> tuple[Tensor, Tensor | None]:
        low, high = self.shear
        entries = sampler.uniform(batch, 9, low=-high, high=high)
        if low > 0:
            entries = sampler.uniform(batch, 9, low=low, high=high).copysign(entries)
        entries[:, ::4].fill_(1)
        entries[:, 1:4:2].fill_(0)
        matrix = entries.view(batch, 3, 3)
        if self.scale is not None:
            matrix = matrix * sampler.uniform(batch, 1, 3, low=self.scale[0], high=self.scale[1])
        if self.rotate:
            limit = math.radians(self.rotate)
            rotation = rotation_matrix(sampler.uniform(batch, 3, low=-limit, high=limit))
            matrix = warp(matrix, rotation, None)

        if self.noise[1] == 0:
            return matrix, None
        level = sampler.uniform(batch, 1, 1, low=self.noise[0], high=self.noise[1])
        if self.distribution != "gaussian":
            return matrix, sampler.uniform(batch, size, 3, low=-1).mul_(level)
        if level.is_cpu:
            return matrix, gaussian_noise(sampler.integers(0, 2**32, batch), level.view(batch), size)
        return matrix, sampler.normal(batch, size, 3) * level

    def extra_repr(self) -> str:
        return f"shear={self.shear}, noise={self.noise}, scale={self.scale}, rotate={self.rotate}"
