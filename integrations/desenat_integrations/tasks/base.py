"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from desenat_aug.inference import Model
from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.data.parts import CategoryParts

NO_ANSWER = -1


class Task(ABC):
    """The shape of the targets, the call of the model, the metric, and the words for them in a report.

    Logits have their classes on axis 1.
    """

    name: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {"num_points": 1024}
    """The settings of a run that neither the user nor a preset gives."""
    protocols: ClassVar[tuple[str, ...]] = ("official", "paper")
    classifies: ClassVar[bool] = False
    """The answer is one class a shape, as saliency, the defences and a list of mistakes need."""
    # In tables: the metric, its values on the clean set and over the corrupted ones, and the same with
    # every class weighing alike.
    metric_name: ClassVar[str] = "score"
    heading: ClassVar[str] = "Score"
    clean_name: ClassVar[str] = "Clean"
    mean_name: ClassVar[str] = "Corrupted"
    class_mean_names: ClassVar[Mapping[str, str]] = {"clean": "Class mean", "moa": "Corrupted class mean"}
    label_name: ClassVar[str] = "class"
    glossary: ClassVar[Mapping[str, str]] = {}
    """What a page says that these words mean."""

    def given(self, category_parts: CategoryParts | None, protocol: str = "official") -> Self:
        """This task on data whose categories have these parts."""
        return self

    def protocol_title(self, protocol: str) -> str:
        return f"{protocol} protocol"

    def other_form(self, protocol: str) -> str | None:
        """The name of a second form of the metric, which is reported beside the protocol's own."""
        return None

    def notes(self, appending: Sequence[str]) -> list[str]:
        """What a reader must know of the metric, where we generated corruptions that append points."""
        return []

    def inputs(self, labels: Tensor | None) -> Tensor | None:
        """What the model takes after the points."""
        return None

    @abstractmethod
    def target_shape(self, points: Tensor) -> tuple[int, ...]:
        """The shape of the targets and predictions of `(B, N, 3+F)` points."""

    @abstractmethod
    def targets(self, dataset: PointDataset | DiskDataset) -> Tensor:
        """What the loss and the metric compare the model's output with."""

    def scored(self, dataset: PointDataset | DiskDataset) -> Tensor | None:
        """The labels of points that `outcomes` takes, if the task has any, with -1 where none is scored."""
        return None

    @abstractmethod
    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        """Call the model and check its output. `labels` `(B,)` is for a model that is told the category."""

    @abstractmethod
    def metric(self, predictions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each shape's `(S,)` score from 0 to 1. A set's score is their mean."""

    def predictions(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        """The best class, or `NO_ANSWER` where the logits hold NaN."""
        return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)

    @abstractmethod
    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        """What a report keeps of each answer, as `(B, 1)` or `(B, 2)`, with `NO_ANSWER` for NaN logits.

        `metric` follows from the first column. The second is a classifier's probability, or `other_form`.
        """
