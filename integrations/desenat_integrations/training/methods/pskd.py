"""DesenAT with progressive self-knowledge distillation (Kim et al., ICCV 2021)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, distributed, nn

from desenat_integrations.training.methods.adversarial import FILTER, PERTURB, SCORES, Adversarial
from desenat_integrations.training.methods.base import Batch, Job


class Progressive(Adversarial, name="desenat_pskd", track="open"):
    """Moves each shape's target from its label toward what the model predicted for it an epoch ago."""

    defaults = FILTER | PERTURB | SCORES | {"final_alpha": 0.8}

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.final_alpha = options["final_alpha"]
        if not 0 <= self.final_alpha <= 1:
            raise ValueError(f"final_alpha must be from 0 to 1, got {self.final_alpha}")
        # A row of zeros is a shape with no prediction yet.
        with job.device:
            self.state = {
                "epoch": torch.tensor(1.0),
                "previous": torch.zeros(job.shapes, job.classes),
                "current": torch.zeros(job.shapes, job.classes),
            }

    def target(self, batch: Batch) -> Tensor:
        label, previous = self.one_hot(batch.labels), self.state["previous"][batch.rows]
        alpha = self.final_alpha * self.state["epoch"] / self.job.epochs
        return torch.where(previous.any(1, keepdim=True), label.lerp(previous, alpha), label)

    def forward(self, batch: Batch) -> Tensor:
        logits = self.model(self.view(batch.points, batch.scores)).float()
        self.state["current"].index_copy_(0, batch.rows, logits.detach().softmax(1))
        return self.cross_entropy(logits, self.target(batch))

    def after_epoch(self) -> None:
        previous, current = self.state["previous"], self.state["current"]
        if distributed.is_available() and distributed.is_initialized():
            # Each shape went to at most one process, and may go to another next time.
            distributed.all_reduce(current)
        previous.copy_(torch.where(current.any(1, keepdim=True), current, previous))
        current.zero_()
        self.state["epoch"] += 1
