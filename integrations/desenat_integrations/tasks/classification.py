"""One class a shape, scored by accuracy."""

import numpy as np
from torch import Tensor

from desenat_aug.inference import Model, check_logits
from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.tasks.base import Task


class Classification(Task):
    name = "classes"

    def target_shape(self, points: Tensor) -> tuple[int, ...]:
        return (len(points),)

    def targets(self, dataset: PointDataset | DiskDataset) -> Tensor:
        return dataset.labels

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        return check_logits(model(points), len(points))

    def metric(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return predictions == targets


CLASSIFICATION = Classification()
