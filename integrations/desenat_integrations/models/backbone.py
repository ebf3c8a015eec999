"""What the built-in backbones have in common."""

from torch import Tensor, nn

from desenat_integrations.models.layers import take
from desenat_kernels.checks import check_choice, check_points
from desenat_kernels.geometry.order import canonical_order


class Backbone(nn.Module):
    """Maps `(B, N, in_channels)` points to `(B, num_classes)` logits. Subclasses give `encode` and `head`."""

    head: nn.Module

    def __init__(self, in_channels: int, order_independent: bool) -> None:
        super().__init__()
        check_choice("order_independent", order_independent, (False, True))
        self.in_channels = in_channels
        self.order_independent = order_independent

    def forward(self, points: Tensor) -> Tensor:
        self._check(points)
        if self.order_independent:
            points = take(points, canonical_order(points.detach()))
        return self.head(self.encode(points))

    def encode(self, points: Tensor) -> Tensor:
        """One `(B, D)` descriptor of each cloud."""
        raise NotImplementedError

    def _check(self, points: Tensor) -> None:
        check_points(points)
        if points.shape[2] != self.in_channels:
            raise ValueError(
                f"points must be (B, N, {self.in_channels}), as the model has in_channels={self.in_channels}, "
                f"got {tuple(points.shape)}"
            )
