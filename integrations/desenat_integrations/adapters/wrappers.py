"""Models that take their points in another form, or return more than their logits."""

from typing import Any

from torch import Tensor, nn

from desenat_aug.calling import select_logits
from desenat_integrations._support.wrapper import ModelWrapper
from desenat_kernels.checks import check_points


class ChannelsFirst(ModelWrapper):
    """Hand `(B, N, 3+F)` points to a model as a contiguous `(B, 3+F, N)` tensor, and return what it returns.

    Further arguments, such as a part model's categories, are passed on.

    >>> import torch
    >>> ChannelsFirst(nn.Conv1d(3, 8, 1))(torch.rand(2, 100, 3)).shape
    torch.Size([2, 8, 100])
    """

    def forward(self, points: Tensor, *inputs: Any) -> Any:
        return self.model(check_points(points).transpose(1, 2).contiguous(), *inputs)


class OneHotCategories(ModelWrapper):
    """Hand `(B,)` categories to a part model as `(B, num_categories)` rows of zeros with a one."""

    def __init__(self, model: nn.Module, num_categories: int) -> None:
        super().__init__(model)
        self.num_categories = num_categories

    def forward(self, points: Tensor, categories: Tensor) -> Any:
        return self.model(points, nn.functional.one_hot(categories, self.num_categories).to(points.dtype))


class FeatureWrapper(ModelWrapper):
    def __init__(self, model: nn.Module, *, features: slice = slice(None)) -> None:
        super().__init__(model)
        if not isinstance(features, slice):
            raise TypeError(f"features must be a slice of channels, such as slice(3, 6), got {features!r}")
        self.features = features

    def _features(self, points: Tensor) -> Tensor:
        if not range(points.shape[-1])[self.features] or (self.features.stop or 0) > points.shape[-1]:
            raise ValueError(f"features is {self.features}, but points have {points.shape[-1]} channels")
        return points[..., self.features]


class OpenPointsModel(FeatureWrapper):
    """Call a model with `{"pos": (B, N, 3), "x": (B, C, N)}`, both contiguous, and return what it returns.

    It is tested on a model with this interface, since OpenPoints itself needs compiled CUDA extensions.

    Args:
        model: takes that dictionary, as the classifiers of OpenPoints do.
        features: the channels of the `(B, N, 3+F)` points that make up `x`. By default all, xyz included.
    """

    def forward(self, points: Tensor) -> Any:
        x = self._features(check_points(points))
        return self.model({"pos": points[..., :3].contiguous(), "x": x.transpose(1, 2).contiguous()})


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
        return select_logits(outputs, self.key, "key")


class PartsLast(ModelWrapper):
    """Return a part model's `(B, N, P)` logits as `(B, P, N)`."""

    def forward(self, points: Tensor, categories: Tensor) -> Any:
        logits = self.model(points, categories)
        return logits.mT if isinstance(logits, Tensor) else logits
