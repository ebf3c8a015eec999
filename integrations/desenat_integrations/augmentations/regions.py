"""Our own mix, which needs no matching of points."""

import torch
from torch import Tensor

from desenat_aug.attribution.regions import nearest
from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, with_coordinates
from desenat_integrations.augmentations._mix import Mix
from desenat_kernels import farthest_point_sample
from desenat_kernels.checks import check_floating, check_points, check_same_device
from desenat_kernels.clouds import gather_points

_REGIONS, _CANDIDATES = 16, 256
_MOST_TAKEN = 0.5


class RegionMix(Mix):
    """Replace up to half of a cloud's points with another cloud's: whole regions, or scattered points.

    Called with `(B, N, 3+F)` points and `(B, C)` probabilities, and returns both. Half the mixed clouds give
    up some of 16 random regions, and the partner's regions are moved so that the first lands in a hole. The
    others give up random points, for random points of the partner where they lie. Points come back reordered.

    With `(B, N)` `scores`, such as Shapley values, a cloud gives up its lowest points for its partner's
    highest in place of random regions.

    Args:
        alpha: the share that is replaced is half a draw from Beta(alpha, alpha).
        probability: the chance that a cloud is mixed.
        channels_first: take and return `(B, 3+F, N)`.

    Example:
        >>> mixed, targets = RegionMix()(torch.rand(4, 64, 3), torch.eye(4))
        >>> bool((targets.diagonal() >= 0.5).all())
        True
    """

    def __init__(self, *, alpha: float = 1.0, probability: float = 0.7, channels_first: bool = False) -> None:
        super().__init__(alpha, probability, channels_first)

    def forward(
        self,
        points: Tensor,
        targets: Tensor,
        scores: Tensor | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        clouds = check_points(points, channels_first=self.channels_first)
        if scores is not None:
            check_floating("scores", scores)
            check_same_device("scores", scores, "points", clouds)
            if scores.shape != clouds.shape[:2]:
                raise ValueError(f"scores must be {tuple(clouds.shape[:2])}, got {tuple(scores.shape)}")
        if self.training:
            sampler = Sampler(clouds, generator)
            ranked = gather_points(clouds, _lowest_first(clouds, scores, sampler))
            points = ranked.mT if self.channels_first else ranked
        return super().forward(points, targets, generator=generator)

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """Both come with their lowest points first."""
        batch, count, _ = clouds.shape
        taken = (_MOST_TAKEN * count * sampler.beta(self.alpha, batch, 1)).long() * chosen
        places = torch.arange(count, device=clouds.device)
        scattered = sampler.uniform(batch, 1) < 0.5
        rows = sampler.uniform(batch, count).argsort(dim=1).where(scattered, places)
        clouds, others = gather_points(clouds, rows), gather_points(others, count - 1 - rows)
        move = (coordinates(clouds[:, :1]) - coordinates(others[:, :1])) * ~scattered[..., None]
        moved = with_coordinates(others, coordinates(others) + move)
        return moved.where((places < taken)[..., None], clouds), taken / count


def _lowest_first(clouds: Tensor, scores: Tensor | None, sampler: Sampler) -> Tensor:
    """Each cloud's points in the order of their scores, or of random regions. Ties come in random order."""
    batch, count, _ = clouds.shape
    shuffled = sampler.uniform(batch, count).argsort(dim=1)
    if scores is None:
        xyz = coordinates(clouds).detach()
        some = gather_points(xyz, shuffled[:, :_CANDIDATES])
        centres = gather_points(some, farthest_point_sample(some, min(count, _REGIONS)))
        scores = sampler.uniform(batch, _REGIONS).gather(1, nearest(xyz, centres))
    return shuffled.gather(1, scores.gather(1, shuffled).argsort(dim=1, stable=True))
