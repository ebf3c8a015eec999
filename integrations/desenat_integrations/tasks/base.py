"""What a task is."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from desenat_aug.calling import call_model
from desenat_aug.inference import Model, check_logits
from desenat_integrations._support.names import check_name, import_object
from desenat_integrations.data import DiskDataset, PointDataset
from desenat_integrations.data.parts import CategoryParts
from desenat_integrations.models import MODELS

Shapes = PointDataset | DiskDataset
TASKS: dict[str, "Task"] = {}
NO_ANSWER = -1
Found = TypeVar("Found")


class Task:
    """What a model is asked: its outputs, its loss, its score, and the words for that in a report.

    A subclass sets `name`, `benchmarks` and `outcomes`, and overrides whatever else differs. By default a
    model maps points to one logit a class, and is trained on each shape's label by cross-entropy. A task
    that labels points subclasses `PointTask`. Defining the class makes its name known, and commands also
    take it as `package.module:Name`.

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
    axes: ClassVar[int] = 1
    """How many of the points' axes `(B, N)` the predictions have."""
    refusals: ClassVar[Mapping[str, str]] = {
        "segment": "this model gives one answer for a whole shape: call classify"
    }
    """Why it cannot go with `"stream"`, `"classify"`, `"segment"` or a checkpoint `"without data"`."""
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

    def with_parts(self, category_parts: CategoryParts | None) -> Self:
        """This task where the categories have these parts too."""
        return self

    def renumbered(self, numbers: Tensor) -> Self:
        """This task for a model that has these `numbers` for the data's classes."""
        return self

    def if_per_point(self, read: Callable[[], Found]) -> Found | None:
        """`read()` if the task labels points. Any other task gives None, and so reads no labels."""
        return None

    def sizes(self, classes: int) -> dict[str, int]:
        """`create_model`'s arguments for data of so many classes. `num_classes` is the number of logits."""
        return {"num_classes": classes}

    def outputs(self, classes: int) -> int:
        """The number of logits of a cloud, or of a point."""
        return self.sizes(classes)["num_classes"]

    def check_backbone(self, name: str) -> None:
        check_name("model", name, MODELS)

    def check_classifier(self, feature: str) -> None:
        """Refuse a feature that needs one class a shape, as saliency and the defences do."""
        raise ValueError(f"{feature} is for classifiers, and this task is {self.name}")

    def check(self, feature: str) -> None:
        if feature in self.refusals:
            raise ValueError(self.refusals[feature])

    def check_parts(self, categories: int) -> None:
        """Check the `category_parts` that a run or a benchmark has stored."""
        if self.category_parts is not None:
            raise ValueError(f"a task of {self.name} has no category_parts")

    def check_spare_logits(self, who: object, logits: int, classes: Sequence[str], test_only: bool) -> None:
        """Refuse a checkpoint with logits that the data lacks. `test_only` data has no other split."""

    def check_predict_flags(self, who: object, flags: Collection[str]) -> None:
        """Refuse those of `desenat predict`'s flags that do not suit the task's answers."""
        if "category" in flags or "out" in flags:
            raise ValueError(
                f"--category and --out are for part runs, and {who} gives {self.name}: try --json"
            )
        for flag in flags:
            self.check_classifier(f"--{flag}")

    def category(self, category: str | int | None, classes: Sequence[str]) -> int | None:
        """The label that `inputs` gets for a new scan, from what the user calls it."""
        if category is not None:
            raise ValueError(f"a model for {self.name} takes no category, got {category!r}")
        return None

    def class_names(self, classes: Sequence[str]) -> Sequence[str]:
        """The name of each logit, if logits stand for the data's classes."""
        return ()

    def check_labels(self, labels: Tensor, outputs: int) -> None:
        """Refuse labels that a model with so many logits could not get right."""

    def inputs(self, labels: Tensor | None) -> Tensor | None:
        """What the model takes after the points."""
        return None

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        """Call the model, and check its output, which has its logits on axis 1."""
        return check_logits(call_model(model, points, self.inputs(labels)), len(points))

    def targets(self, dataset: Shapes) -> Tensor:
        """What the loss compares the logits with."""
        return dataset.labels

    def scored(self, dataset: Shapes) -> Tensor | None:
        """The `parts` that `outcomes` takes, if the task has any."""
        return None

    def own(self, dataset: PointDataset) -> PointDataset:
        """The dataset with the task's targets, and no others."""
        return replace(dataset, parts=None, category_parts=None, padding=None)

    def joined(self, dataset: PointDataset) -> PointDataset:
        """The dataset as corruptions get it. `split` takes their result apart."""
        return self.own(dataset)

    def split(self, points: Tensor) -> tuple[Tensor, Tensor | None]:
        return points, None

    def unscore(self, points: Tensor) -> None:
        """Leave these `joined` points out of the score."""

    def truth(self, parts: Tensor | None, who: str) -> Tensor | None:
        """The `(S, N)` labels in the `parts` that `outcomes` takes. A part of no category is refused."""
        return None

    def fingerprint(self, digest: str) -> str:
        """What tells a test from all others, from the `digest` of its clouds and labels."""
        return digest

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

    def answers(
        self, logits: Tensor, classes: Sequence[str], top: int | None
    ) -> Iterator[tuple[str | None, dict[str, float]]]:
        """For each scan, what `desenat predict` prints, or None for NaN logits, and any probabilities."""
        for row in logits:
            yield None if row.isnan().any() else " ".join(f"{value:.6g}" for value in row.tolist()), {}

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        """What a report keeps of each answer, as `(B, 1)` or `(B, 2)`, with `NO_ANSWER` for NaN logits.

        The first column is the shape's score from 0 to 1, unless `metric` makes that of it. The second is a
        classifier's probability, or `other_form`.
        """
        raise NotImplementedError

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
