"""This project's own recipe, as a whole training step."""

from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug.calling import Inputs, call_model, check_inputs, check_select, map_inputs, select_logits
from desenat_aug.damage import CHANCE, RandomDamage
from desenat_aug.inference import at_sources, check_logits, check_modes, check_module, check_per_point
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.wrapper import DesenATOutput
from desenat_kernels.checks import check_count, check_integer, check_points, check_tensor

LOSS_SETTINGS: dict[str, Any] = {
    "alpha": 0.5,
    "temperature": 2.0,
    "detach_clean": True,
    "label_smoothing": 0.2,
}


class DesenATPlus(nn.Module):
    """Distil each cloud into copies that are moved, reordered, thinned and cluttered. It needs no scores.

    It is used as `DesenAT` is. All views keep N points and go through the model as one batch, so that
    BatchNorm learns the statistics that it is tested with. A call's `inputs` are repeated for each view.

    Args:
        model: maps points to `(B, C)` logits, or to `(B, C, N)` for `(B, N)` labels. Each surviving point
            is then paired with its clean self, and added points are ignored.
        chance: how often each kind of damage hits a cloud.
        damage: a `RandomDamage` with other kinds, strengths or normals, in place of `chance`.
        copies: damaged copies of each cloud, each of which costs a pass. The loss is the mean over them, and
            the output's `adv_` fields are the first's.
        loss: None gives a `GraphSelfDistillLoss` with this recipe's settings. Their label smoothing holds
            in eval mode too.
        channels_first: take `(B, 3+F, N)`.
        select: the position, key or attribute name of the logits, for a model that returns more.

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
        select: int | str | None = None,
    ) -> None:
        super().__init__()
        check_module(model)
        check_select(select)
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
        self.select = select

    @property
    def chance(self) -> float | dict[str, float]:
        return self.damage.chance

    @chance.setter
    def chance(self, value: float | dict[str, float]) -> None:
        self.damage.chance = value

    def forward(
        self,
        points: Tensor,
        labels: Tensor,
        *,
        inputs: Inputs = None,
        generator: torch.Generator | None = None,
    ) -> DesenATOutput:
        clouds = check_points(points, channels_first=self.channels_first)
        check_tensor("labels", labels)
        check_inputs(inputs, len(points))
        check_modes(self, self.model)
        if not self.training:
            logits, outputs = self._run(points, labels, inputs)
            return DesenATOutput(self.loss._one_view(logits, labels), logits, outputs=outputs)
        copies = (clouds.mT if self.damage.channels_first else clouds).repeat(self.copies, 1, 1)
        damaged, sources = self.damage(copies, return_indices=True, generator=generator)
        if self.channels_first != self.damage.channels_first:
            damaged = damaged.mT.contiguous()
        views = 1 + self.copies
        inputs = map_inputs(inputs, lambda value: torch.cat([value] * views))
        every, outputs = self._run(torch.cat([points, damaged]), labels, inputs)
        logits, *adv_logits = every.chunk(views)
        pairs = zip(adv_logits, sources.chunk(self.copies), strict=True)
        loss = torch.stack([self._loss(logits, adv, labels, source) for adv, source in pairs]).mean(0)
        return DesenATOutput(loss, logits, adv_logits[0], damaged[: len(points)], outputs)

    def _run(self, points: Tensor, labels: Tensor, inputs: Inputs) -> tuple[Tensor, Any]:
        """The logits, and the model's outputs if they hold more."""
        outputs = call_model(self.model, points, inputs)
        logits = select_logits(outputs, self.select)
        if logits.dim() == 3 and labels.dim() > 1:
            check_per_point("logits", logits, len(points), points.shape[2 if self.channels_first else 1])
        else:
            check_logits(logits, len(points))
        return logits, None if self.select is None else outputs

    def _loss(self, clean: Tensor, adv: Tensor, labels: Tensor, sources: Tensor) -> Tensor:
        if clean.dim() == 2:
            return self.loss(clean, adv, labels)
        # Probabilities have no value that says to ignore a point.
        check_integer("per-point labels", labels)
        added, sources, total = sources < 0, sources.clamp(min=0), sources.shape[1]
        labels = at_sources("labels", labels.long(), sources, total).masked_fill(
            added, self.loss.ignore_index
        )
        return self.loss(at_sources("logits", clean, sources, total), adv, labels)
