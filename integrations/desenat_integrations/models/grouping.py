"""Shared MLPs over each centre's neighbours.

A first layer is linear in a neighbour and in its centre, so it is applied to each point once, before
grouping, and not to each of its k copies.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models import cpu
from desenat_integrations.models.layers import SharedMLP, at_most, max_pool, normalise, take
from desenat_kernels import ball_query, farthest_point_sample

# Grouped values in flight during CPU inference: they stay in the cache, and their memory is reused.
_GROUPED_VALUES = 1 << 19


def precise(x: Tensor) -> Tensor:
    """`x` in float32 at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def sample_centres(xyz: Tensor, count: int) -> Tensor:
    return farthest_point_sample(xyz, at_most(count, xyz.shape[1]))


def ball_neighbours(xyz: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    return ball_query(xyz, centres, radius, at_most(k, xyz.shape[1]))


def in_blocks(
    owner: nn.Module, function: Callable[..., Tensor], values_a_cloud: int, *tensors: Tensor
) -> Tensor:
    """Call `function` on a few clouds at a time, where that is faster and changes nothing."""
    if torch.is_grad_enabled() or not cpu.has_shortcuts(tensors[0]):
        return function(*tensors)
    if any(module.training for module in owner.modules()):
        return function(*tensors)
    step = max(1, _GROUPED_VALUES * torch.get_num_threads() // values_a_cloud)
    blocks = zip(*(tensor.split(step) for tensor in tensors), strict=True)
    return torch.cat([function(*block) for block in blocks])


def project_positions(xyz: Tensor, weight: Tensor) -> Tensor:
    """`xyz @ weight.T`, kept out of autocast: bfloat16 resolves the unit ball to only 0.004."""
    if torch.compiler.is_compiling():
        # Three products fuse into whatever reads them, which a matrix product would not.
        return xyz[..., :1] * weight[:, 0] + xyz[..., 1:2] * weight[:, 1] + xyz[..., 2:] * weight[:, 2]
    with torch.autocast(xyz.device.type, enabled=False):
        return F.linear(xyz, weight.to(xyz.dtype))


class GroupedMLP(SharedMLP):
    """A shared MLP, max-pooled over each centre's neighbours. Subclasses say what its first layer sees."""

    def first_layer(self) -> tuple[Tensor, Tensor | None]:
        """The first layer's weight and, in eval mode, the bias that comes of folding BatchNorm into it."""
        first = self[0]
        return (first.linear.weight, None) if first.norm.training else first.fold()

    def over_terms(self, of_points: Tensor, of_centres: Tensor, neighbours: Tensor) -> Tensor:
        """Finish the MLP, given `first_layer` as a `(B, N, C)` term for points and a `(B, M, C)` one for centres."""

        def finish(of_points: Tensor, of_centres: Tensor, neighbours: Tensor) -> Tensor:
            return self.after_linear(take(of_points, neighbours) + of_centres[:, :, None])

        # The gradient of `take` adds up many rows, for which half precision is too coarse and too slow.
        return in_blocks(
            self, finish, self.grouped_values(neighbours), precise(of_points), of_centres, neighbours
        )

    def after_linear(self, y: Tensor) -> Tensor:
        first, device = self[0], y.device.type
        half = torch.is_autocast_enabled(device) and y.dtype != torch.float64
        y = y.to(torch.get_autocast_dtype(device) if half else first.linear.weight.dtype)
        if first.norm.training:
            y = normalise(first.norm, y)
        return first.activate(max_pool(y)) if len(self) == 1 else self.pooled(first.activate(y), start=1)

    def grouped_values(self, neighbours: Tensor) -> int:
        return neighbours.shape[1] * neighbours.shape[2] * self[0].linear.out_features


class BallMLP(GroupedMLP):
    """PointNet++'s unit: an MLP on the offsets, over `unit`, and features of up to `k` points in a ball."""

    def __init__(
        self, features: int, widths: Sequence[int], radius: float, k: int, unit: float = 1.0
    ) -> None:
        super().__init__((3 + features, *widths))
        self.radius, self.k, self.unit = radius, k, unit

    def forward(self, xyz: Tensor, features: Tensor, centres: Tensor) -> Tensor:  # type: ignore[override]
        """`(B, N, 3)`, `(B, N, F)` and `(B, M, 3)` to `(B, M, out)`."""
        neighbours = ball_neighbours(xyz, centres, self.radius, self.k)
        xyz, centres = xyz / self.unit, centres / self.unit
        if features.shape[2] == 0:
            return self.over_offsets(take(xyz, neighbours) - centres[:, :, None])
        weight, bias = self.first_layer()
        of_points = project_positions(xyz, weight[:, :3]) + cpu.linear(features, weight[:, 3:], bias)
        return self.over_terms(of_points, project_positions(-centres, weight[:, :3]), neighbours)

    def over_offsets(self, offsets: Tensor) -> Tensor:
        if cpu.has_shortcuts(offsets) and self[0].linear.weight.dtype == offsets.dtype:
            return in_blocks(self, self.pooled, self.grouped_values(offsets), offsets)
        weight, bias = self.first_layer()
        y = project_positions(offsets, weight)
        return self.after_linear(y if bias is None else y + bias)
