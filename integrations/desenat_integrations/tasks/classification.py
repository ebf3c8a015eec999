"""One class a shape, scored by accuracy."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from desenat_aug.inference import Model, check_logits
from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.tasks.base import NO_ANSWER, Task


class Classification(Task):
    name = "classes"
    classifies = True
    metric_name, heading, mean_name = "accuracy", "Accuracy", "mOA"
    glossary: ClassVar = {
        "Clean, mOA": "Accuracy in per cent on the clean set, and its mean over all severities and "
        "corruptions. Higher is better.",
        "Class mean": "The mean of each class's accuracy. It is lower than Clean if rare classes fail.",
    }

    def target_shape(self, points: Tensor) -> tuple[int, ...]:
        return (len(points),)

    def targets(self, dataset: PointDataset | DiskDataset) -> Tensor:
        return dataset.labels

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        return check_logits(model(points), len(points))

    def probabilities(self, logits: Tensor) -> Tensor:
        """The softmax, with `NO_ANSWER` where the logits hold NaN."""
        # An infinite logit is an answer, but its softmax would be NaN.
        return logits.float().nan_to_num(torch.nan).softmax(1).nan_to_num(NO_ANSWER)

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        return torch.stack([self.predictions(logits).float(), self.probabilities(logits).amax(1)], 1)

    def metric(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return predictions == targets


CLASSIFICATION = Classification()
