"""`edgemax_s` and `edgemax_m`: our own backbones, built for accuracy and robustness per second of training.

As in DeLA (Chen et al., 2023), weights multiply each point once, and neighbours meet only in a maximum.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models.backbone import MaxPoolBackbone
from desenat_integrations.models.coordinates import read_coordinates, read_linear
from desenat_integrations.models.grouping import in_blocks
from desenat_integrations.models.layers import Layer, SharedMLP, call_linear, classifier, max_pool, normalise
from desenat_integrations.models.parts import PartModel, interpolate, nearest_centres
from desenat_kernels import farthest_point_sample, knn, neighbour_max
from desenat_kernels.checks import check_choice
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.distinct import distinct_points

_CANDIDATES, _FINE = 384, 96
_PATCH_POINTS, _NEIGHBOURS = 24, 8
_RESIDUAL_SCALE = 0.3
_PART_POINTS, _PART_CANDIDATES, _PART_FINE, _PART_COARSE = 1024, 576, 192, 48
_PART_PATCH_POINTS = 16
# Offsets from a centre are about a tenth of the unit ball's radius.
_OFFSET_SCALE = 10.0


def sample_centres(xyz: Tensor, counts: Tensor, among: int = _CANDIDATES, count: int = _FINE) -> Tensor:
    """Farthest points among a few evenly spaced ones. Sampling from all would pick every outlier first."""
    candidates = gather_points(xyz, torch.arange(among, device=xyz.device) * counts // among)
    return gather_points(candidates, farthest_point_sample(candidates, count))


class Stem(nn.Module):
    """Describe each centre by its position, and by how far its patch extends in learnt directions."""

    def __init__(self, in_channels: int, width: int, patch_points: int = _PATCH_POINTS) -> None:
        super().__init__()
        self.patch_points = patch_points
        self.directions = nn.Linear(in_channels, width // 2, bias=False)
        self.norm = nn.BatchNorm1d(width // 2)
        self.position = Layer(3, width // 2)
        self.merge = Layer(width, width, slope=1)

    def forward(self, points: Tensor, counts: Tensor, centres: Tensor) -> Tensor:
        """Only the first `counts` points of each cloud are real."""
        real = torch.arange(points.shape[1], device=points.device) < counts
        patches = knn(points[..., :3].where(real[..., None], torch.inf), centres, self.patch_points)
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
        edges = call_linear(self.edge, features)
        features = features + normalise(self.norm, neighbour_max(edges, neighbours) - edges)
        return features + self.mlp(features)


class EdgeMax(MaxPoolBackbone):
    """It reads a cloud as a set, so neither order nor repeats matter, whatever `order_independent` says.

    With `upright=True` it has a second, small head, for `upright_log_odds`.
    """

    width, top, dropout = 64, 512, 0.1
    candidates, fine_centres, coarse_centres = _CANDIDATES, _FINE, 32
    fine_blocks, coarse_blocks = 1, 2

    def __init__(
        self, num_classes: int, in_channels: int, *, order_independent: bool = False, upright: bool = False
    ) -> None:
        check_choice("order_independent", order_independent, (False, True))
        check_choice("upright", upright, (False, True))
        super().__init__(in_channels, order_independent=False)
        width = self.width
        self.stem = Stem(in_channels, width)
        self.fine = Block(width)
        self.more_fine = nn.ModuleList(Block(width) for _ in range(self.fine_blocks - 1))
        self.widen = nn.Linear(width, 2 * width, bias=False)
        self.norm = nn.BatchNorm1d(2 * width)
        self.coarse = nn.ModuleList(Block(2 * width) for _ in range(self.coarse_blocks))
        self.whole = SharedMLP((2 * width, self.top))
        self.head = classifier((self.top, 256), num_classes, self.dropout)
        # Frozen until a method trains it, as DDP refuses a parameter that gets no gradient.
        self.upright = classifier((self.top, 64), 1, 0.0).requires_grad_(False) if upright else None

    def upright_log_odds(self, points: Tensor) -> Tensor:
        """`(B,)` log-odds that each framed cloud stands with y up, rather than on its side or its head.

        They mean something only after training by `scan_damage` with its option `toppled`.
        """
        return self.classify_with_upright(points)[1]

    def classify_with_upright(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and `upright_log_odds`, from one pass."""
        if self.upright is None:
            raise ValueError("this model cannot tell which way is up: it was built without upright=True")
        pooled = self.forward_features(points)
        return self.head(pooled), self.upright(pooled)[:, 0]

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        order, counts = distinct_points(points.detach())
        points = gather_points(points, order)
        centres = sample_centres(points[..., :3], counts, self.candidates, self.fine_centres)
        neighbours = knn(centres, centres, _NEIGHBOURS)
        features = self.stem(points, counts, centres)
        for block in (self.fine, *self.more_fine):
            features = block(features, neighbours)

        # The first farthest points are themselves a farthest-point sample.
        centres, neighbours = centres[:, : self.coarse_centres], neighbours[:, : self.coarse_centres]
        features = normalise(self.norm, neighbour_max(call_linear(self.widen, features), neighbours))
        neighbours = knn(centres, centres, _NEIGHBOURS)
        for block in self.coarse:
            features = block(features, neighbours)
        return features, centres

    def global_features(self, points: Tensor) -> Tensor:
        rows = self.point_features(points)[0]
        if not (rows.is_cpu and torch.is_autocast_enabled("cpu")):
            return self.whole.pooled(rows)
        # The CPU's shortcut for a pooled layer needs float32, and saves more than half precision would.
        with torch.autocast("cpu", enabled=False):
            return self.whole.pooled(rows.to(self.dtype))


