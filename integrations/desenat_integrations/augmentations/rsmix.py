"""Rigid subset mix (Lee et al., CVPR 2021)."""

from typing import NamedTuple

from torch import Tensor

from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, distances_from, with_coordinates
from desenat_integrations.augmentations._mix import Mix
from desenat_kernels.clouds import gather_points


class _Ball(NamedTuple):
    centre: Tensor  # (B, 1, 3)
    order: Tensor  # (B, N): the points inside in random order, then the rest
    size: Tensor  # (B, 1): how many of `order` belong to the ball


class RSMix(Mix):
    """Cut a ball out of each cloud, and move a ball of another cloud into the hole, unchanged in shape.

    Called with `(B, N, 3+F)` points and `(B, C)` probabilities, and returns both. A ball lies around a random
    point, and gives a random N/2 of its points if it holds more. The new ball is thinned or repeated to the
    size of the hole, and takes its rows.

    Args:
        alpha: the radius of both balls is drawn from Beta(alpha, alpha).
        probability: the chance that a cloud is mixed.
        append: list the new ball last, as the authors' code does.
        channels_first: take and return `(B, 3+F, N)`.
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        probability: float = 0.5,
        append: bool = False,
        channels_first: bool = False,
    ) -> None:
        super().__init__(alpha, probability, channels_first)
        self.append = append

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        radius = sampler.beta(self.alpha, len(clouds), 1)
        hole, patch = _draw_ball(clouds, radius, sampler), _draw_ball(others, radius, sampler)
        taken = hole.size * chosen
        place = hole.order.argsort(dim=1)
        moved = with_coordinates(others, coordinates(others) + (hole.centre - patch.centre))
        filling = gather_points(moved, patch.order.gather(1, place % patch.size.clamp(min=1)))
        replaced = place < taken
        mixed = filling.where(replaced[..., None], clouds)
        if self.append:
            mixed = gather_points(mixed, replaced.byte().argsort(dim=1, stable=True))
        return mixed, taken / clouds.shape[1]


def _draw_ball(clouds: Tensor, radius: Tensor, sampler: Sampler) -> _Ball:
    batch, count, _ = clouds.shape
    xyz, centre = coordinates(clouds), sampler.integers(0, count, batch, 1)
    inside = distances_from(xyz, centre) <= radius
    order = (sampler.uniform(batch, count) - 2 * inside).argsort(dim=1)
    return _Ball(gather_points(xyz, centre), order, inside.sum(1, keepdim=True).clamp(max=count // 2))
