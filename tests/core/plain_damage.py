"""The first release's damage, frozen: the distribution that `RandomDamage` keeps."""

import math

import torch
from torch import Tensor

from desenat_aug.attribution.regions import nearest
from desenat_aug.functional import rotation_matrix
from desenat_aug.perturb import SpatialPerturb
from desenat_kernels import mask_points
from desenat_kernels.clouds import exact_dtype, gather_points, to_unit_ball, warp

_STRETCH = 1.8
_MOVES = (
    SpatialPerturb(shear=0, noise=0, rotate=28),
    SpatialPerturb(noise=0),
    SpatialPerturb(shear=0, noise=(0, 0.055)),
)
_REGIONS, _CLUMPS = 16, 6
# The largest share of a cloud's points that each kind takes, on average over its draws.
_IN_HOLES, _THINNED, _IN_CLUMPS, _SCATTERED = 0.55, 0.8, 0.35, 0.06


class Dice:
    """The draws for one batch of clouds."""

    def __init__(self, clouds: Tensor, chance: float, generator: torch.Generator | None) -> None:
        self.batch, self.device, self.chance, self.generator = len(clouds), clouds.device, chance, generator

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(self.batch, *shape, device=self.device).uniform_(
            low, high, generator=self.generator
        )

    def index(self, count: int | Tensor, *shape: int) -> Tensor:
        return (self.uniform(0, 1, *shape).double() * count).long()

    def hits(self) -> Tensor:
        """`(B, 1)`: the clouds that the next kind of damage hits."""
        return self.uniform(0, 1, 1) < self.chance

    def share(self, most: float) -> Tensor:
        """`(B, 1)`: up to `most` for a cloud that is hit, and otherwise 0."""
        return self.hits() * self.uniform(0, most, 1)


def damage(clouds: Tensor, chance: float, generator: torch.Generator | None = None) -> Tensor:
    """`(B, N, 3+F)` clouds to as many points. Each kind of damage hits each cloud with the given chance."""
    dice = Dice(clouds, chance, generator)
    whole = reorder(move(clouds.to(exact_dtype(clouds)), dice), dice)
    return add_clutter(remove(whole, dice), whole, dice).to(clouds.dtype)


def move(clouds: Tensor, dice: Dice) -> Tensor:
    """Stretch, turn, shear and jitter."""
    xyz = clouds[..., :3] * dice.uniform(-math.log(_STRETCH), math.log(_STRETCH), 1, 3).exp()
    clouds = torch.cat([to_unit_ball(xyz), clouds[..., 3:]], dim=2).where(dice.hits()[..., None], clouds)
    for perturb in _MOVES:
        clouds = perturb(clouds, generator=dice.generator).where(dice.hits()[..., None], clouds)
    return clouds


def reorder(clouds: Tensor, dice: Dice) -> Tensor:
    """Shuffle the points, or list them by range from a random place. Ball query depends on their order."""
    ranges = (clouds[..., :3] - dice.uniform(-0.5, 0.5, 1, 3)).norm(dim=2) * dice.uniform(-1, 0.5, 1)
    keys = ranges.where(dice.hits(), dice.uniform(0, 1, clouds.shape[1]))
    return gather_points(clouds, keys.argsort(dim=1))


def remove(clouds: Tensor, dice: Dice) -> Tensor:
    """Drop random regions and random points. Repeats of the survivors fill the row."""
    total = clouds.shape[1]
    regions = nearest(clouds, gather_points(clouds, dice.index(total, _REGIONS)))
    in_hole = dice.uniform(0, 1, _REGIONS).gather(1, regions) < dice.share(_IN_HOLES)
    gone = in_hole | (dice.uniform(0, 1, total) < dice.share(_THINNED))
    return mask_points(clouds, gone.float(), total, counts=(~gone).sum(1).clamp(min=total // 16))[0]


def add_clutter(clouds: Tensor, sources: Tensor, dice: Dice) -> Tensor:
    """Overwrite the end of each row with points from all of `sources`: in small clumps, and scattered."""
    batch, total, _ = clouds.shape
    borrowed = sources[dice.index(batch, total), dice.index(total, total)]
    borrowed = warp(borrowed, rotation_matrix(dice.uniform(0, math.tau, 3)), None)
    clump = dice.index(1 + dice.index(_CLUMPS, 1), total)
    places = gather_points(sources[..., :3], dice.index(total, _CLUMPS).gather(1, clump))
    sizes = dice.uniform(0.125, 0.375, _CLUMPS).gather(1, clump)[..., None]
    from_end = torch.arange(total, 0, -1, device=clouds.device) / total
    scattered = dice.share(_SCATTERED)
    xyz = (1.2 * borrowed[..., :3]).where(
        (from_end <= scattered)[..., None], places + sizes * borrowed[..., :3]
    )
    replaced = from_end <= scattered + dice.share(_IN_CLUMPS)
    return torch.cat([xyz, borrowed[..., 3:]], dim=2).where(replaced[..., None], clouds)
