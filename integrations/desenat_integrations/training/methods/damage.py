"""One pass, on damaged clouds alone."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_aug import RandomDamage
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of


class Damage(Method, name="damage", track="open", parts=True):
    """Cross-entropy on what `RandomDamage` makes of the clouds."""

    defaults = defaults_of(RandomDamage, "chance", "kinds")

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.damage = RandomDamage(**options)

    def forward(self, batch: Batch) -> Tensor:
        points, sources = self.damage(batch.points, return_indices=True)
        return self.cross_entropy(
            self.model(points, *self.job.inputs(batch)), self.job.labels_at(batch, sources)
        )
