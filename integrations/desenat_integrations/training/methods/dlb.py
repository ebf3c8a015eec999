"""DesenAT with self-distillation from the last mini-batch (Shen et al., CVPR 2022)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.training.methods.adversarial import FILTER, PERTURB, SCORES, Adversarial
from desenat_integrations.training.methods.base import Batch, Job


class LastBatch(Adversarial, name="desenat_dlb", track="open"):
    """Runs the last step's clouds beside the new ones, in a new view, and holds them to their last logits."""

    defaults = FILTER | PERTURB | SCORES | {"temperature": 3.0, "weight": 1.0}
    cost = 2

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.temperature, self.weight = options["temperature"], options["weight"]
        if not (0 < self.temperature < math.inf and 0 <= self.weight < math.inf):
            raise ValueError(
                f"temperature must be above 0 and weight at least 0, got {self.temperature} and {self.weight}"
            )
        clouds, points, _ = job.batch_shape
        with job.device:
            self.state = {
                "started": torch.tensor(False),
                "points": torch.zeros(job.batch_shape),
                "labels": torch.zeros(clouds, dtype=torch.int64),
                "scores": torch.zeros(clouds, points),
                "logits": torch.zeros(clouds, job.classes),
            }

    def forward(self, batch: Batch) -> Tensor:
        points, labels = self._join("points", batch.points), self._join("labels", batch.labels)
        scores = None if batch.scores is None else self._join("scores", batch.scores)
        logits = self.model(self.view(points, scores)).float()
        again, new = logits.chunk(2)
        divergence = F.kl_div(
            F.log_softmax(again / self.temperature, dim=1),
            F.log_softmax(self.state["logits"] / self.temperature, dim=1),
            reduction="batchmean",
            log_target=True,
        )
        weight = self.state["started"] * (self.weight * self.temperature**2)
        self.state["logits"].copy_(new.detach())
        return self.cross_entropy(logits, labels) + weight * divergence

    def _join(self, name: str, new: Tensor) -> Tensor:
        """The last batch, then the new one. The first step has no last, and takes the new one twice."""
        return torch.cat([torch.where(self.state["started"], self.state[name], new), new])

    def after_step(self, batch: Batch) -> None:
        self.state["started"].fill_(True)
        self.state["points"].copy_(batch.points)
        self.state["labels"].copy_(batch.labels)
        if batch.scores is not None:
            self.state["scores"].copy_(batch.scores)
