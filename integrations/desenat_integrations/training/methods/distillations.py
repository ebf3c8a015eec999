"""DesenAT with other self-distillations: DLB (Shen et al., CVPR 2022) and PS-KD (Kim et al., ICCV 2021)."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn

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
