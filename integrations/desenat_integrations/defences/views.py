"""Averaging over partial views, after EPiC (Levi and Gilboa, ICCV 2023)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from desenat_aug.functional import kept_count
from desenat_aug.inference import check_logits
from desenat_integrations._support.clouds import coordinates, distances_from, hashed_ranks
from desenat_integrations._support.wrapper import ModelWrapper
from desenat_kernels import farthest_point_sample, mask_points
from desenat_kernels.checks import check_number, check_points
from desenat_kernels.clouds import exact_dtype


class AverageViews(ModelWrapper):
    """Classify several parts of each cloud, and return the logarithm of the mean probabilities.

    Each view is one call of the model, on fewer than N points in their input order.

    Args:
        model: maps `(B, N, 3+F)` points to `(B, C)` logits.
        patches: how many views are the points nearest to an anchor, chosen by farthest point sampling.
        patch_keep: the share of points in a patch.
        subsets: how many views are scattered over the whole cloud. A hash of the points chooses them.
        subset_keep: the share of points in a subset.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        patches: int = 0,
        patch_keep: float = 0.9,
        subsets: int = 4,
        subset_keep: float = 0.85,
    ) -> None:
        super().__init__(model)
        counts = patches, subsets
        if not (all(isinstance(count, int) and count >= 0 for count in counts) and any(counts)):
            raise ValueError(f"patches and subsets must be integers from 0, and not both 0, got {counts}")
        check_number("patch_keep", patch_keep, 0, 1, above=True)
        check_number("subset_keep", subset_keep, 0, 1, above=True)
        self.patches = patches
        self.patch_keep = patch_keep
        self.subsets = subsets
        self.subset_keep = subset_keep

    def forward(self, points: Tensor) -> Tensor:
        check_points(points)
        logits = torch.stack([check_logits(self.model(view), len(points)) for view in self._views(points)])
        return logits.log_softmax(-1, dtype=exact_dtype(logits)).logsumexp(0) - math.log(len(logits))

    def _views(self, points: Tensor) -> Iterator[Tensor]:
        count, xyz = points.shape[1], coordinates(points.detach())
        if self.patches:
            for anchor in farthest_point_sample(xyz, self.patches).split(1, dim=1):
                yield mask_points(points, distances_from(xyz, anchor), kept_count(self.patch_keep, count))[0]
        # Windows at even steps through one shuffled order, so every point is left out about equally often.
        places = hashed_ranks(points)
        for subset in range(self.subsets):
            shifted = (places + subset * count // self.subsets) % count
            yield mask_points(points, shifted.float(), kept_count(self.subset_keep, count))[0]
