"""This project's own recipe."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_aug import DesenATPlus, GraphSelfDistillLoss
from desenat_aug.plus import LOSS_SETTINGS
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of, pick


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
