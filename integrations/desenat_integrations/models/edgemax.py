"""`edgemax_s`: our own backbone, built for accuracy and robustness per second of training.

As in DeLA (Chen et al., 2023), weights multiply each point once, and neighbours meet only in a maximum.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.coordinates import read_coordinates, read_linear
from desenat_integrations.models.layers import Layer, SharedMLP, classifier, normalise
from desenat_kernels import farthest_point_sample, knn, neighbour_max
from desenat_kernels.checks import check_choice
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.distinct import distinct_points

_CANDIDATES, _FINE, _COARSE = 384, 96, 32
_PATCH_POINTS, _NEIGHBOURS = 24, 8
_RESIDUAL_SCALE = 0.3


def sample_centres(xyz: Tensor, counts: Tensor) -> Tensor:
    """Farthest points among a few evenly spaced ones. Sampling from all would pick every outlier first."""
    candidates = gather_points(xyz, torch.arange(_CANDIDATES, device=xyz.device) * counts // _CANDIDATES)
    return gather_points(candidates, farthest_point_sample(candidates, _FINE))


class Stem(nn.Module):
    """Describe each centre by its position, and by how far its patch extends in learnt directions."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.directions = nn.Linear(in_channels, width // 2, bias=False)
        self.norm = nn.BatchNorm1d(width // 2)
        self.position = Layer(3, width // 2)
        self.merge = Layer(width, width, slope=1)

    def forward(self, points: Tensor, counts: Tensor, centres: Tensor) -> Tensor:
        """Only the first `counts` points of each cloud are real."""
        real = torch.arange(points.shape[1], device=points.device) < counts
        patches = knn(points[..., :3].where(real[..., None], torch.inf), centres, _PATCH_POINTS)
        patches = patches.where(patches < counts[..., None], patches[..., :1])
        origins = read_linear(self.directions, F.pad(centres, (0, points.shape[2] - 3)))
        extents = neighbour_max(read_linear(self.directions, points), patches) - origins
        positions = read_coordinates(self.position, centres)
        return self.merge(torch.cat([normalise(self.norm, extents.to(positions.dtype)).relu(), positions], 2))


class Block(nn.Module):
    """Add the largest difference to any neighbour, channel by channel, and then an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.edge = nn.Linear(width, width, bias=False)
        self.norm = nn.BatchNorm1d(width)
        last = Layer(width, width, slope=1)
        self.mlp = nn.Sequential(Layer(width, width), last)
        for norm in (self.norm, last.norm):
            nn.init.constant_(norm.weight, _RESIDUAL_SCALE)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        edges = self.edge(features)
        features = features + normalise(self.norm, neighbour_max(edges, neighbours) - edges)
        return features + self.mlp(features)


class EdgeMax(MaxPoolBackbone):
    """It reads a cloud as a set, so neither order nor repeats matter, whatever `order_independent` says."""

    def __init__(self, num_classes: int, in_channels: int, *, order_independent: bool = False) -> None:
        check_choice("order_independent", order_independent, (False, True))
        super().__init__(in_channels, order_independent=False)
        self.stem = Stem(in_channels, 64)
        self.fine = Block(64)
        self.widen = nn.Linear(64, 128, bias=False)
        self.norm = nn.BatchNorm1d(128)
        self.coarse = nn.ModuleList(Block(128) for _ in range(2))
        self.whole = SharedMLP((128, 512))
        self.head = classifier((512, 256), num_classes, dropout=0.1)

    def describe(self, points: Tensor) -> tuple[Tensor, Tensor]:
        order, counts = distinct_points(points.detach())
        points = gather_points(points, order)
        centres = sample_centres(points[..., :3], counts)
        neighbours = knn(centres, centres, _NEIGHBOURS)
        features = self.fine(self.stem(points, counts, centres), neighbours)

        # The first farthest points are themselves a farthest-point sample.
        centres = centres[:, :_COARSE]
        features = normalise(self.norm, neighbour_max(self.widen(features), neighbours[:, :_COARSE]))
        neighbours = knn(centres, centres, _NEIGHBOURS)
        for block in self.coarse:
            features = block(features, neighbours)
        return features, centres

    def encode(self, points: Tensor) -> Tensor:
        rows = self.describe(points)[0]
        if not (rows.is_cpu and torch.is_autocast_enabled("cpu")):
            return self.whole.pooled(rows)
        # The CPU's shortcut for a pooled layer needs float32, and saves more than half precision would.
        with torch.autocast("cpu", enabled=False):
            return self.whole.pooled(rows.to(self.dtype))
