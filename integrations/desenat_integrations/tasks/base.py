"""What a task is."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from desenat_aug.inference import Model
from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.data.parts import CategoryParts

NO_ANSWER = -1


class Task(ABC):
    """The shape of the targets, the call of the model and the metric. Logits have their classes on axis 1."""

    name: ClassVar[str]
    protocols: ClassVar[tuple[str, ...]] = ("official", "paper")
    # In tables: the metric, and its values on the clean set and over the corrupted ones.
    metric_name: ClassVar[str] = "accuracy"
    clean_name: ClassVar[str] = "Clean"
    mean_name: ClassVar[str] = "mOA"

    def given(self, category_parts: CategoryParts | None, protocol: str = "official") -> Self:
        """This task on data whose categories have these parts."""
        return self

    @abstractmethod
    def target_shape(self, points: Tensor) -> tuple[int, ...]:
        """The shape of the targets and predictions of `(B, N, 3+F)` points."""

    @abstractmethod
    def targets(self, dataset: PointDataset | DiskDataset) -> Tensor:
        """What the loss and the metric compare the model's output with."""

    @abstractmethod
    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        """Call the model and check its output. `labels` `(B,)` is for a model that is told the category."""

    @abstractmethod
    def metric(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each shape's `(S,)` score from 0 to 1. A set's score is their mean."""

    def predictions(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        """The best class, or `NO_ANSWER` where the logits hold NaN."""
        return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)

    def outcomes(self, logits: Tensor, labels: Tensor | None, parts: Tensor | None) -> Tensor:
        """The one number that a report keeps of each shape's answer, and from which `metric` follows."""
        return self.predictions(logits, labels)
