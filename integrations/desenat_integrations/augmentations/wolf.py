"""PointWOLF (Kim et al., ICCV 2021), and WOLFMix (Ren et al., ICML 2022), which follows it with RSMix."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from desenat_aug.functional import rotation_matrix
from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, with_coordinates
from desenat_integrations._support.wrapper import ShowsSettings
from desenat_integrations.augmentations.conventional import scale_and_shift
from desenat_integrations.augmentations.mixes import RSMix
from desenat_kernels import farthest_point_sample
from desenat_kernels.checks import check_count, check_number, check_points
from desenat_kernels.clouds import gather_points, to_unit_ball


class _Warp(NamedTuple):
    anchors: Tensor  # (B, A, 3)
    angles: Tensor  # (B, A, 3), radians
    scales: Tensor  # (B, A, 3)
    shifts: Tensor  # (B, A, 3)
    axes: Tensor  # (B, 1, 3): true for the axes along which distance to an anchor counts


class PointWOLF(ShowsSettings):
    """Bend each cloud smoothly, by blending random rotations, stretches and shifts around a few anchors.

    Called with `(B, N, 3+F)` points, and returns them in their order, centred and scaled to the unit ball.
    Other channels, normals too, are carried along unchanged.

    Each anchor's rotation, stretch and shift happens with probability 0.5. The stretch and the shift share
    one random subset of the axes, and the distances in the weights use another.

    Args:
        anchors: how many, by farthest point sampling from a random point.
        sigma: the width of the Gaussian weight of the distance to an anchor.
        rotate: the largest angle about each axis, in degrees.
        scale: the largest stretch of an axis; the smallest is 1.
        shift: the largest move along an axis.
        scale_shift: then scale each axis by U(2/3, 3/2) and shift it by U(−0.2, 0.2), as the authors do.
        channels_first: take and return `(B, 3+F, N)`.

    Example:
        >>> bent = PointWOLF()(torch.rand(2, 64, 3))
        >>> bent.norm(dim=-1).amax(1).round(decimals=4)
        tensor([1., 1.])
    """

    def __init__(
        self,
        *,
        anchors: int = 4,
        sigma: float = 0.5,
        rotate: float = 10.0,
        scale: float = 3.0,
        shift: float = 0.25,
        scale_shift: bool = False,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        check_count("anchors", anchors)
        check_number("sigma", sigma, 0, above=True)
        check_number("rotate", rotate, 0)
        check_number("scale", scale, 1)
        check_number("shift", shift, 0)
        self.anchors = anchors
        self.sigma = sigma
        self.rotate = rotate
        self.scale = scale
        self.shift = shift
        self.scale_shift = scale_shift
        self.channels_first = channels_first

    def forward(self, points: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        clouds = check_points(points, channels_first=self.channels_first)
        if not self.training:
            return points
        xyz = coordinates(clouds)
        warp = self._draw(xyz, Sampler(xyz, generator))
        bent = with_coordinates(clouds, to_unit_ball(_bend(xyz, warp, self.sigma)))
        if self.scale_shift:
            bent = scale_and_shift(bent, generator)
        return bent.transpose(1, 2).contiguous() if self.channels_first else bent

    def _draw(self, xyz: Tensor, sampler: Sampler) -> _Warp:
        batch, count, _ = xyz.shape
        # Sampling starts at index 0, so a random point goes in front.
        candidates = torch.cat([gather_points(xyz, sampler.integers(0, count, batch, 1)), xyz], dim=1)
        anchors = gather_points(candidates, farthest_point_sample(candidates.detach(), self.anchors))
        rotates, stretches, moves = sampler.uniform(3, batch, self.anchors, 1) < 0.5
        angle, stretch, move = sampler.uniform(3, batch, self.anchors, 3).to(xyz.dtype)
        axes = _draw_axes(sampler, batch, self.anchors)
        return _Warp(
            anchors,
            angles=(2 * angle - 1) * math.radians(self.rotate) * rotates,
            scales=1 + stretch * (self.scale - 1) * (stretches & axes),
            shifts=(2 * move - 1) * self.shift * (moves & axes),
            axes=_draw_axes(sampler, batch, 1),
        )


class WOLFMix(nn.Module):
    """`PointWOLF`, then `RSMix`. Called with `(B, N, 3+F)` points and `(B, C)` probabilities; returns both.

    `scale_shift` and `append` go to them, and together give the authors' form. For other settings, call the
    two modules in turn.
    """

    def __init__(
        self, *, scale_shift: bool = False, append: bool = False, channels_first: bool = False
    ) -> None:
        super().__init__()
        self.wolf = PointWOLF(scale_shift=scale_shift, channels_first=channels_first)
        self.mix = RSMix(append=append, channels_first=channels_first)

    def forward(
        self, points: Tensor, targets: Tensor, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        return self.mix(self.wolf(points, generator=generator), targets, generator=generator)


def _draw_axes(sampler: Sampler, *shape: int) -> Tensor:
    """One of the seven non-empty subsets of the axes, as a `(*shape, 3)` mask."""
    subsets = sampler.integers(1, 8, *shape, 1)
    return ((subsets >> torch.arange(3, device=subsets.device)) & 1).bool()


def _bend(xyz: Tensor, warp: _Warp, sigma: float) -> Tensor:
    """Points come last in every product, as a last axis of 3 or 4 would not fill a vector register."""
    linear = rotation_matrix(warp.angles) * warp.scales[:, :, None]
    offsets = xyz.mT.contiguous()[:, None] - warp.anchors[..., None]
    weights = ((offsets * warp.axes[..., None]).square().sum(2) / (-2 * sigma**2)).softmax(dim=1)
    with torch.autocast(xyz.device.type, enabled=False):
        rotated = linear.flatten(1, 2).mT @ (offsets * weights[:, :, None]).flatten(1, 2)
        return (rotated + (warp.anchors + warp.shifts).mT @ weights).mT.contiguous()