class EdgeMaxM(EdgeMax):
    """Wider and deeper, with more centres."""

    width, top, dropout = 96, 768, 0.3
    candidates, fine_centres, coarse_centres = 512, 160, 48
    fine_blocks, coarse_blocks = 2, 3


class PointReader(nn.Module):
    """Give each point logits from its two nearest centres and its offsets from them."""

    def __init__(self, in_channels: int, features: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.centre = Layer(features, width, slope=1)
        self.offset = nn.Linear(in_channels, width, bias=False)
        self.logits = nn.Linear(width, num_classes)

    def forward(self, points: Tensor, centres: Tensor, features: Tensor) -> Tensor:
        nearest, weights = nearest_centres(points[..., :3], centres, 2)
        # The layer is linear in the offset, so it is applied to points and centres apart.
        origins = F.pad(_OFFSET_SCALE * centres, (0, points.shape[2] - 3))
        of_centres = self.centre(features) - read_linear(self.offset, origins)
        points = torch.cat([_OFFSET_SCALE * points[..., :3], points[..., 3:]], 2)
        width = 2 * of_centres.shape[2]
        return in_blocks(self, self._read, nearest, width, of_centres, points, weights)

    def _read(self, nearest: Tensor, of_centres: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        # As flat rows that change in place: these are the model's largest tensors.
        of_points, rows = read_linear(self.offset, points.flatten(0, 1)), of_centres.flatten(0, 1)
        starts = torch.arange(points.shape[0], device=points.device)[:, None] * of_centres.shape[1]
        first, second = (
            rows.index_select(0, (index + starts).flatten()).add_(of_points).relu_()
            for index in nearest.unbind(2)
        )
        hidden = first.lerp(second, weights[..., 1].reshape(-1, 1))
        return self.logits(hidden.to(self.centre.norm.weight.dtype)).unflatten(0, points.shape[:2])


class EdgeMaxParts(PartModel):
    """Neither order nor repeats matter. Up to 1,024 evenly spaced points describe the shape, so a model that
    trained on so many also segments denser clouds.
    """

    def __init__(
        self, num_classes: int, in_channels: int, num_categories: int, *, order_independent: bool = False
    ) -> None:
        check_choice("order_independent", order_independent, (False, True))
        super().__init__(in_channels, num_categories, 64, order_independent=False)
        nn.init.normal_(self.category.weight, std=0.5)
        self.stem = Stem(in_channels, 64, _PART_PATCH_POINTS)
        self.fine = Block(64)
        self.widen = nn.Linear(64, 128, bias=False)
        self.norm = nn.BatchNorm1d(128)
        self.coarse = nn.ModuleList(Block(128) for _ in range(3))
        self.whole = nn.Linear(128, 128, bias=False)
        self.narrow = Layer(128, 64, slope=1)
        self.up = Block(64)
        self.reader = PointReader(in_channels, 64, 32, num_classes)

    def segment(self, points: Tensor, category: Tensor) -> Tensor:
        order, counts = distinct_points(points.detach())
        places = (
            torch.arange(_PART_POINTS, device=points.device) * counts.clamp(min=_PART_POINTS) // _PART_POINTS
        )
        read = gather_points(points, order.gather(1, places.minimum(counts - 1)))
        counts = counts.clamp(max=_PART_POINTS)
        centres = sample_centres(read[..., :3], counts, _PART_CANDIDATES, _PART_FINE)
        neighbours = knn(centres, centres, _NEIGHBOURS)
        features = self.stem(read, counts, centres)
        features = self.fine(features + category.to(features.dtype), neighbours)

        few = centres[:, :_PART_COARSE]
        coarse = normalise(
            self.norm, neighbour_max(call_linear(self.widen, features), neighbours[:, :_PART_COARSE])
        )
        near = knn(few, few, _NEIGHBOURS)
        first, *others = self.coarse
        coarse = first(coarse, near)
        # The blocks that follow see each centre against the whole shape.
        coarse = coarse + self.whole(max_pool(coarse))[:, None]
        for block in others:
            coarse = block(coarse, near)

        features = self.up(features + interpolate(self.narrow(coarse), few, centres), neighbours)
        return self.reader(points, centres, features)
