"""The baseline."""

from torch import Tensor

from desenat_integrations.training.methods.base import Batch, Method


class Standard(Method, name="standard", track="strict", tasks="any"):
    """Cross-entropy on the clouds as they are."""

    def forward(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.model(batch.points, *self.job.inputs(batch)), batch.labels)
