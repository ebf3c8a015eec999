"""Training on `RandomDamage`: in one pass, or beside the clean view."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug import DesenATPlus, GraphSelfDistillLoss, RandomDamage
from desenat_aug.wrapper import LOSS_SETTINGS
from desenat_integrations.augmentations import RegionMix
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of, pick


class Damage(Method, name="damage", track="open", tasks="any"):
    """Cross-entropy on what `RandomDamage` makes of the clouds."""

    defaults = defaults_of(RandomDamage, "chance", "kinds")

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.damage = RandomDamage(**options)

    def forward(self, batch: Batch) -> Tensor:
        points, sources = self.damage(batch.points, return_indices=True)
        logits = self.model(points, *self.job.inputs(batch))
        return self.loss(logits, self.job.labels_at(batch, sources), batch)

    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        return self.cross_entropy(logits, labels)


class DamageMix(Method, name="damage_mix", track="open"):
    """`RandomDamage`, then `RegionMix` of a share `probability` of the clouds."""

    defaults = Damage.defaults | {"probability": 0.4}

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.damage = RandomDamage(**pick(options, Damage.defaults))
        self.mix = RegionMix(probability=options["probability"])

    def forward(self, batch: Batch) -> Tensor:
        points, targets = self.mix(self.damage(batch.points), self.one_hot(batch.labels))
        return self.cross_entropy(self.model(points), targets)


class DamageIoU(Damage, name="damage_iou", track="open", tasks=("parts",)):
    """Adds one minus each shape's soft mIoU. Cross-entropy neglects small parts, and mIoU does not."""

    own: Tensor

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        own = [[part in parts for part in range(job.classes)] for parts in job.category_parts or ()]
        self.register_buffer("own", torch.tensor(own, device=job.device), persistent=False)

    def loss(self, logits: Tensor, labels: Tensor, batch: Batch) -> Tensor:
        truth = labels[..., None] == torch.arange(self.job.classes, device=labels.device)
        answer = logits.mT.float().softmax(2) * (labels >= 0)[..., None]
        shared = (answer * truth).sum(1)
        # With one point added to both, a part that neither has counts as 1, as in the metric.
        iou = (shared + 1) / (answer.sum(1) + truth.sum(1) - shared + 1)
        own = self.own[self.job.inputs(batch)[0]]
        missing = ((1 - iou) * own).sum(1) / own.sum(1).clamp(min=1)
        return self.cross_entropy(logits, labels) + missing.mean()


class Plus(Method, name="desenat_plus", track="open", parts=True):
    """The views of `DesenATPlus`. It smooths labels by its own option or the run's setting, the larger."""

    defaults = defaults_of(DesenATPlus, "chance", "copies") | LOSS_SETTINGS
    cost = 3.2

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        loss = GraphSelfDistillLoss(**pick(options, LOSS_SETTINGS))
        loss.label_smoothing = max(loss.label_smoothing, job.label_smoothing)
        self.step = DesenATPlus(model, chance=options["chance"], copies=options["copies"], loss=loss)

    def forward(self, batch: Batch) -> Tensor:
        return self.step(batch.points, batch.labels, inputs=self.job.inputs(batch) or None).loss
