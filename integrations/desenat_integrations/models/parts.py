"""What the built-in part models have in common."""

import torch
from torch import Tensor, nn

from desenat_kernels import knn
from desenat_kernels.checks import check_choice, check_integer, check_points
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.order import canonical_order

# Keeps the weight of a centre that lies on the point finite.
_LEAST_SQUARED_DISTANCE = 1e-6


class PartModel(nn.Module):
    """Maps `(B, N, in_channels)` points and `(B,)` categories to `(B, num_classes, N)` logits.

    A subclass gives `segment`.
    """

    def __init__(self, in_channels: int, num_categories: int, width: int, order_independent: bool) -> None:
        super().__init__()
        check_choice("order_independent", order_independent, (False, True))
        self.in_channels = in_channels
        self.order_independent = order_independent
        self.category = nn.Embedding(num_categories, width)

    def forward(self, points: Tensor, categories: Tensor) -> Tensor:
        check_points(points)
        check_integer("categories", categories)
        if points.shape[2] != self.in_channels:
            raise ValueError(
                f"points must be (B, N, {self.in_channels}), for a model with "
                f"in_channels={self.in_channels}, got {tuple(points.shape)}"
            )
        if categories.shape not in (points.shape[:1], (points.shape[0], 1)):
            raise ValueError(f"categories must be (B,) = ({len(points)},), got {tuple(categories.shape)}")
        points = points.to(torch.promote_types(self.category.weight.dtype, torch.float32))
        category = self.category(categories.long().reshape(-1, 1))
        if not self.order_independent:
            return self.segment(points, category).mT
        order = canonical_order(points.detach())
        return gather_points(self.segment(gather_points(points, order), category), order.argsort(dim=1)).mT

    def segment(self, points: Tensor, category: Tensor) -> Tensor:
        """The points and their `(B, 1, width)` embedded category to `(B, N, num_classes)` logits."""
        raise NotImplementedError


def nearest_centres(xyz: Tensor, centres: Tensor, k: int, first: int | None = None) -> tuple[Tensor, Tensor]:
    """Each point's `(B, N, k)` nearest centres, and their weights by inverse squared distance.

    With `first`, only so many of the centres count.
    """
    if first is None:
        nearest = knn(centres, xyz, k)
    else:
        counted = torch.arange(centres.shape[1], device=xyz.device)[:, None] < first
        nearest = knn(centres.where(counted, torch.inf), xyz, k)
        nearest = nearest.index_select(2, torch.arange(k, device=xyz.device) % first)
    # By planes, as torch is slow over an innermost axis of three.
    index = nearest.mT.flatten(1)[:, None].expand(-1, 3, -1)
    offsets = centres.mT.gather(2, index).unflatten(2, (k, -1)) - xyz.mT.contiguous()[:, :, None]
    weights = 1 / (offsets.square().sum(1) + _LEAST_SQUARED_DISTANCE)
    return nearest, (weights / weights.sum(1, keepdim=True)).mT


def interpolate(features: Tensor, centres: Tensor, xyz: Tensor, first: int | None = None) -> Tensor:
    """`(B, M, C)` features of centres at `(B, N, 3)` points, from the three nearest."""
    nearest, weights = nearest_centres(xyz, centres, 3, first)
    one, two, three = (gather_points(features, index).squeeze(2) for index in nearest.split(1, 2))
    a, b, c = weights.to(features.dtype).split(1, 2)
    return (one * a).addcmul(two, b).addcmul(three, c)


def side_by_side(rows: Tensor, *others: Tensor) -> Tensor:
    """Join channels to `(B, N, C)` rows, in their dtype. One row of a cloud stands for all of them."""
    return torch.cat([rows, *(other.to(rows.dtype).expand(-1, rows.shape[1], -1) for other in others)], 2)
