"""A model's predictions, on its own device and shared among ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import torch
import torch.distributed as dist
from torch import Tensor, nn

from desenat_aug.inference import Model, check_repeatable, eval_mode
from desenat_integrations._support.sharing import default_batch_size, rank_among, without_ddp
from desenat_integrations.tasks import CLASSIFICATION, NO_ANSWER, PARTS, Task
from desenat_kernels.checks import check_count, check_points

Device = torch.device | str | None


def predict(
    model: Model,
    points: Tensor,
    *,
    batch_size: int | None = None,
    device: Device = None,
    distributed: bool = False,
) -> Tensor:
    """Classify `(S, N, 3+F)` clouds into `(S,)` class numbers on the CPU, with -1 where the logits hold NaN.

    The arguments are those of `evaluate`.

    >>> clouds = torch.tensor([[[0.0, 1.0, 0.0]], [[0.0, 0.0, 1.0]]])
    >>> predict(lambda points: points.mean(1), clouds)
    tensor([1, 2])
    """
    with predictor(model, CLASSIFICATION, batch_size, device, distributed) as run:
        return run(points)


def as_stored(points: Tensor) -> Tensor:
    return points


class Predictor:
    """Runs a model that is ready for inference over whole sets. `classes` is the width of its logits."""

    def __init__(
        self, model: Model, task: Task, batch_size: int | None, device: Device, distributed: bool
    ) -> None:
        self.model, self.task, self.batch_size, self.device = model, task, batch_size, device
        self.rank, self.ranks = rank_among(distributed)
        self.dtype = next((weight.dtype for weight in _weights(model) if weight.is_floating_point()), None)
        self.classes = 0

    def __call__(
        self,
        points: Tensor,
        labels: Tensor | None = None,
        prepare: Callable[[Tensor], Tensor] = as_stored,
        parts: Tensor | None = None,
    ) -> Tensor:
        """The task's predictions, on the CPU, or with the true `parts` each shape's outcome.

        `prepare` changes each batch, on the model's device.
        """
        check_points(points)
        if not self.classes and len(points):
            sample = prepare(points[:2].to(self._device(points), copy=True))
            told = self.task.name == PARTS.name and labels is not None
            check_repeatable(self.model, sample, labels[:2].to(sample.device) if told else None)  # type: ignore[index]

        def answer(batch: Tensor, labels: Tensor | None, parts: Tensor | None = None) -> Tensor:
            logits = self.logits(prepare(batch), labels)
            if parts is None:
                return self.task.predictions(logits, labels)
            return self.task.outcomes(logits, labels, parts)

        shape = self.task.target_shape(points) if parts is None else (len(points),)
        return self.map(answer, points, labels, shape, parts, torch.int64 if parts is None else torch.float32)

    def probabilities(self, points: Tensor, classes: int) -> Tensor:
        """A classifier's `(S, classes)` softmax on the CPU, with `NO_ANSWER` where the logits hold NaN."""

        def answer(batch: Tensor, labels: None) -> Tensor:
            # An infinite logit is an answer, but its softmax would be NaN.
            logits = self.logits(batch, labels)[:, :classes].float().nan_to_num(torch.nan)
            return logits.softmax(1).nan_to_num(NO_ANSWER)

        return self.map(answer, points, None, (len(points), classes), dtype=torch.float32)

    def logits(self, points: Tensor, labels: Tensor | None) -> Tensor:
        # A copy, because some models edit their input.
        points = points.to(self.dtype or points.dtype, copy=True).contiguous()
        logits = self.task.logits(self.model, points, labels)
        self.classes = logits.shape[1]
        return logits

    @torch.no_grad()
    def map(
        self,
        answer: Callable[..., Tensor],
        points: Tensor,
        labels: Tensor | None,
        shape: tuple[int, ...],
        parts: Tensor | None = None,
        dtype: torch.dtype = torch.int64,
    ) -> Tensor:
        """Join `answer(points, labels)` over all batches and ranks, into a tensor of `shape` on the CPU.

        With `parts`, it is `answer(points, labels, parts)`. No answer may be less than `NO_ANSWER`.
        """
        device = self._device(points)
        size = self.batch_size or default_batch_size(device)
        mine = slice(len(points) * self.rank // self.ranks, len(points) * (self.rank + 1) // self.ranks)
        points, labels = points[mine].to(device), None if labels is None else labels[mine].to(device)
        further = [] if parts is None else [parts[mine].to(device)]
        answers, first = torch.full(shape, NO_ANSWER, dtype=dtype, device=device), 0
        while first < len(points):
            rows = slice(first, first + size)
            try:
                batch = (None if each is None else each[rows] for each in (points, labels, *further))
                answers[mine][rows] = answer(*batch)
                first += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size = self.batch_size = size // 2
        if self.ranks > 1:
            # A rank that had no shape learns the number of classes from the others.
            classes = torch.tensor(self.classes, device=device)
            for values in (answers, classes):
                dist.all_reduce(values, dist.ReduceOp.MAX)
            self.classes = int(classes)
        return answers.cpu()

    def _device(self, points: Tensor) -> torch.device:
        return points.device if self.device is None else torch.device(self.device)


@contextmanager
def predictor(
    model: Model, task: Task, batch_size: int | None, device: Device, distributed: bool
) -> Iterator[Predictor]:
    """Put the model in eval mode on `device`, and leave it as it was."""
    if not callable(model):
        raise TypeError(f"model must be an nn.Module or a function, got {type(model).__name__}")
    if batch_size is not None:
        check_count("batch_size", batch_size)
    model = without_ddp(model)
    home = next((weight.device for weight in _weights(model)), None)
    with eval_mode(model), _moved(model, home, device):
        yield Predictor(model, task, batch_size, home if device is None else device, distributed)


def _weights(model: Model) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())


@contextmanager
def _moved(model: Model, home: torch.device | None, device: Device) -> Iterator[None]:
    if not isinstance(model, nn.Module) or home is None or device is None:
        yield
        return
    model.to(device)
    try:
        yield
    finally:
        model.to(home)
