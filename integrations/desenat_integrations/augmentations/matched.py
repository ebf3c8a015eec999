"""Mixes of matched points: PointMixup (Chen et al., 2020), PointCutMix (Zhang et al., 2022)."""

from typing import Literal, get_args

import torch
from torch import Tensor

from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, distances_from
from desenat_integrations.augmentations._matching import Matching, align
from desenat_integrations.augmentations._mix import Mix
from desenat_kernels.checks import check_choice


class PointMixup(Mix):
    """Move every point a share λ of the way to its match in another cloud of the batch.

    Called with `(B, N, 3+F)` points and `(B, C)` probabilities, and returns both. Points are matched by xyz,
    and every channel is interpolated.

    Args:
        alpha: λ is drawn from Beta(alpha, alpha) and folded to at most 0.5.
        probability: the chance that a cloud is mixed.
        matching: `"exact"` (SciPy, on the CPU) or `"approximate"` (on the points' device).
        channels_first: take and return `(B, 3+F, N)`.

    Example:
        >>> points, targets = PointMixup()(torch.rand(2, 16, 3), torch.eye(2))
        >>> targets.argmax(1)
        tensor([0, 1])
    """

    def __init__(
        self,
        *,
        alpha: float = 0.4,
        probability: float = 1.0,
        matching: Matching = "exact",
        channels_first: bool = False,
    ) -> None:
        super().__init__(alpha, probability, channels_first)
        check_choice("matching", matching, get_args(Matching))
        self.matching = matching

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        share = sampler.beta(self.alpha, len(clouds), 1)
        share = torch.minimum(share, 1 - share) * chosen
        matched = align(clouds, others, chosen, self.matching)
        return clouds.lerp(matched, share[..., None].to(clouds.dtype)), share


class PointCutMix(Mix):
    """Replace ⌊λN⌋ points with their matches in another cloud of the batch.

    Called with `(B, N, 3+F)` points and `(B, C)` probabilities, and returns both. A new point takes the row
    of the one it replaces.

    Args:
        mode: replace points at `"random"`, or the nearest neighbours (`"knn"`) of one random point.
        alpha: λ is drawn from Beta(alpha, alpha).
        probability: the chance that a cloud is mixed.
        matching: `"exact"` (SciPy, on the CPU) or `"approximate"` (on the points' device).
        channels_first: take and return `(B, 3+F, N)`.
    """

    def __init__(
        self,
        mode: Literal["random", "knn"] = "random",
        *,
        alpha: float = 1.0,
        probability: float = 0.5,
        matching: Matching = "exact",
        channels_first: bool = False,
    ) -> None:
        super().__init__(alpha, probability, channels_first)
        check_choice("mode", mode, ("random", "knn"))
        check_choice("matching", matching, get_args(Matching))
        self.mode = mode
        self.matching = matching

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        batch, count, _ = clouds.shape
        taken = (sampler.beta(self.alpha, batch, 1) * count).long() * chosen
        if self.mode == "random":
            keys = sampler.uniform(batch, count)
        else:
            keys = distances_from(coordinates(clouds), sampler.integers(0, count, batch, 1))
        replaced = keys.argsort(dim=1, stable=True).argsort(dim=1) < taken
        matched = align(clouds, others, chosen, self.matching)
        return torch.where(replaced[..., None], matched, clouds), taken / count
