"""One class a shape, scored by accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from desenat_integrations.data.classes import are_named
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

    def check_spare_logits(self, who: object, logits: int, classes: Sequence[str], test_only: bool) -> None:
        if are_named(classes) and logits > len(classes):
            raise ValueError(
                f"{who} tells {logits} classes apart, and the data has {len(classes)}: list the model's "
                "with --class-names, so that they are matched by name"
            )

    def probabilities(self, logits: Tensor) -> Tensor:
        """The softmax, with `NO_ANSWER` where the logits hold NaN."""
        # An infinite logit is an answer, but its softmax would be NaN.
        return logits.float().nan_to_num(torch.nan).softmax(1).nan_to_num(NO_ANSWER)

    def answers(
        self, logits: Tensor, classes: Sequence[str], top: int | None
    ) -> Iterator[tuple[str | None, dict[str, float]]]:
        ranked, order = self.probabilities(logits).sort(descending=True, stable=True)
        for shares, numbers in zip(ranked[:, :top].tolist(), order[:, :top].tolist(), strict=True):
            names = [] if shares[0] == NO_ANSWER else [classes[number] for number in numbers]
            yield next(iter(names), None), dict(zip(names, shares, strict=False))

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        return torch.stack([self.predictions(logits).float(), self.probabilities(logits).amax(1)], 1)

    def metric(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions == labels

    def class_answers(self, predictions: Mapping[Any, np.ndarray]) -> Mapping[Any, np.ndarray]:
        return predictions


CLASSIFICATION = Classification()
