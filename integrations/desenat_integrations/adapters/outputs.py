"""Models that return more than their logits."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_integrations._support.wrapper import ModelWrapper


class SelectLogits(ModelWrapper):
    """Return one of a model's outputs. Log-probabilities serve as logits, since their softmax is the same.

    Only `payoff="logit"` and `Refocus(influence="gradient")` see a difference. The other outputs are
    discarded: if your loss needs one, call the model and the augmentations yourself.

    Args:
        model: returns a tuple, a list, a dictionary or an object with attributes.
        key: the position, key or attribute name of the logits.

    >>> import torch
    >>> SelectLogits(nn.GRU(3, 5, batch_first=True))(torch.rand(2, 100, 3)).shape
    torch.Size([2, 100, 5])
    """

    def __init__(self, model: nn.Module, key: int | str = 0) -> None:
        super().__init__(model)
        if not isinstance(key, int | str):
            raise TypeError(f"key must be a position or a name, got {key!r}")
        self.key = key

    def forward(self, points: Tensor, *inputs: Any) -> Tensor:
        outputs = self.model(points, *inputs)
        # Indexing it would quietly pick one cloud's row.
        if isinstance(outputs, Tensor):
            raise TypeError("the model returned one tensor, so SelectLogits has nothing to select from")
        if isinstance(outputs, (tuple, list)) and isinstance(self.key, int):
            logits = outputs[self.key] if -len(outputs) <= self.key < len(outputs) else None
        elif isinstance(outputs, Mapping):
            logits = outputs.get(self.key)
        else:
            logits = getattr(outputs, str(self.key), None)
        if not isinstance(logits, Tensor):
            raise ValueError(f"the model returned {_describe(outputs)}, with no tensor at key={self.key!r}")
        return logits

    def extra_repr(self) -> str:
        return f"key={self.key!r}"


class PartsLast(ModelWrapper):
    """Return a part model's `(B, N, P)` logits as `(B, P, N)`."""

    def forward(self, points: Tensor, categories: Tensor) -> Any:
        logits = self.model(points, categories)
        return logits.mT if isinstance(logits, Tensor) else logits


def _describe(outputs: Any) -> str:
    kind = type(outputs).__name__
    if isinstance(outputs, Mapping):
        return f"a {kind} with the keys {list(outputs)}"
    if isinstance(outputs, tuple | list):
        return f"a {kind} of ({', '.join(type(output).__name__ for output in outputs)})"
    return f"a {kind}"
