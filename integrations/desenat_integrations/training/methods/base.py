"""What a training method is."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from desenat_aug import RandomDamage
from desenat_aug.inference import at_sources
from desenat_integrations.tasks import CLASSIFICATION, Task
from desenat_kernels.checks import check_choice

METHODS: dict[str, type["Method"]] = {}
# The names of the tasks that each method trains. Not a class attribute, whose name a subclass may need.
_TASKS: dict[type["Method"], Collection[str] | Literal["any"]] = {}
# The label that torch's losses and ours leave out.
IGNORED = -100


class Batch(NamedTuple):
    """One step's input, all on the training device. Each cloud's points are shuffled, with what they have."""

    points: Tensor  # (B, N, 3+F)
    labels: Tensor  # (B,); for parts (B, N), with IGNORED where a point has none
    scores: Tensor | None  # (B, N), if the method has the option `scores`
    rows: Tensor  # (B,): each cloud's row in the training set
    progress: Tensor  # (): the share of all steps already made, from 0 to just under 1


@dataclass(frozen=True)
class Job:
    """What a method may need to know before its first batch."""

    classes: int
    shapes: int
    batch_shape: tuple[int, int, int]  # of `Batch.points`, in this process
    epochs: int
    steps: int  # over all epochs
    label_smoothing: float
    device: torch.device
    augment: str = "none"
    categories: Tensor | None = None  # (shapes,) on the device, for parts; `classes` then counts the parts
    category_parts: Sequence[Sequence[int]] | None = None
    normals: Sequence[int] = ()  # the channels of the normals' x, y and z, if there are any
    normalized: bool = True  # whether each cloud is centred and scaled before the model sees it
    sized: bool = False  # whether the last channel holds the cloud's radius before that
    task: Task = CLASSIFICATION

    def inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        """What the model takes after the points: for parts the `(B,)` categories, and otherwise nothing."""
        return () if self.categories is None else (self.categories[batch.rows],)

    def labels_at(self, batch: Batch, sources: Tensor) -> Tensor:
        """The labels of a view whose points came from `(B, M)` places in the batch, or were added at -1."""
        if batch.labels.dim() == 1:
            return batch.labels
        labels = at_sources("labels", batch.labels, sources.clamp(min=0), batch.points.shape[1])
        return labels.masked_fill(sources < 0, IGNORED)


class Method(nn.Module):
    """Turns a batch into a loss. `class Mine(Method, name="mine", track="open")` makes it `--method mine`.

    It trains classifiers, unless `tasks=` names the tasks that it trains, or is `"any"`. `parts=True` is
    short for `tasks=("classes", "parts")`. Neither is inherited.

    `forward` is what DDP and `torch.compile` wrap, so it makes every pass through `self.model`.
    Whatever must outlive a step goes in `self.state`: tensors created in `__init__` on `job.device` and
    changed only in place. They are checkpointed for each process, and DDP does not broadcast them.
    """

    defaults: ClassVar[dict[str, Any]] = {}
    """Every option that the method takes, with its default."""

    cost: ClassVar[float] = 1
    """Roughly an epoch's time over a standard one's. A study starts its longest runs first."""

    augments_itself: ClassVar[bool] = False
    """Whether batches come without `job.augment`, as a method that normalises its clouds would undo it."""

    knows_sparse: ClassVar[bool] = False
    """Whether it trains on scans of a few dozen points too, so that `predict` need not warn of them."""

    track: ClassVar[str] = "undeclared"
    """`"strict"` obeys PointCloud-C's rule on what a model may train on, and `"open"` does not."""

    def __init_subclass__(
        cls,
        name: str | None = None,
        track: str | None = None,
        tasks: Collection[str] | Literal["any"] = ("classes",),
        parts: bool = False,
    ) -> None:
        super().__init_subclass__()
        if isinstance(tasks, str):
            check_choice("tasks, unless a tuple of names,", tasks, ("any",))
        _TASKS[cls] = ("classes", "parts") if parts else tasks
        # Never inherited: a subclass may train on anything.
        cls.track = track or vars(cls).get("track", "undeclared")
        check_choice("track", cls.track, ("strict", "open", "undeclared"))
        if name is not None:
            METHODS[name] = cls

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.job = job
        self.state: dict[str, Tensor] = {}

    def forward(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def after_step(self, batch: Batch) -> None:
        """Called without gradients after the optimiser's step, and inside the CUDA graph if there is one."""

    def after_epoch(self) -> None:
        """Called without gradients in every process, before the checkpoint."""

    def finish(self) -> None:
        """Called without gradients after the last epoch. `self.model` is then saved as the run's weights."""

    def unfamiliar(self, points: Tensor) -> Tensor:
        """Training clouds, made about as hard for the model as new ones. It is calibrated on them."""
        return RandomDamage(normalized=self.job.normalized)(points)

    def graph_obstacle(self) -> str | None:
        """Why a step cannot be replayed from a CUDA graph; `None` if it has one shape and never syncs."""
        return None

    def cross_entropy(self, logits: Tensor, target: Tensor) -> Tensor:
        """The task's loss, with the run's label smoothing. For classes and parts it is cross-entropy."""
        return self.job.task.loss(logits, target, self.job.label_smoothing)

    def one_hot(self, labels: Tensor) -> Tensor:
        return (labels[:, None] == torch.arange(self.job.classes, device=labels.device)).float()


def trains(method: type[Method], task: str) -> bool:
    return _TASKS[method] == "any" or task in _TASKS[method]


def defaults_of(function: Callable[..., Any], *names: str) -> dict[str, Any]:
    """The defaults of some of a function's or module's arguments, to offer them as options."""
    parameters = inspect.signature(function).parameters
    return {name: parameters[name].default for name in names}


def pick(options: Mapping[str, Any], group: Mapping[str, Any]) -> dict[str, Any]:
    """The options that `group` names, with the group's defaults for those that a method does not offer."""
    return {name: options.get(name, default) for name, default in group.items()}
