"""A model's predicted classes, on its own device and shared among ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

import torch
import torch.distributed as dist
from torch import Tensor, nn

from desenat_aug.inference import Model, check_logits, check_repeatable, eval_mode
from desenat_integrations._support.sharing import default_batch_size, rank_among, without_ddp
from desenat_kernels.checks import check_count, check_points

Device = torch.device | str | None

NO_ANSWER = -1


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
    with classifier(model, batch_size=batch_size, device=device, distributed=distributed) as classify:
        return classify(points)


def as_stored(points: Tensor) -> Tensor:
    return points


class Classifier:
    """Runs a model that is ready for inference over whole sets. `classes` is the width of its logits."""

    def __init__(self, model: Model, batch_size: int | None, device: Device, distributed: bool) -> None:
        self.model, self.batch_size, self.device = model, batch_size, device
        self.rank, self.ranks = rank_among(distributed)
        self.dtype = next((weight.dtype for weight in _weights(model) if weight.is_floating_point()), None)
        self.classes = 0

    @torch.no_grad()
    def __call__(self, points: Tensor, prepare: Callable[[Tensor], Tensor] = as_stored) -> Tensor:
        """`(S,)` class numbers on the CPU. `prepare` changes each batch, on the model's device."""
        check_points(points)
        device = points.device if self.device is None else torch.device(self.device)
        if not self.classes and len(points):
            check_repeatable(self.model, prepare(points[:2].to(device, copy=True)))
        start, stop = len(points) * self.rank // self.ranks, len(points) * (self.rank + 1) // self.ranks

        # Each rank fills its own slice. The last entry tells ranks that had no shape the number of classes.
        answers = torch.full((len(points) + 1,), NO_ANSWER, device=device)
        for first, logits in self._logits(points[start:stop].to(device), prepare):
            predicted = logits.argmax(1).masked_fill(logits.isnan().any(1), NO_ANSWER)
            answers[start + first : start + first + len(logits)] = predicted
            self.classes = logits.shape[1]
        answers[-1:].fill_(self.classes)
        if self.ranks > 1:
            dist.all_reduce(answers, dist.ReduceOp.MAX)
        answers = answers.cpu()
        self.classes = int(answers[-1])
        return answers[:-1]

    def _logits(self, points: Tensor, prepare: Callable[[Tensor], Tensor]) -> Iterator[tuple[int, Tensor]]:
        size = self.batch_size or default_batch_size(points.device)
        first = 0
        while first < len(points):
            # A copy, because some models edit their input.
            batch = (
                prepare(points[first : first + size]).to(self.dtype or points.dtype, copy=True).contiguous()
            )
            try:
                logits = self.model(batch)
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size = self.batch_size = size // 2
                continue
            yield first, check_logits(logits, len(batch))
            first += size


@contextmanager
def classifier(
    model: Model, *, batch_size: int | None, device: Device, distributed: bool
) -> Iterator[Classifier]:
    """Put the model in eval mode on `device`, and leave it as it was."""
    if not callable(model):
        raise TypeError(f"model must be an nn.Module or a function, got {type(model).__name__}")
    if batch_size is not None:
        check_count("batch_size", batch_size)
    model = without_ddp(model)
    home = next((weight.device for weight in _weights(model)), None)
    with eval_mode(model), _moved(model, home, device):
        yield Classifier(model, batch_size, home if device is None else device, distributed)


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
