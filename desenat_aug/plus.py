"""This project's own recipe, as a whole training step."""

from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug.damage import CHANCE, RandomDamage
from desenat_aug.inference import check_logits, check_modes, check_module
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.wrapper import DesenATOutput
from desenat_kernels.checks import check_count, check_points, check_tensor

LOSS_SETTINGS: dict[str, Any] = {
    "alpha": 0.5,
    "temperature": 2.0,
    "detach_clean": True,
    "label_smoothing": 0.2,
}


class DesenATPlus(nn.Module):
    """Distil each cloud into copies that are moved, reordered, thinned and cluttered. It needs no scores.

    It is used as `DesenAT` is, for classifiers. All views keep N points and go through the model as one
    batch, so that BatchNorm learns the statistics that it is tested with.

    Args:
        model: maps points to `(B, C)` logits.
        chance: how often each kind of damage hits a cloud.
        damage: a `RandomDamage` with other kinds, strengths or normals, in place of `chance`.
        copies: damaged copies of each cloud, each of which costs a pass. The loss is the mean over them, and
            the output's `adv_` fields are the first's.
        loss: None gives a `GraphSelfDistillLoss` with this recipe's settings. Their label smoothing holds
            in eval mode too.
        channels_first: take `(B, 3+F, N)`.

    >>> class Net(nn.Linear):
    ...     def forward(self, points):
    ...         return super().forward(points).amax(1)
    >>> out = DesenATPlus(Net(3, 40))(torch.rand(2, 64, 3) - 0.5, torch.tensor([3, 5]))
    >>> out.loss.backward()
    >>> out.adv_points.shape
    torch.Size([2, 64, 3])
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        chance: float = CHANCE,
        damage: RandomDamage | None = None,
        copies: int = 2,
        loss: GraphSelfDistillLoss | None = None,
        channels_first: bool = False,
    ) -> None:
        super().__init__()
        check_module(model)
        if not isinstance(damage, RandomDamage | None):
            raise TypeError(f"damage must be a RandomDamage, got {type(damage).__name__}")
        if damage is not None and chance != CHANCE:
            raise ValueError("chance has no effect beside damage: give it to the RandomDamage")
        check_count("copies", copies)
        if not isinstance(loss, GraphSelfDistillLoss | None):
            raise TypeError(f"loss must be a GraphSelfDistillLoss, got {type(loss).__name__}")
        self.model = model
        self.damage = RandomDamage(chance) if damage is None else damage.train()
        self.copies = int(copies)
        self.loss = GraphSelfDistillLoss(**LOSS_SETTINGS) if loss is None else loss
        self.channels_first = channels_first

    @property
    def chance(self) -> float | dict[str, float]:
        return self.damage.chance

    @chance.setter
    def chance(self, value: float | dict[str, float]) -> None:
        self.damage.chance = value

    def forward(
        self, points: Tensor, labels: Tensor, *, generator: torch.Generator | None = None
    ) -> DesenATOutput:
        clouds = check_points(points, channels_first=self.channels_first)
        check_tensor("labels", labels)
        check_modes(self, self.model)
        if not self.training:
            logits = check_logits(self.model(points), len(points))
            return DesenATOutput(self.loss._one_view(logits, labels), logits)
        copies = (clouds.mT if self.damage.channels_first else clouds).repeat(self.copies, 1, 1)
        damaged = self.damage(copies, generator=generator)
        if self.channels_first != self.damage.channels_first:
            damaged = damaged.mT.contiguous()
        views = torch.cat([points, damaged])
        logits, *adv_logits = check_logits(self.model(views), len(views)).chunk(1 + self.copies)
        loss = torch.stack([self.loss(logits, adv, labels) for adv in adv_logits]).mean(0)
        return DesenATOutput(loss, logits, adv_logits[0], damaged[: len(points)])
