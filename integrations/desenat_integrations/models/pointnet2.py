"""PointNet++ (Qi et al., 2017): single-scale, multi-scale, and a small one for CPUs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.grouping import BallMLP, sample_centres
from desenat_integrations.models.layers import SharedMLP, classifier
from desenat_integrations.models.parts import PartModel, interpolate, side_by_side
from desenat_kernels.clouds import gather_points


class SetAbstraction(nn.Module):
    """Sample `count` centres and describe each by its neighbours, at one or more scales."""

    def __init__(self, count: int, *scales: BallMLP) -> None:
        super().__init__()
        self.count = count
        self.scales = nn.ModuleList(scales)

    def forward(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centres = gather_points(xyz, sample_centres(xyz, self.count, self.training))
        described = [scale(xyz, features, centres) for scale in self.scales]
        return centres, torch.cat(described, dim=2) if len(described) > 1 else described[0]


class PointNet2(MaxPoolBackbone):
    def __init__(
        self,
        stages: Sequence[SetAbstraction],
        widths: Sequence[int],
        head: nn.Sequential,
        in_channels: int,
        order_independent: bool,
    ) -> None:
        super().__init__(in_channels, order_independent)
        self.stages = nn.ModuleList(stages)
        self.whole = SharedMLP(widths)
        self.head = head

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        xyz, features = points[..., :3], points[..., 3:]
        for stage in self.stages:
            xyz, features = stage(xyz, features)
        return torch.cat([xyz.to(features.dtype), features], dim=2), xyz


def pointnet2_tiny(num_classes: int, in_channels: int, *, order_independent: bool = False) -> PointNet2:
    stages = [
        SetAbstraction(128, BallMLP(in_channels - 3, (32, 64), radius=0.2, k=16, unit=0.2)),
        SetAbstraction(32, BallMLP(64, (64, 128), radius=0.4, k=16, unit=0.4)),
    ]
    head = classifier((256, 128), num_classes, dropout=0.3)
    return PointNet2(stages, (3 + 128, 256), head, in_channels, order_independent)


def _single_scale_stages(in_channels: int) -> list[SetAbstraction]:
    return [
        SetAbstraction(512, BallMLP(in_channels - 3, (64, 64, 128), radius=0.2, k=32)),
        SetAbstraction(128, BallMLP(128, (128, 128, 256), radius=0.4, k=64)),
    ]


def pointnet2_ssg(num_classes: int, in_channels: int, *, order_independent: bool = False) -> PointNet2:
    stages = _single_scale_stages(in_channels)
    head = classifier((1024, 512, 256), num_classes, dropout=0.5)
    return PointNet2(stages, (3 + 256, 256, 512, 1024), head, in_channels, order_independent)


def pointnet2_msg(num_classes: int, in_channels: int, *, order_independent: bool = False) -> PointNet2:
    stages = [
        SetAbstraction(
            512,
            BallMLP(in_channels - 3, (32, 32, 64), radius=0.1, k=16),
            BallMLP(in_channels - 3, (64, 64, 128), radius=0.2, k=32),
            BallMLP(in_channels - 3, (64, 96, 128), radius=0.4, k=128),
        ),
        SetAbstraction(
            128,
            BallMLP(320, (64, 64, 128), radius=0.2, k=32),
            BallMLP(320, (128, 128, 256), radius=0.4, k=64),
            BallMLP(320, (128, 128, 256), radius=0.8, k=128),
        ),
    ]
    head = classifier((1024, 512, 256), num_classes, dropout=0.5)
    return PointNet2(stages, (3 + 640, 256, 512, 1024), head, in_channels, order_independent)


class PointNet2Parts(PartModel):
    """The single-scale encoder, and feature propagation back to every point."""

    def __init__(
        self, num_classes: int, in_channels: int, num_categories: int, *, order_independent: bool = False
    ) -> None:
        super().__init__(in_channels, num_categories, 16, order_independent)
        self.stages = nn.ModuleList(_single_scale_stages(in_channels))
        self.whole = SharedMLP((3 + 256, 256, 512, 1024))
        self.to_coarse = SharedMLP((1024 + 256, 256, 256))
        self.to_fine = SharedMLP((256 + 128, 256, 128))
        self.to_points = SharedMLP((128 + 16 + in_channels, 128, 128, 128))
        self.head = classifier((128, 128), num_classes, dropout=0.5)

    def segment(self, points: Tensor, category: Tensor) -> Tensor:
        fine_xyz, fine = self.stages[0](points[..., :3], points[..., 3:])
        coarse_xyz, coarse = self.stages[1](fine_xyz, fine)
        whole = self.whole.pooled(side_by_side(coarse, coarse_xyz))
        coarse = self.to_coarse.each(side_by_side(coarse, whole[:, None]))
        # In an exported program, the centres of a small cloud repeat.
        first = points.shape[1] if torch.compiler.is_exporting() else None
        fine = self.to_fine.each(side_by_side(fine, interpolate(coarse, coarse_xyz, fine_xyz, first)))
        rows = side_by_side(interpolate(fine, fine_xyz, points[..., :3], first), category, points)
        return self.head(self.to_points.each(rows))
