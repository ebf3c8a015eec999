"""Shared MLPs over each centre's neighbours.

A first layer is linear in a neighbour and in its centre, so it is applied to each point once, before
grouping, and not to each of its k copies.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from desenat_integrations.models import cpu
from desenat_integrations.models.coordinates import project, read_coordinates
from desenat_integrations.models.layers import SharedMLP, max_pool, takes_shortcuts
from desenat_integrations.models.plain import is_rowwise
from desenat_kernels import ball_query, farthest_point_sample, knn
from desenat_kernels.clouds import exact_dtype, gather_points

# Grouped values in flight during CPU inference: they stay in the cache, and their memory is reused.
_GROUPED_VALUES = 1 << 19


def group(values: Tensor, neighbours: Tensor) -> Tensor:
    """`gather_points`, in float32 at least: its gradient sums many rows, which half precision does badly."""
    return gather_points(values.to(exact_dtype(values)), neighbours)


def at_most(count: int, size: int) -> int:
    """`min`, as a branch: a compiled graph then keeps a fixed `count` while the cloud's `size` varies."""
    if size >= count:
        return count
    return size


def _worth_finding(count: int, size: int, training: bool) -> int:
    """Past `size` a search repeats itself, which changes no maximum. One exported graph serves every size."""
    # Repeats would change BatchNorm's statistics, and torch 2.7 claims to export whenever it compiles.
    return count if torch.compiler.is_exporting() and not training else at_most(count, size)


def sample_centres(xyz: Tensor, count: int, training: bool) -> Tensor:
    return farthest_point_sample(xyz, _worth_finding(count, xyz.shape[1], training))


def ball_neighbours(xyz: Tensor, centres: Tensor, radius: float, k: int, training: bool) -> Tensor:
    return ball_query(xyz, centres, radius, _worth_finding(k, xyz.shape[1], training))


def nearest_neighbours(features: Tensor, k: int) -> Tensor:
    return knn(features, features, at_most(k, features.shape[1]))


def in_blocks(
    owner: nn.Module, function: Callable[..., Tensor], neighbours: Tensor, width: int, *tensors: Tensor
) -> Tensor:
    """`function(neighbours, *tensors)`, a few clouds at a time where that is faster and changes nothing.

    `width` is the number of channels that it holds for each neighbour.
    """
    if (
        torch.is_grad_enabled()
        or not cpu.has_shortcuts(tensors[0])
        or not all(map(is_rowwise, owner.modules()))
    ):
        return function(neighbours, *tensors)
    step = max(1, _GROUPED_VALUES * torch.get_num_threads() // (neighbours[0].numel() * width))
    blocks = zip(*(tensor.split(step) for tensor in (neighbours, *tensors)), strict=True)
    return torch.cat([function(*block) for block in blocks])


class GroupedMLP(SharedMLP):
    """A shared MLP, max-pooled over each centre's neighbours. Subclasses say what its first layer sees."""

    def over_terms(self, neighbours: Tensor, of_points: Tensor, of_centres: Tensor) -> Tensor:
        """Finish the MLP, given its first linear part as a `(B, N, C)` and a `(B, M, C)` term."""
        return in_blocks(self, self._over_terms, neighbours, of_points.shape[2], of_points, of_centres)

    def over_rows(self, rows: Tensor) -> Tensor:
        """The literal form, on `(B, M, k, in)` rows, for a first layer that must be called."""
        return self.pooled(read_coordinates(self[0], rows), start=1)

    def _over_terms(self, neighbours: Tensor, of_points: Tensor, of_centres: Tensor) -> Tensor:
        first = self[0]
        y = first.finish_linear(group(of_points, neighbours) + of_centres.unsqueeze(2))
        return first.activate(max_pool(y)) if len(self) == 1 else self.pooled(first.activate(y), start=1)


class BallMLP(GroupedMLP):
    """PointNet++'s block: an MLP on the offsets, over `unit`, and features of `k` points in a ball."""

    def __init__(
        self, features: int, widths: Sequence[int], radius: float, k: int, unit: float = 1.0
    ) -> None:
        super().__init__((3 + features, *widths))
        self.radius, self.k, self.unit = radius, k, unit

    def forward(self, xyz: Tensor, features: Tensor, centres: Tensor) -> Tensor:
        """`(B, N, 3)`, `(B, N, F)` and `(B, M, 3)` to `(B, M, out)`."""
        neighbours = ball_neighbours(xyz, centres, self.radius, self.k, self.training)
        xyz, centres = xyz / self.unit, centres / self.unit
        if not takes_shortcuts(self[0]):
            offsets = gather_points(xyz, neighbours) - centres.unsqueeze(2)
            return self.over_rows(torch.cat([offsets, group(features, neighbours)], dim=3))
        if features.shape[2] == 0:
            return in_blocks(self, self._over_offsets, neighbours, self[0].linear.out_features, xyz, centres)
        weight, bias = self[0].linear_part()
        of_features = cpu.linear(features.to(weight.dtype), weight[:, 3:], bias)
        return self.over_terms(
            neighbours, project(xyz, weight[:, :3]) + of_features, project(-centres, weight[:, :3])
        )

    def _over_offsets(self, neighbours: Tensor, xyz: Tensor, centres: Tensor) -> Tensor:
        return self.over_rows(gather_points(xyz, neighbours) - centres.unsqueeze(2))


class EdgeConv(GroupedMLP):
    """DGCNN's block: an MLP on a point and its difference to each of `k` neighbours in feature space."""

    def __init__(
        self, features: int, widths: Sequence[int], k: int, *, reads_coordinates: bool = False
    ) -> None:
        super().__init__((2 * features, *widths), slope=0.2)
        self.k, self.reads_coordinates = k, reads_coordinates

    def forward(self, features: Tensor) -> Tensor:
        """`(B, N, F)` to `(B, N, out)`."""
        neighbours = knn(features, features, _worth_finding(self.k, features.shape[1], self.training))
        if not takes_shortcuts(self[0]):
            differences = group(features, neighbours) - features.unsqueeze(2)
            return self.over_rows(
                torch.cat([differences, features.unsqueeze(2).expand_as(differences)], dim=3)
            )
        weight, bias = self[0].linear_part()
        of_difference, of_point = weight.chunk(2, dim=1)
        linear = project if self.reads_coordinates else cpu.linear
        terms = linear(features, of_difference), linear(features, of_point - of_difference, bias)
        return self.over_terms(neighbours, *terms)
