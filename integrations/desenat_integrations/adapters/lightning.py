"""`DesenAT` or `DesenATPlus` as a Lightning module."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug import DesenAT, DesenATPlus, GraphSelfDistillLoss

try:
    from lightning.pytorch import LightningModule
    from lightning.pytorch.utilities.types import OptimizerLRScheduler
except ModuleNotFoundError as error:
    raise ImportError("this needs Lightning: pip install lightning") from error

__all__ = ["LightningDesenAT"]

_ADAMW = partial(torch.optim.AdamW, lr=1e-3, weight_decay=0.05)


class LightningDesenAT(LightningModule):
    """Trains on batches of `(points, labels, scores)`, or `(points, labels)` where `step` needs no scores.

    It logs `train_loss`, `val_loss`, `val_accuracy`, `test_loss` and `test_accuracy`. Validation, testing and
    prediction see the clean view alone.

    A checkpoint holds weights and no modules: load it with `load_from_checkpoint(path,
    step=DesenAT(model))`. Lightning leaves modes as they are, so a step in eval mode is refused: call
    `train()` before `fit` on a model from `load_model`.

    Args:
        step: a `DesenAT` or a `DesenATPlus`. It holds the model, as `step.model`.
        optimizer: takes the parameters, and returns anything that `configure_optimizers` may.
    """

    def __init__(
        self,
        step: DesenAT | DesenATPlus,
        *,
        optimizer: Callable[[Iterator[nn.Parameter]], OptimizerLRScheduler] = _ADAMW,
    ) -> None:
        super().__init__()
        if not isinstance(step, DesenAT | DesenATPlus):
            raise TypeError(
                f"step must be a DesenAT or a DesenATPlus, such as DesenAT(model), got {type(step).__name__}"
            )
        if not callable(optimizer):
            raise TypeError(
                "optimizer must be a function of the parameters, such as partial(torch.optim.SGD, lr=0.1), "
                f"got {type(optimizer).__name__}"
            )
        self.step = step
        self._make_optimizer = optimizer

    def forward(self, points: Tensor) -> Tensor:
        return self.step.model(points)

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        # Lightning leaves modes as they are, and in eval mode the step would quietly be a standard one.
        if not self.step.training:
            raise RuntimeError("the DesenAT step is in eval mode: call train() on it before fit()")
        if len(_checked(batch)) == 3 and isinstance(self.step, DesenATPlus):
            raise ValueError("DesenATPlus takes no scores: a batch must be (points, labels)")
        loss = self.step(*batch).loss
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch[0]))
        return loss

    def validation_step(self, batch: Sequence[Tensor], batch_idx: int, dataloader_idx: int = 0) -> None:
        self._measure("val", batch)

    def test_step(self, batch: Sequence[Tensor], batch_idx: int, dataloader_idx: int = 0) -> None:
        self._measure("test", batch)

    def predict_step(
        self, batch: Tensor | Sequence[Tensor], batch_idx: int, dataloader_idx: int = 0
    ) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self._make_optimizer(self.parameters())

    def _measure(self, stage: str, batch: Sequence[Tensor]) -> None:
        points, labels, *_ = _checked(batch)
        output = self.step(points, labels)
        predicted, criterion = output.logits.argmax(1), self.step.loss
        if getattr(self.step, "distill", False) and not isinstance(criterion, GraphSelfDistillLoss):
            criterion = GraphSelfDistillLoss()  # what the step takes for one view, in place of a loss of two
        if labels.is_floating_point():
            labels, counted, weight = labels.argmax(1), torch.ones_like(predicted, dtype=torch.bool), None
        else:
            labels = labels.long().view_as(predicted)
            counted = labels != getattr(criterion, "ignore_index", -100)
            weight = getattr(criterion, "weight", None)
        count = counted.sum().float()
        self._log_ratio(f"{stage}_accuracy", ((predicted == labels) & counted).sum() / count, count)
        mass = count if weight is None else (weight[labels * counted].float() * counted).sum()
        if getattr(criterion, "reduction", "mean") != "mean":
            mass = count.new_full((), len(points))
        self._log_ratio(f"{stage}_loss", output.loss, mass)

    def _log_ratio(self, name: str, ratio: Tensor, denominator: Any) -> None:
        """Lightning weighs batches by `batch_size`, so with the denominator it logs the whole set's ratio."""
        self.log(name, ratio.where(denominator > 0, 0), batch_size=denominator, sync_dist=True)


def _checked(batch: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        found = f"{len(batch)} items" if isinstance(batch, tuple | list) else type(batch).__name__
        raise ValueError(f"a batch must be (points, labels) or (points, labels, scores), got {found}")
    return batch
