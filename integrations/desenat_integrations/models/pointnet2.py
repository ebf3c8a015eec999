"""PointNet++ (Qi et al., 2017): single-scale, multi-scale, and a small one for CPUs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.grouping import BallMLP, sample_centres
from desenat_integrations.models.layers import SharedMLP, classifier
from desenat_kernels.clouds import gather_points


class SetAbstraction(nn.Module):
    """Sample `count` centres and describe each by its neighbours, at one or more scales."""

    def __init__(self, count: int, *scales: BallMLP) -> None:
        super().__init__()
        self.count = count
        self.scales = nn.ModuleList(scales)

    def forward(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centres = gather_points(xyz, sample_centres(xyz, self.count))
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

    def describe(self, points: Tensor) -> tuple[Tensor, Tensor]:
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


def pointnet2_ssg(num_classes: int, in_channels: int, *, order_independent: bool = False) -> PointNet2:
    stages = [
        SetAbstraction(512, BallMLP(in_channels - 3, (64, 64, 128), radius=0.2, k=32)),
        SetAbstraction(128, BallMLP(128, (128, 128, 256), radius=0.4, k=64)),
    ]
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
