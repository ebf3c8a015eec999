"""What a model's answer is worth."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from desenat_aug.inference import check_logits, check_per_point

PayoffRule = Literal["probability", "logit"] | Callable[[Any, Tensor], Tensor]


# Not frozen: the compiler of torch 2.11 loses the fields of a frozen one that is made while it traces.
@dataclass
class Payoff:
    rule: PayoffRule
    empty: float | None
    dtype: torch.dtype
    per_point: bool = False

    def __call__(self, outputs: Any, labels: Tensor) -> Tensor:
        if callable(self.rule):
            worth = self.rule(outputs, labels)
            if not isinstance(worth, Tensor) or worth.shape != labels.shape[:1]:
                got = tuple(worth.shape) if isinstance(worth, Tensor) else type(worth).__name__
                raise ValueError(f"payoff must return one number a cloud, ({len(labels)},), got {got}")
            return worth.to(self.dtype)
        logits = self._checked(outputs, labels).to(self.dtype)
        values = logits.softmax(1) if self.rule == "probability" else logits
        if self.per_point:
            return mean_over_points(values, labels, self.of_nothing(outputs))
        return of_class(values, labels)

    def _checked(self, outputs: Any, labels: Tensor) -> Tensor:
        if not self.per_point:
            return check_logits(outputs, len(labels))
        if not isinstance(outputs, Tensor) or outputs.dim() != 3:
            got = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise ValueError(f"with point_labels=True the model must return (B, C, N) logits, got {got}")
        check_per_point("logits", outputs, *labels.shape)
        return outputs

    def of_nothing(self, outputs: Any) -> float:
        if self.empty is not None:
            return self.empty
        return 1 / outputs.shape[1] if self.rule == "probability" else 0.0

    def check_labels(self, outputs: Any, labels: Tensor) -> None:
        if callable(self.rule):
            return
        classes = self._checked(outputs, labels).shape[1]
        if self.per_point:
            return
        if labels.is_floating_point():
            if labels.shape != outputs.shape:
                raise ValueError(
                    f"labels must be integers, or (B, {classes}) probabilities, "
                    f"got {labels.dtype} with shape (B, {labels.shape[1]})"
                )
        elif len(wrong := labels[(labels < 0) | (labels >= classes)]):
            raise ValueError(f"labels must be from 0 to {classes - 1}, got {int(wrong[0])}")


def of_class(values: Tensor, labels: Tensor) -> Tensor:
    """Pick from `(B, C)` values by class index, or average them by class probabilities."""
    if labels.is_floating_point():
        return (values * labels).where(labels != 0, 0).sum(1).to(values.dtype)
    return values.gather(1, labels[:, None])[:, 0]


def mean_over_points(values: Tensor, labels: Tensor, empty: float) -> Tensor:
    """The `(B,)` mean of `(B, C, N)` values at each point's class, or `empty` if no point has one.

    Points whose label is outside 0 to C - 1 are ignored.
    """
    if labels.is_floating_point():
        return of_class(values, labels).mean(1)
    labels = labels.long()
    labelled = (labels >= 0) & (labels < values.shape[1])
    total, count = of_class(values, labels * labelled).where(labelled, 0).sum(1), labelled.sum(1)
    return (total / count).where(count > 0, empty)
