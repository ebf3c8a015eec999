"""DesenAT, with and without self-distillation."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_aug import DesenAT
from desenat_integrations.training.methods.adversarial import (
    FILTER,
    LOSS,
    PERTURB,
    SCORES,
    Adversarial,
    make_loss,
)
from desenat_integrations.training.methods.base import Batch, Job


class SelfDistilled(Adversarial, name="desenat_sd", track="open", parts=True):
    """Both views, joined by the graph self-distillation loss."""

    defaults = FILTER | PERTURB | LOSS | SCORES
    cost = 2.0

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.step = DesenAT(
            model,
            filter=self.filter,
            perturb=self.perturb,
            loss=make_loss(options, job),
            **self.arguments(options),
        )

    def arguments(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """What else `DesenAT` is built with."""
        return {}

    def forward(self, batch: Batch) -> Tensor:
        return self.step(batch.points, batch.labels, batch.scores, inputs=self.job.inputs(batch) or None).loss


class SingleView(SelfDistilled, name="desenat", track="open", parts=True):
    """Cross-entropy on the adversarial view alone."""

    defaults = FILTER | PERTURB | SCORES
    cost = 1

    def arguments(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"distill": False}


class Online(SelfDistilled, name="desenat_online", track="open", parts=True):
    """`desenat_sd` in one stage: the model that is being trained scores each batch itself."""

    defaults = FILTER | PERTURB | LOSS
    cost = 2.5

    def arguments(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"scorer": "online"}
