"""A model's predictions, on its own device and shared among ranks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import torch
import torch.distributed as dist
from torch import Tensor, nn

from desenat_aug import shapley_values
from desenat_aug.inference import Model, check_repeatable, eval_mode
from desenat_integrations._support.sharing import default_batch_size, rank_among, without_ddp
from desenat_integrations.tasks import CLASSIFICATION, NO_ANSWER, Task
from desenat_kernels.checks import check_count, check_points

Device = torch.device | str | None
# Explaining a cloud takes their product in passes. More regions would give a noisier picture for that.
_REGIONS, _PERMUTATIONS = 16, 16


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

    def __call__(self, points: Tensor, labels: Tensor | None = None) -> Tensor:
        """The task's predictions, on the CPU."""

        def answer(batch: Tensor, labels: Tensor | None) -> Tensor:
            return self.task.predictions(self.logits(batch, labels), labels)

        self._check_repeatable(points, labels, as_stored)
        return self.map(answer, points, labels, points.shape[: 1 + self.task.per_point])

    def outcomes(
        self,
        points: Tensor,
        labels: Tensor,
        parts: Tensor | None,
        prepare: Callable[[Tensor], Tensor] = as_stored,
    ) -> Tensor:
        """The task's `(S, 2)` outcomes, on the CPU. `prepare` changes each batch, on the model's device."""

        def answer(batch: Tensor, labels: Tensor, parts: Tensor | None = None) -> Tensor:
            return self.task.outcomes(self.logits(prepare(batch), labels), labels, parts)

        self._check_repeatable(points, labels, prepare)
        return self.map(answer, points, labels, (len(points), 2), parts, torch.float32)

    def probabilities(self, points: Tensor, classes: int) -> Tensor:
        """A classifier's `(S, classes)` softmax on the CPU, with `NO_ANSWER` where the logits hold NaN."""

        def answer(batch: Tensor, labels: None) -> Tensor:
            return CLASSIFICATION.probabilities(self.logits(batch, labels)[:, :classes])

        return self.map(answer, points, None, (len(points), classes), dtype=torch.float32)

    def explain(self, cloud: Tensor, answer: int, rivals: list[int]) -> Tensor:
        """What each point of a cloud adds to the log-odds of `answer` against `rivals`: its Shapley value."""

        def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
            # A part of a cloud may give NaN or infinity where the whole does not.
            return (logits[:, answer] - logits[:, rivals].float().logsumexp(1)).nan_to_num(0, 0, 0)

        device = self._device(cloud)
        # A module, so that a model that draws in eval mode is not taken for one that hides dropout.
        model = nn.Module()
        model.forward = lambda clouds: self.logits(clouds, None)
        values = shapley_values(
            model,
            cloud[None].to(device),
            torch.tensor([answer], device=device),
            regions=_REGIONS,
            permutations=_PERMUTATIONS,
            payoff=log_odds,
            # Without points, all classes are equally likely.
            empty_payoff=-math.log(len(rivals)),
            # Every call has all N points, which any model takes.
            removal="repeat",
            batch_size=self.batch_size or default_batch_size(device),
            generator=torch.Generator().manual_seed(0),
        )
        return values[0].float().cpu()

    @torch.no_grad()
    def count_logits(self, points: Tensor) -> int:
        points = points.to(self._device(points))
        return self.logits(points, points.new_zeros(len(points), dtype=torch.int64)).shape[1]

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

    def _check_repeatable(
        self, points: Tensor, labels: Tensor | None, prepare: Callable[[Tensor], Tensor]
    ) -> None:
        check_points(points)
        if not self.classes and len(points):
            sample, inputs = prepare(points[:2].to(self._device(points), copy=True)), self.task.inputs(labels)
            check_repeatable(self.model, sample, None if inputs is None else inputs[:2].to(sample.device))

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
