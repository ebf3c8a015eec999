"""PointMetaBase-S (Lin et al., 2023)."""

from itertools import pairwise

from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.coordinates import read_coordinates, read_linear
from desenat_integrations.models.grouping import ball_neighbours, group, in_blocks, sample_centres
from desenat_integrations.models.layers import Layer, SharedMLP, classifier, max_pool
from desenat_kernels.clouds import gather_points


class PositionEncoding(SharedMLP):
    def __init__(self, channels: int) -> None:
        super().__init__((3, 32, 32, channels))

    def forward(self, xyz: Tensor) -> Tensor:
        return self.each(read_coordinates(self[0], xyz), start=1)


class MetaStage(nn.Module):
    """Halve the points. Features are transformed before grouping, and only positions after it."""

    def __init__(self, before: int, after: int, radius: float) -> None:
        super().__init__()
        self.radius, self.width = radius, after
        self.features = nn.Sequential(Layer(before, after // 2), Layer(after // 2, after, slope=1.0))
        self.positions = PositionEncoding(after)
        self.skip = nn.Linear(before, after)

    def forward(self, xyz: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        chosen = sample_centres(xyz, (xyz.shape[1] + 1) // 2, self.training)
        centres = gather_points(xyz, chosen)
        neighbours = ball_neighbours(xyz, centres, self.radius, 32, self.training)
        pooled = in_blocks(self, self._pool, neighbours, self.width, xyz, centres, self.features(features))
        return centres, (pooled + self.skip(gather_points(features, chosen))).relu()

    def _pool(self, neighbours: Tensor, xyz: Tensor, centres: Tensor, features: Tensor) -> Tensor:
        encoded = self.positions((gather_points(xyz, neighbours) - centres[:, :, None]) / self.radius)
        return max_pool(group(features, neighbours).to(encoded.dtype) + encoded)


class PointMetaS(MaxPoolBackbone):
    def __init__(self, num_classes: int, in_channels: int, *, order_independent: bool = False) -> None:
        super().__init__(in_channels, order_independent)
        self.stem = nn.Linear(in_channels, 32)
        widths = pairwise((32, 64, 128, 256, 512))
        self.stages = nn.ModuleList(MetaStage(*pair, 0.15 * 1.5**depth) for depth, pair in enumerate(widths))
        self.whole = SharedMLP((512, 512, 512))
        self.positions = PositionEncoding(512)
        self.head = classifier((512, 512, 256), num_classes, dropout=0.5)

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        xyz = points[..., :3]
        features = read_linear(self.stem, points).to(self.dtype)
        for stage in self.stages:
            xyz, features = stage(xyz, features)
        return features, xyz

    def local_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        rows, xyz = super().local_features(points)
        return rows + self.positions(xyz), xyz

    def global_features(self, points: Tensor) -> Tensor:
        rows, xyz = self.point_features(points)
        return max_pool(self.whole.each(rows) + self.positions(xyz))
