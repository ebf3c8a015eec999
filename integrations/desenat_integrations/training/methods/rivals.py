"""The augmentations that the paper and the PointCloud-C leaderboard compare with."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn

from desenat_integrations.augmentations import PointCutMix, PointMixup, PointWOLF, RSMix
from desenat_integrations.training.augment import augment
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of


class Mixed(Method):
    """Cross-entropy on clouds that `augmentation` has mixed, with their labels."""

    augmentation: ClassVar[Callable[..., nn.Module]]

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.mix = type(self).augmentation(**options)
        self.matching = options.get("matching")

    def forward(self, batch: Batch) -> Tensor:
        points, targets = self.mix(batch.points, self.one_hot(batch.labels))
        return self.cross_entropy(self.model(points), targets)

    def graph_obstacle(self) -> str | None:
        if self.matching == "exact":
            return 'exact matching runs on the host; set the option matching="approximate"'
        return None


class Mixup(Mixed, name="mixup"):
    augmentation = PointMixup
    defaults = defaults_of(PointMixup, "alpha", "probability", "matching")
    cost = 2.3


class CutMixRandom(Mixed, name="cutmix_r"):
    augmentation = partial(PointCutMix, "random")
    defaults = defaults_of(PointCutMix, "alpha", "probability", "matching")
    cost = 2.3


class CutMixNeighbours(CutMixRandom, name="cutmix_k"):
    augmentation = partial(PointCutMix, "knn")


class RigidSubsetMix(Mixed, name="rsmix"):
    augmentation = RSMix
    defaults = defaults_of(RSMix, "alpha", "probability")


class Warp(Method, name="pointwolf"):
    """Cross-entropy on locally warped clouds."""

    defaults = defaults_of(PointWOLF, "anchors", "sigma", "rotate", "scale", "shift")
    augments_itself = True

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.warp = PointWOLF(**options)

    def forward(self, batch: Batch) -> Tensor:
        points = augment(self.job.augment, self.warp(batch.points))
        return self.cross_entropy(self.model(points), batch.labels)


class WarpThenMix(Mixed, name="wolfmix"):
    augmentation = RSMix
    augments_itself = True

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.warp = PointWOLF()

    def forward(self, batch: Batch) -> Tensor:
        return super().forward(batch._replace(points=augment(self.job.augment, self.warp(batch.points))))
