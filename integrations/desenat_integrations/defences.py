"""Test-time defences: modules that wrap a trained model, and map `(B, N, 3+F)` points to `(B, C)` logits."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from desenat_aug.functional import kept_count
from desenat_aug.inference import check_logits, eval_mode
from desenat_integrations._support.clouds import coordinates, distances_from, hashed_ranks, input_gradient
from desenat_integrations._support.wrapper import ModelWrapper
from desenat_kernels import farthest_point_sample, knn, mask_points
from desenat_kernels.checks import check_choice, check_count, check_number, check_points
from desenat_kernels.clouds import exact_dtype, gather_points

# In an evenly spaced cloud, the spread is mere rounding error.
_LEAST_SPREAD = 1e-4


class RemoveOutliers(ModelWrapper):
    """Classify each cloud without the points that lie unusually far from their neighbours.

    The model gets N points: the survivors in their order, then repeats of them.

    Args:
        model: maps `(B, N, 3+F)` points to logits.
        neighbours: a point's spacing is its mean distance in xyz to this many nearest others.
        deviations: a point goes if its spacing is more standard deviations than this above its cloud's mean.

    Example:
        >>> import torch
        >>> points = torch.cat([torch.rand(1, 99, 3), torch.full((1, 1, 3), 9.0)], dim=1)
        >>> RemoveOutliers(nn.Identity())(points).max() < 1
        tensor(True)
    """

    def __init__(self, model: nn.Module, *, neighbours: int = 2, deviations: float = 3.0) -> None:
        super().__init__(model)
        check_count("neighbours", neighbours)
        check_number("deviations", deviations, 0)
        self.neighbours = neighbours
        self.deviations = deviations

    def forward(self, points: Tensor) -> Tensor:
        count = check_points(points).shape[1]
        xyz = coordinates(points.detach())
        nearest = knn(xyz, xyz, min(self.neighbours + 1, count))
        # The sum includes the point itself, at distance 0. The test is the same for a sum as for a mean.
        offsets = gather_points(xyz, nearest.flatten(1)).view(*nearest.shape, 3) - xyz[:, :, None]
        spacing = offsets.norm(dim=-1).sum(-1)
        mean = spacing.mean(1, keepdim=True)
        spread = (spacing - mean).square().mean(1, keepdim=True).sqrt()
        outliers = spacing - mean > (self.deviations * spread).maximum(_LEAST_SPREAD * mean)
        return self.model(mask_points(points, spacing, count, counts=count - outliers.sum(1))[0])


class Refocus(ModelWrapper):
    """Find the points with the most influence on the model, and classify again without them.

    It follows Levi and Gilboa, "Robustifying Point Cloud Networks by Refocusing".

    The model gets N points: the survivors in their order, then repeats of them. A point with no influence
    always stays.

    Where a backbone pools over sampled centres, `"pooling"` removes at most those centres: 32 for
    `edgemax_s` and `pointnet2_tiny`. Put it innermost in a stack of defences, as the others have no
    `local_features`.

    Args:
        model: maps `(B, N, 3+F)` points to `(B, C)` logits.
        keep: the least share of points that stay. With `"adaptive"` it is the normalised entropy of each
            cloud's influence, so that more go when a few dominate.
        influence: `"pooling"` counts the channels of the global max-pool that a point wins, and needs the
            model's `local_features`. `"gradient"` is the norm of the top logit's gradient at a point, and
            suits any differentiable model.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        keep: float | Literal["adaptive"] = 0.98,
        influence: Literal["pooling", "gradient"] = "pooling",
    ) -> None:
        super().__init__(model)
        if isinstance(keep, str):
            check_choice("keep", keep, ("adaptive",))
        else:
            check_number("keep", keep, 0, 1, above=True)
        check_choice("influence", influence, ("pooling", "gradient"))
        if influence == "pooling" and not hasattr(model, "local_features"):
            raise ValueError(
                f"{type(model).__name__} does not show Refocus its global max-pool. Give it a method "
                "local_features(points) that returns the (B, M, D) rows before the pool and their (B, M, 3) "
                'positions, or pass influence="gradient" (--defence-option influence=gradient)'
            )
        self.keep = keep
        self.influence = influence

    def forward(self, points: Tensor) -> Tensor:
        count = check_points(points).shape[1]
        # In train mode this extra pass would move the running statistics.
        with eval_mode(self.model):
            if self.influence == "pooling":
                by_row, by_point = _channels_won(self.model, points)
            else:
                by_row = by_point = _gradient_norms(self.model, points)
        dropped = (by_point > 0).sum(1)
        if isinstance(self.keep, str):
            dropped = dropped.minimum(_rows_beyond_entropy(by_row))
        else:
            dropped = dropped.clamp(max=count - kept_count(self.keep, count))
        if self.influence == "pooling":
            # Equal counts are common. Settled by index, they would single out points that a file lists last.
            by_point = by_point * count + hashed_ranks(points)
        return self.model(mask_points(points, by_point, count, counts=(count - dropped).clamp(min=1))[0])


@torch.no_grad()
def _channels_won(model: Any, points: Tensor) -> tuple[Tensor, Tensor]:
    """The wins of each of the pool's `(B, M)` rows, and of the `(B, N)` points on which they are centred."""
    features, positions = model.local_features(points.clone())
    top, winners = features.max(dim=1)
    # A channel that is equal in every row, as after a ReLU that never fires, has no winner.
    contested = (top > features.amin(dim=1)).float()
    by_row = contested.new_zeros(features.shape[:2]).scatter_add_(1, winners, contested)
    centres = knn(coordinates(points), coordinates(positions), 1)[..., 0]
    return by_row, contested.new_zeros(points.shape[:2]).scatter_add_(1, centres, by_row)


def _gradient_norms(model: nn.Module, points: Tensor) -> Tensor:
    def top_logits(points: Tensor) -> Tensor:
        return check_logits(model(points), len(points)).amax(dim=1).sum()

    return coordinates(input_gradient(top_logits, points, 'influence="gradient"')).norm(dim=-1)


def _rows_beyond_entropy(influence: Tensor) -> Tensor:
    """M − ⌊hM⌋ for each cloud, where h is the entropy of its `(B, M)` influence divided by log M."""
    rows = influence.shape[1]
    shares = influence / influence.sum(1, keepdim=True)
    entropy = torch.special.entr(shares).sum(1).nan_to_num() / math.log(max(rows, 2))
    # Rounding must not cost a row where hM is whole, as it is for even influence.
    return rows - ((entropy + 1e-6).clamp(max=1) * rows).long()


class AverageViews(ModelWrapper):
    """Classify several parts of each cloud, and return the logarithm of the mean probabilities.

    As in EPiC (Levi and Gilboa, 2023), each view is one call of the model, on some points in their order.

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


DEFENCES = {"remove_outliers": RemoveOutliers, "refocus": Refocus, "average_views": AverageViews}
