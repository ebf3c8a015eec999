"""What the built-in backbones have in common."""

import torch
from torch import Tensor, nn

from desenat_integrations.models.layers import SharedMLP
from desenat_integrations.models.size import SizeEmbedding
from desenat_kernels.checks import check_choice, check_points
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.order import canonical_order


class Backbone(nn.Module):
    """Maps `(B, N, in_channels)` points to `(B, num_classes)` logits.

    A subclass gives `point_features`, the `whole` MLP that precedes the global pooling, and the `head`.
    """

    whole: SharedMLP
    head: nn.Sequential
    pointwise = False
    """Whether row i of `local_features` depends on point i alone in eval mode."""

    def __init__(self, in_channels: int, order_independent: bool) -> None:
        super().__init__()
        check_choice("order_independent", order_independent, (False, True))
        self.in_channels = in_channels
        self.order_independent = order_independent
        self.size: SizeEmbedding | None = None

    def add_size(self, least: float, most: float) -> None:
        """Also take one further channel, which holds the cloud's real radius, or 0 where that is unknown."""
        first = next(part for part in self.head.modules() if isinstance(part, nn.Linear))
        self.size = SizeEmbedding(first.in_features, least, most)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.forward_features(points))

    def forward_features(self, points: Tensor) -> Tensor:
        """The `(B, D)` input of the head."""
        return self._with_size(self.global_features(self._prepare(points))[:, None], points)[:, 0]

    def local_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The `(B, M, D)` rows that the global pooling sees, and the `(B, M, 3)` points at their centres.

        Unless the model is `pointwise`, the rows need not be in the points' order, even where M is N.
        """
        rows, positions = self.point_features(self._prepare(points))
        # Adding the same to every row adds it to their maximum.
        rows = self.whole.each(rows)
        return self._with_size(rows, points) if isinstance(self, MaxPoolBackbone) else rows, positions

    def global_features(self, points: Tensor) -> Tensor:
        """One `(B, D)` descriptor of each cloud."""
        return self.whole.pooled(self.point_features(points)[0])

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The input of `whole`, and the xyz of each of its rows."""
        raise NotImplementedError

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _with_size(self, rows: Tensor, points: Tensor) -> Tensor:
        if self.size is None or points.shape[2] == self.in_channels:
            return rows
        radii = points[..., -1].detach().float()
        # Mixing and clutter bring in points of other clouds, so in training the median counts.
        radius = radii.sort(1).values[:, radii.shape[1] // 2] if self.training else radii[:, 0]
        return rows + self.size(radius)[:, None]

    def _prepare(self, points: Tensor) -> Tensor:
        check_points(points)
        if self.size is not None and points.shape[2] == self.in_channels + 1:
            points = points[..., :-1]
        if points.shape[2] != self.in_channels:
            raise ValueError(
                f"points must be (B, N, {self.in_channels}), for a model with "
                f"in_channels={self.in_channels}, got {tuple(points.shape)}"
            )
        points = points.to(torch.promote_types(self.dtype, torch.float32))
        if self.order_independent and not self.pointwise:
            return gather_points(points, canonical_order(points.detach()))
        return points


class MaxPoolBackbone(Backbone):
    """A backbone whose logits are `classify_pooled(local_features(points)[0].amax(1))`."""

    def classify_pooled(self, pooled: Tensor) -> Tensor:
        """`(K, D)` maxima to `(K, num_classes)` logits."""
        return self.head(pooled)
