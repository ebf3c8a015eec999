"""What a task is."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from desenat_aug.calling import call_model
from desenat_aug.inference import Model, check_logits
from desenat_integrations._support.imports import import_object
from desenat_integrations._support.names import check_name
from desenat_integrations.data.parts import UNLABELLED, CategoryParts
from desenat_integrations.models import MODELS

if TYPE_CHECKING:
    from desenat_integrations.data import DiskDataset, PointDataset

TASKS: dict[str, "Task"] = {}
NO_ANSWER = -1


class Task:
    """What a model is asked: its outputs, its loss, its score, and the words for that in a report.

    A subclass sets `name`, `benchmarks` and `outcomes`, and overrides whatever else differs. By default a
    model maps points to one logit a class, and is trained on each shape's label by cross-entropy. Defining
    the class makes its name known, and commands also take it as `package.module:Name`.

    Args:
        category_parts: the parts that each category has, in a task that labels points.
        protocol: the one that is scored.
    """

    name: ClassVar[str]
    benchmarks: ClassVar[tuple[str, ...]]
    """The names of the benchmarks that score it, the default first."""
    defaults: ClassVar[dict[str, Any]] = {"num_points": 1024}
    """The settings of a run that neither the user nor a preset gives."""
    protocols: ClassVar[tuple[str, ...]] = ("official", "paper")
    per_point: ClassVar[bool] = False
    """Whether the targets label points. Datasets and benchmarks then carry a part for each point."""
    calibrated: ClassVar[bool] = False
    """Whether training ends by fitting a temperature to the logits."""
    takes_size: ClassVar[bool] = False
    """Whether the built-in backbones can be given each scan's radius."""
    dtype: ClassVar[type] = np.float32
    """Of a report's `predictions`."""
    # In tables: the metric, its values on the clean set and over the corrupted ones, and the same with
    # every class weighing alike.
    metric_name: ClassVar[str] = "score"
    heading: ClassVar[str] = "Score"
    clean_name: ClassVar[str] = "Clean"
    mean_name: ClassVar[str] = "Corrupted"
    class_mean_names: ClassVar[Mapping[str, str]] = {"clean": "Class mean", "moa": "Corrupted class mean"}
    label_name: ClassVar[str] = "class"
    prints_by_class: ClassVar[bool] = False
    """Whether the tables give each class's score, as the page always does."""
    glossary: ClassVar[Mapping[str, str]] = {}
    """What a page says that these words mean."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if cls.name in TASKS and TASKS[cls.name].__module__ != cls.__module__:
                raise ValueError(f"{cls.__name__} cannot use the name {cls.name!r}: another task has it")
            TASKS[cls.name] = cls()

    def __init__(self, category_parts: CategoryParts | None = None, protocol: str = "official") -> None:
        self.category_parts, self.protocol = category_parts, protocol

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def given(self, category_parts: CategoryParts | None, protocol: str = "official") -> Self:
        """This task on data whose categories have these parts."""
        return type(self)(category_parts, protocol)

    def sizes(self, classes: int) -> dict[str, int]:
        """`create_model`'s arguments for data of so many classes. `num_classes` is the number of logits."""
        return {"num_classes": classes}

    def check_backbone(self, name: str) -> None:
        check_name("model", name, MODELS)

    def check_classifier(self, feature: str) -> None:
        """Refuse a feature that needs one class a shape, as saliency and the defences do."""
        raise ValueError(f"{feature} is for classifiers, and this task is {self.name}")

    def check_labels(self, labels: Tensor, outputs: int) -> None:
        """Refuse labels that a model with so many logits could not get right."""

    def inputs(self, labels: Tensor | None) -> Tensor | None:
        """What the model takes after the points."""
        return None

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        """Call the model, and check its output, which has its logits on axis 1."""
        logits = call_model(model, points, self.inputs(labels))
        if not self.per_point:
            return check_logits(logits, len(points))
        if not isinstance(logits, Tensor) or logits.dim() != 3 or logits.shape[::2] != points.shape[:2]:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            batch, total, _ = points.shape
            raise ValueError(f"a part model must return (B, P, N) = ({batch}, P, {total}) logits, got {got}")
        return logits

    def targets(self, dataset: "PointDataset | DiskDataset") -> Tensor:
        """What the loss compares the logits with: `(S,)`, or `(S, N)` with -1 where a point has none."""
        if not self.per_point:
            return dataset.labels
        if (parts := getattr(dataset, "parts", None)) is None:
            raise ValueError(
                "the data has no parts: give ShapeNetPart, or name the column of your files that labels "
                "each point with part_column= (--part-column)"
            )
        return parts

    def scored(self, dataset: "PointDataset | DiskDataset") -> Tensor | None:
        """The `parts` that `outcomes` takes, if the task has any, with -1 where a point is not scored."""
        if not self.per_point:
            return None
        parts, padding = self.targets(dataset), getattr(dataset, "padding", None)
        return parts if padding is None else parts.masked_fill(padding, UNLABELLED)

    def loss(self, logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
        if logits.dim() == 2 or targets.is_floating_point():
            return F.cross_entropy(logits, targets, label_smoothing=label_smoothing)
        # As rows, which is quicker, and 0 rather than NaN for a batch without a labelled point.
        rows = logits.mT.flatten(0, 1)
        total = F.cross_entropy(rows, targets.flatten(), label_smoothing=label_smoothing, reduction="sum")
        return total / (targets >= 0).sum().clamp(min=1)

    def predictions(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        """The best logit's place, or `NO_ANSWER` where the logits hold NaN."""
        return logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        """What a report keeps of each answer, as `(B, 1)` or `(B, 2)`, with `NO_ANSWER` for NaN logits.

        The first column is the shape's score from 0 to 1, unless `metric` makes that of it. The second is a
        classifier's probability, or `other_form`. Take `parts` through `pair_answers`.
        """
        raise NotImplementedError

    def pair_answers(self, logits: Tensor, labels: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """The `(B, M)` answered and true parts of the points that are scored.

        `(B, M, 2)` parts are a whole scan's, each with the input point whose answer it takes.
        """
        answers = self.predictions(logits, labels)
        if parts.dim() == 2:
            return answers, parts
        return answers.gather(1, parts[..., 1].clamp(min=0)), parts[..., 0]

    def metric(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each shape's `(S,)` score, from the first column of its `outcomes`. A set's score is their mean."""
        return predictions.astype(np.float64).clip(min=0)

    def class_answers(self, predictions: Mapping[Any, np.ndarray]) -> Mapping[Any, np.ndarray]:
        """Those of each set's predictions that are classes, from which mistakes and confusions follow."""
        return {}

    @property
    def protocol_title(self) -> str:
        return f"{self.protocol} protocol"

    @property
    def other_form(self) -> str | None:
        """The name of a second form of the metric, which is reported beside the protocol's own."""
        return None

    def notes(self, appending: Sequence[str]) -> list[str]:
        """What a reader must know of the metric, where we generated corruptions that append points."""
        return []


def find_task(name: str) -> Task:
    """A task by its name, or by `"package.module:Name"` of its class."""
    if not (isinstance(name, str) and ":" in name):
        check_name("task", name, TASKS)
        return TASKS[name]
    kind = import_object("task", name)
    if not (isinstance(kind, type) and issubclass(kind, Task) and "name" in vars(kind)):
        raise ValueError(f"{name} must be a subclass of Task that has a name, got {kind!r}")
    return TASKS[kind.name]
