"""The augmentations that the paper and the PointCloud-C leaderboard compare with.

Under `scale_shift`, with which their authors train, RSMix, PointWOLF and WOLFMix take their authors' form.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

from torch import Tensor, nn

from desenat_integrations.augmentations import PointCutMix, PointMixup, PointWOLF, RSMix, WOLFMix
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of


class Mixed(Method):
    """Cross-entropy on clouds that `augmentation` has mixed, with their labels."""

    augmentation: ClassVar[Callable[..., nn.Module]]
    authors_form: ClassVar[tuple[str, ...]] = ()

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.mix = type(self).augmentation(
            **options, **dict.fromkeys(self.authors_form, job.augment == "scale_shift")
        )
        self.matching = options.get("matching")

    def forward(self, batch: Batch) -> Tensor:
        points, targets = self.mix(batch.points, self.one_hot(batch.labels))
        return self.cross_entropy(self.model(points), targets)

    def graph_obstacle(self) -> str | None:
        if self.matching == "exact":
            return 'exact matching runs on the host; set the option matching="approximate"'
        return None


class Mixup(Mixed, name="mixup", track="strict"):
    augmentation = PointMixup
    defaults = defaults_of(PointMixup, "alpha", "probability", "matching")
    cost = 2.3


class CutMixRandom(Mixed, name="cutmix_r", track="strict"):
    augmentation = partial(PointCutMix, "random")
    defaults = defaults_of(PointCutMix, "alpha", "probability", "matching")
    cost = 2.3


class CutMixNeighbours(CutMixRandom, name="cutmix_k", track="strict"):
    augmentation = partial(PointCutMix, "knn")


class RigidSubsetMix(Mixed, name="rsmix", track="strict"):
    augmentation = RSMix
    defaults = defaults_of(RSMix, "alpha", "probability")
    authors_form = ("append",)


class WarpThenMix(Mixed, name="wolfmix", track="strict"):
    augmentation = WOLFMix
    authors_form = ("scale_shift", "append")
    augments_itself = True


class Warp(Method, name="pointwolf", track="strict", tasks="any"):
    """Cross-entropy on locally warped clouds."""

    defaults = defaults_of(PointWOLF, "anchors", "sigma", "rotate", "scale", "shift")
    augments_itself = True

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.warp = PointWOLF(**options, scale_shift=job.augment == "scale_shift")

    def forward(self, batch: Batch) -> Tensor:
        return self.cross_entropy(self.model(self.warp(batch.points), *self.job.inputs(batch)), batch.labels)
