"""PointNet (Qi et al., 2017)."""

import torch
from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.coordinates import read_coordinates
from desenat_integrations.models.layers import SharedMLP, classifier
from desenat_kernels.checks import check_choice


class Alignment(nn.Module):
    """A T-Net: multiplies `(B, N, C)` rows by a C×C matrix that it predicts for each cloud."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.encoder = SharedMLP((channels, 64, 128, 1024))
        self.head = classifier((1024, 512, 256), channels * channels, dropout=0.0)

    def forward(self, x: Tensor) -> Tensor:
        change = self.head(self.encoder.pooled(read_coordinates(self.encoder[0], x), start=1))
        with torch.autocast(x.device.type, enabled=False):
            return x + x @ change.unflatten(1, (x.shape[2], x.shape[2])).to(x.dtype)


class PointNet(MaxPoolBackbone):
    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        *,
        input_transform: bool = False,
        feature_transform: bool = False,
        order_independent: bool = False,
    ) -> None:
        super().__init__(in_channels, order_independent)
        check_choice("input_transform", input_transform, (False, True))
        check_choice("feature_transform", feature_transform, (False, True))
        self.pointwise = not (input_transform or feature_transform)
        self.input_transform = Alignment(3) if input_transform else None
        self.stem = SharedMLP((in_channels, 64, 64))
        self.feature_transform = Alignment(64) if feature_transform else nn.Identity()
        self.whole = SharedMLP((64, 64, 128, 1024))
        self.head = classifier((1024, 512, 256), num_classes, dropout=0.3)

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        xyz = points[..., :3]
        if self.input_transform is not None:
            points = torch.cat([self.input_transform(xyz), points[..., 3:]], dim=2)
        features = self.stem.each(read_coordinates(self.stem[0], points), start=1)
        return self.feature_transform(features), xyz
