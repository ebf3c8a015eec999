"""Mixes of two clouds: PointMixup, PointCutMix, RSMix, and our own RegionMix."""

from typing import Literal, get_args

import torch
from torch import Tensor

from desenat_aug.attribution.regions import nearest
from desenat_aug.sampling import Sampler
from desenat_integrations._support.clouds import coordinates, distances_from, with_coordinates
from desenat_integrations._support.wrapper import ShowsSettings
from desenat_integrations.augmentations._matching import Matching, align
from desenat_kernels import farthest_point_sample
from desenat_kernels.checks import (
    check_choice,
    check_floating,
    check_number,
    check_points,
    check_same_device,
    check_tensor,
)
from desenat_kernels.clouds import gather_points

_REGIONS, _CANDIDATES = 16, 256
_MOST_TAKEN = 0.5


class Mix(ShowsSettings):
    """What every mix does: check, pair, and mix the labels by the share taken."""

    def __init__(self, alpha: float, probability: float, channels_first: bool) -> None:
        super().__init__()
        check_number("alpha", alpha, 0, above=True)
        check_number("probability", probability, 0, 1)
        self.alpha = alpha
        self.probability = probability
        self.channels_first = channels_first

    def forward(
        self, points: Tensor, targets: Tensor, *, generator: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """Mix `(B, N, 3+F)` points and `(B, C)` class probabilities. Both keep their shape and dtype."""
        clouds = check_points(points, channels_first=self.channels_first)
        _check_targets(targets, clouds)
        if not self.training:
            return points, targets
        sampler = Sampler(clouds, generator)
        # A random cycle through the batch: every cloud is a partner once, and never its own unless alone.
        order = sampler.uniform(len(clouds)).argsort()
        partners = order.scatter(0, order, order.roll(1))
        chosen = sampler.uniform(len(clouds), 1) < self.probability
        mixed, share = self._mix(clouds, clouds[partners], chosen, sampler)
        targets = targets.lerp(targets[partners], share.to(targets.dtype))
        return mixed.transpose(1, 2).contiguous() if self.channels_first else mixed, targets

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """The mixed clouds and the others' `(B, 1)` share of each, which is 0 where `chosen` is false."""
        raise NotImplementedError


def _check_targets(targets: Tensor, clouds: Tensor) -> None:
    check_tensor("targets", targets)
    if targets.dim() != 2 or len(targets) != len(clouds) or not targets.is_floating_point():
        raise ValueError(
            f"targets must be (B, C) floating-point probabilities with B = {len(clouds)}, got "
            f"{tuple(targets.shape)} of {targets.dtype}; for class indices, pass F.one_hot(labels, C).float()"
        )
    check_same_device("targets", targets, "points", clouds)


class PointMixup(Mix):
    """Move every point a share λ of the way to its match in another cloud (Chen et al., 2020).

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
    """Replace ⌊λN⌋ points with their matches in another cloud of the batch (Zhang et al., 2022).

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


class RSMix(Mix):
    """Cut a ball out of each cloud, and move a ball of another cloud into the hole (Lee et al., 2021).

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
        hole_centre, hole_order, hole_size = _draw_ball(clouds, radius, sampler)
        centre, order, size = _draw_ball(others, radius, sampler)
        taken, place = hole_size * chosen, hole_order.argsort(dim=1)
        moved = with_coordinates(others, coordinates(others) + (hole_centre - centre))
        filling = gather_points(moved, order.gather(1, place % size.clamp(min=1)))
        replaced = place < taken
        mixed = filling.where(replaced[..., None], clouds)
        if self.append:
            mixed = gather_points(mixed, replaced.byte().argsort(dim=1, stable=True))
        return mixed, taken / clouds.shape[1]


def _draw_ball(clouds: Tensor, radius: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor, Tensor]:
    """Its centre, an order that starts with the points inside, and how many of those it takes."""
    batch, count, _ = clouds.shape
    xyz, centre = coordinates(clouds), sampler.integers(0, count, batch, 1)
    inside = distances_from(xyz, centre) <= radius
    order = (sampler.uniform(batch, count) - 2 * inside).argsort(dim=1)
    return gather_points(xyz, centre), order, inside.sum(1, keepdim=True).clamp(max=count // 2)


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
