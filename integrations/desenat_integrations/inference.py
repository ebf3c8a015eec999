"""A model's predictions, on its own device and shared among ranks."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from desenat_aug import shapley_values
from desenat_aug.inference import Model, check_repeatable, eval_mode
from desenat_integrations.tasks import CLASSIFICATION, Task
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

        self._check_repeatable(points, labels)
        return self.map(answer, torch.empty(points.shape[: self.task.axes], dtype=torch.long), points, labels)

    def outcomes(self, points: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        """The task's `(S, 2)` outcomes, on the CPU."""

        def answer(batch: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
            return self.task.outcomes(self.logits(batch, labels), labels, parts)

        self._check_repeatable(points, labels)
        return self.map(answer, torch.empty(len(points), 2, dtype=torch.float32), points, labels, parts)

    def first_logits(self, points: Tensor, count: int) -> Tensor:
        """The first `(S, count)` logits of a model that answers for whole shapes, in float32 on the CPU."""
        like = torch.empty(len(points), count, dtype=torch.float32)
        return self.map(lambda batch: self.logits(batch, None)[:, :count], like, points)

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

    def logits(self, points: Tensor, labels: Tensor | None) -> Tensor:
        # A copy, because some models edit their input.
        points = points.to(self.dtype or points.dtype, copy=True).contiguous()
        logits = self.task.logits(self.model, points, labels)
        self.classes = logits.shape[1]
        return logits

    @torch.no_grad()
    def map(
        self, answer: Callable[..., Tensor], like: Tensor, points: Tensor, *more: Tensor | None
    ) -> Tensor:
        """`answer(points, *more)` for all batches and ranks, on the CPU, with `like`'s shape and dtype."""
        device = self._device(points)
        size = self.batch_size or default_batch_size(device)
        mine = slice(len(points) * self.rank // self.ranks, len(points) * (self.rank + 1) // self.ranks)
        inputs = [None if each is None else each[mine].to(device) for each in (points, *more)]
        answers, first = torch.zeros_like(like, device=device), 0
        while first < mine.stop - mine.start:
            rows = slice(first, first + size)
            try:
                answers[mine][rows] = answer(*(None if each is None else each[rows] for each in inputs))
                first += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size = self.batch_size = size // 2
        if self.ranks > 1:
            dist.all_reduce(answers)
            # A rank that had no shape learns the number of classes from the others.
            dist.all_reduce(classes := torch.tensor(self.classes, device=device), dist.ReduceOp.MAX)
            self.classes = int(classes)
        return answers.cpu()

    def _check_repeatable(self, points: Tensor, labels: Tensor | None) -> None:
        check_points(points)
        if not self.classes and len(points):
            sample, inputs = points[:2].to(self._device(points), copy=True), self.task.inputs(labels)
            check_repeatable(self.model, sample, None if inputs is None else inputs[:2].to(sample.device))

    def _device(self, points: Tensor) -> torch.device:
        return points.device if self.device is None else torch.device(self.device)


@contextmanager
def predictor(
    model: Model, task: Task, batch_size: int | None = None, device: Device = None, distributed: bool = False
) -> Iterator[Predictor]:
    """Put the model in eval mode on `device`, and leave it as it was."""
    if not callable(model):
        raise TypeError(f"model must be an nn.Module or a function, got {type(model).__name__}")
    if batch_size is not None:
        check_count("batch_size", batch_size)
    model = without_ddp(model)
    home = next((weight.device for weight in _weights(model)), None)
    with eval_mode(model), ExitStack() as stack:
        if isinstance(model, nn.Module) and home is not None and device is not None:
            stack.callback(model.to, home)
            model.to(device)
        yield Predictor(model, task, batch_size, home if device is None else device, distributed)


def count_logits(model: Model, task: Task, points: Tensor, device: Device = None) -> int:
    """Call the model once and check its output. That also gives lazy modules their parameters."""
    with predictor(model, task, device=device) as run, torch.no_grad():
        points = points.to(points.device if run.device is None else run.device)
        return run.logits(points, points.new_zeros(len(points), dtype=torch.int64)).shape[1]


def _weights(model: Model) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())


def default_batch_size(device: torch.device) -> int:
    return 32 if device.type == "cpu" else 256


def rank_among(distributed: bool) -> tuple[int, int]:
    """This process's rank, and the number of ranks that share the work."""
    if distributed and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def without_ddp(model: Any) -> Any:
    """DDP's forward is a collective, and ranks may have unequal numbers of batches."""
    return model.module if isinstance(model, DistributedDataParallel) else model
