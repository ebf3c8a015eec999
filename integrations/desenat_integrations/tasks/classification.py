"""One class a shape, scored by accuracy."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from desenat_integrations.tasks.base import NO_ANSWER, Task


class Classification(Task):
    name = "classes"
    benchmarks = ("pointcloud_c", "modelnet40_c")
    calibrated = takes_size = True
    dtype = np.int64
    metric_name, heading, mean_name = "accuracy", "Accuracy", "mOA"
    glossary: ClassVar = {
        "Clean, mOA": "Accuracy in per cent on the clean set, and its mean over all severities and "
        "corruptions. Higher is better.",
        "Class mean": "The mean of each class's accuracy. It is lower than Clean if rare classes fail.",
    }

    def check_classifier(self, feature: str) -> None:
        pass

    def class_names(self, classes: Sequence[str]) -> Sequence[str]:
        return classes

    def check_labels(self, labels: Tensor, outputs: int) -> None:
        if (last := int(labels.max())) >= outputs:
            raise ValueError(f"the model tells {outputs} classes apart, but the labels go up to {last}")

    def probabilities(self, logits: Tensor) -> Tensor:
        """The softmax, with `NO_ANSWER` where the logits hold NaN."""
        # An infinite logit is an answer, but its softmax would be NaN.
        return logits.float().nan_to_num(torch.nan).softmax(1).nan_to_num(NO_ANSWER)

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        return torch.stack([self.predictions(logits).float(), self.probabilities(logits).amax(1)], 1)

    def metric(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions == labels

    def class_answers(self, predictions: Mapping[Any, np.ndarray]) -> Mapping[Any, np.ndarray]:
        return predictions


CLASSIFICATION = Classification()
