"""APES (Wu et al., 2023): neighbour-to-point attention, and downsampling that keeps a shape's edges."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_integrations.models.backbone import Backbone
from desenat_integrations.models.dgcnn import EdgeEmbedding
from desenat_integrations.models.grouping import at_most, group, in_blocks, nearest_neighbours
from desenat_integrations.models.layers import SharedMLP, classifier, normalise
from desenat_kernels.checks import check_choice
from desenat_kernels.clouds import gather_points

_WIDTH = 128
_NEIGHBOURS = 32
# Rows of a full attention map that exist at one time.
_MAP_ROWS = 1024


class Attention(nn.Module):
    """Attention from each point to the differences to its neighbours in feature space.

    Keys and values are linear in a difference, so they are projected before grouping. The point's own key
    shifts all of its energies alike, which softmax ignores; and as the weights add up to one, its own value
    can be subtracted after the sum.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projection = nn.Linear(_WIDTH, 3 * _WIDTH, bias=False)

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values."""
        return self.projection(x).chunk(3, dim=2)

    def weights(self, neighbours: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        """`(B, M, k, heads)`, adding up to one over k."""
        products = group(keys, neighbours) * (queries[:, :, None] / (_WIDTH // self.heads) ** 0.5)
        return products.unflatten(3, (self.heads, -1)).sum(dim=4).softmax(dim=2)

    def attend(self, neighbours: Tensor, weights: Tensor, values: Tensor, own_values: Tensor) -> Tensor:
        terms = group(values, neighbours).unflatten(3, (self.heads, -1)) * weights[..., None]
        return (terms.sum(dim=2).flatten(2) - own_values).to(values.dtype)


class AttentionLayer(Attention):
    def __init__(self) -> None:
        super().__init__(heads=4)
        self.attention_norm = nn.BatchNorm1d(_WIDTH)
        self.feed_forward = nn.Sequential(
            nn.Linear(_WIDTH, 512, bias=False), nn.LeakyReLU(0.2), nn.Linear(512, _WIDTH, bias=False)
        )
        self.feed_forward_norm = nn.BatchNorm1d(_WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        attended = in_blocks(
            self, self._attend_all, nearest_neighbours(x, _NEIGHBOURS), _WIDTH, *self.project(x)
        )
        x = normalise(self.attention_norm, x + attended)
        return normalise(self.feed_forward_norm, x + self.feed_forward(x))

    def _attend_all(self, neighbours: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.attend(neighbours, self.weights(neighbours, queries, keys), values, values)


class Downsample(Attention):
    """Keep up to `count` points, and pass on their attention outputs."""

    def __init__(self, count: int) -> None:
        super().__init__(heads=1)
        self.count = count

    def highest(self, scores: Tensor) -> Tensor:
        return scores.argsort(dim=1, descending=True, stable=True)[:, : at_most(self.count, scores.shape[1])]


class GlobalDownsample(Downsample):
    """Keeps the points with the largest column sums of an attention map over the whole cloud."""

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.project(x)
        scaled_keys = keys.detach().mT / _WIDTH**0.5
        blocks = queries.detach().split(_MAP_ROWS, dim=1)
        sums = torch.stack([(block @ scaled_keys).float().softmax(dim=2).sum(dim=1) for block in blocks])
        kept = gather_points(queries, self.highest(sums.sum(dim=0)))
        return F.scaled_dot_product_attention(kept[:, None], keys[:, None], values[:, None])[:, 0]


class LocalDownsample(Downsample):
    """Keeps the points whose attention over their neighbours has the largest standard deviation."""

    def forward(self, x: Tensor) -> Tensor:
        return in_blocks(
            self, self._attend_kept, nearest_neighbours(x, _NEIGHBOURS), _WIDTH, *self.project(x)
        )

    def _attend_kept(self, neighbours: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        weights = self.weights(neighbours, queries, keys)[..., 0]
        # Every row has the same mean, so squares rank the rows as their standard deviations do.
        kept = self.highest((weights.detach() - 1 / weights.shape[2]).square().sum(dim=2))
        return self.attend(
            gather_points(neighbours, kept),
            gather_points(weights, kept)[..., None],
            values,
            gather_points(values, kept),
        )


def _before_pool(linear: bool) -> SharedMLP:
    mlp = SharedMLP((_WIDTH, 1024), slope=1 if linear else 0.2)
    if linear:
        mlp[0].linear = nn.Linear(_WIDTH, 1024)
        mlp[0].add_module("norm", nn.Identity())
    return mlp


class APES(Backbone):
    """`local_features` are those of the first of its three levels, which sees every point."""

    def __init__(
        self,
        downsample: Callable[[int], Downsample],
        num_classes: int,
        in_channels: int,
        *,
        linear_pools: bool = False,
        order_independent: bool = False,
    ) -> None:
        super().__init__(in_channels, order_independent)
        check_choice("linear_pools", linear_pools, (False, True))
        self.embedding = EdgeEmbedding(in_channels, (128, 64), (128, 64), k=_NEIGHBOURS)
        self.attention = AttentionLayer()
        self.whole = _before_pool(linear_pools)
        self.levels = nn.ModuleList(
            nn.Sequential(downsample(count), AttentionLayer()) for count in (1024, 512)
        )
        self.level_outputs = nn.ModuleList(_before_pool(linear_pools) for _ in self.levels)
        self.head = classifier((3 * 1024, 1024, 256), num_classes, dropout=0.5, slope=0.2)

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.attention(self.embedding(points)), points[..., :3]

    def global_features(self, points: Tensor) -> Tensor:
        x, _ = self.point_features(points)
        pooled = [self.whole.pooled(x)]
        for level, output in zip(self.levels, self.level_outputs, strict=True):
            x = level(x)
            pooled.append(cast(SharedMLP, output).pooled(x))
        return torch.cat(pooled, dim=1)


apes_global = partial(APES, GlobalDownsample)
apes_local = partial(APES, LocalDownsample)
