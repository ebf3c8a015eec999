"""What every mix of two clouds does: check, pair, and mix the labels by the share taken."""

import torch
from torch import Tensor

from desenat_aug.sampling import Sampler
from desenat_integrations._support.wrapper import ShowsSettings
from desenat_kernels.checks import check_number, check_points, check_same_device, check_tensor


class Mix(ShowsSettings):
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
