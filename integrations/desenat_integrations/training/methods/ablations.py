"""The paper's ablations: each half of the adversarial view alone."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_aug import ShapleyFilter
from desenat_integrations.training.methods.adversarial import (
    FILTER,
    PERTURB,
    SCORES,
    Adversarial,
    make_perturb,
)
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of


class FilterAlone(Adversarial, name="shapley_filter", track="open", parts=True):
    """Drops the points of highest score, and moves none."""

    defaults = FILTER | SCORES

    def forward(self, batch: Batch) -> Tensor:
        points, sources = self.filter(batch.points, batch.scores, return_indices=True)
        return self.cross_entropy(
            self.model(points, *self.job.inputs(batch)), self.job.labels_at(batch, sources)
        )


class RandomFilter(FilterAlone, name="random_filter", track="open", parts=True):
    """Drops random points, and moves none."""

    defaults = defaults_of(ShapleyFilter, "keep", "mode")

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, {**options, "drop": "random"})


class PerturbAlone(Method, name="spatial", track="open", parts=True):
    """Moves the points, and drops none."""

    defaults = PERTURB

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.perturb = make_perturb(options)

    def forward(self, batch: Batch) -> Tensor:
        return self.cross_entropy(
            self.model(self.perturb(batch.points), *self.job.inputs(batch)), batch.labels
        )
