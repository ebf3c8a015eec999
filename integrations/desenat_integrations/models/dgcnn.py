"""DGCNN (Wang et al., 2019)."""

import torch
from torch import Tensor, nn

from desenat_integrations.models.backbone import Backbone
from desenat_integrations.models.grouping import EdgeConv
from desenat_integrations.models.layers import SharedMLP, classifier, max_pool
from desenat_integrations.models.parts import PartModel, side_by_side


class EdgeEmbedding(nn.ModuleList):
    """EdgeConv blocks, one for each tuple of widths, run in turn; their outputs are concatenated."""

    def __init__(self, in_channels: int, *blocks: tuple[int, ...], k: int) -> None:
        super().__init__()
        for widths in blocks:
            self.append(EdgeConv(in_channels, widths, k, reads_coordinates=len(self) == 0))
            in_channels = widths[-1]

    def forward(self, points: Tensor) -> Tensor:
        outputs = [points]
        for block in self:
            outputs.append(block(outputs[-1]))
        return torch.cat(outputs[1:], dim=2)


class DGCNN(Backbone):
    def __init__(self, num_classes: int, in_channels: int, *, order_independent: bool = False) -> None:
        super().__init__(in_channels, order_independent)
        self.embedding = EdgeEmbedding(in_channels, (64,), (64,), (128,), (256,), k=20)
        self.whole = SharedMLP((512, 1024), slope=0.2)
        self.head = classifier((2048, 512, 256), num_classes, dropout=0.5, slope=0.2)

    def point_features(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.embedding(points), points[..., :3]

    def global_features(self, points: Tensor) -> Tensor:
        rows = self.whole.each(self.embedding(points))
        maxima = max_pool(rows)
        return torch.cat([maxima, rows.mean(dim=1).to(maxima.dtype)], dim=1)


class DGCNNParts(PartModel):
    """The authors' part network, without its spatial transform."""

    def __init__(
        self, num_classes: int, in_channels: int, num_categories: int, *, order_independent: bool = False
    ) -> None:
        super().__init__(in_channels, num_categories, 64, order_independent)
        self.embedding = EdgeEmbedding(in_channels, (64, 64), (64, 64), (64,), k=40)
        self.whole = SharedMLP((192, 1024), slope=0.2)
        self.head = classifier((192 + 1024 + 64, 256, 256, 128), num_classes, dropout=0.5, slope=0.2)

    def segment(self, points: Tensor, category: Tensor) -> Tensor:
        rows = self.embedding(points)
        return self.head(side_by_side(rows, self.whole.pooled(rows)[:, None], category))
