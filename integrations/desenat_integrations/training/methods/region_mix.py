"""Our strict recipe."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug.attribution.online import can_share_features, online_scores
from desenat_aug.inference import eval_mode
from desenat_integrations.augmentations import PointWOLF, RegionMix
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of
from desenat_kernels.checks import check_number


class WarpThenMixRegions(Method, name="region_mix", track="strict"):
    """PointWOLF, then `RegionMix`. Both parts of DesenAT can be added, for one more pass without gradients.

    `warp` is the share of each batch that is warped and augmented. `shapley` mixes by the model's own scores.
    `distill` is the share of each label that its prediction for the clean cloud replaces.
    """

    defaults = defaults_of(RegionMix, "probability") | {"warp": 1.0, "shapley": False, "distill": 0.0}
    augments_itself = True

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        check_number("distill", options["distill"], 0, 1)
        check_number("warp", options["warp"], 0, 1)
        self.warp_share = options["warp"]
        self.warp = PointWOLF(scale_shift=job.augment == "scale_shift")
        self.mix = RegionMix(probability=options["probability"])
        self.shapley, self.distill = options["shapley"], options["distill"]

    def forward(self, batch: Batch) -> Tensor:
        targets, scores = self.one_hot(batch.labels), None
        if self.shapley or self.distill:
            targets, scores = self._from_clean_view(batch, targets)
        count = math.ceil(self.warp_share * len(batch.points))
        points = torch.cat([self.warp(batch.points[:count]), batch.points[count:]]) if count else batch.points
        points, targets = self.mix(points, targets, scores)
        return self.cross_entropy(self.model(points), targets)

    @torch.no_grad()
    def _from_clean_view(self, batch: Batch, targets: Tensor) -> tuple[Tensor, Tensor | None]:
        model: Any = self.model
        with eval_mode(model):
            local = model.local_features(batch.points) if can_share_features(model) else None
            if self.distill:
                logits = model(batch.points) if local is None else model.classify_pooled(local[0].amax(1))
                targets = targets.lerp(logits.float().softmax(1), self.distill)
        scores = online_scores(model, batch.points, batch.labels, local=local) if self.shapley else None
        return targets, scores
