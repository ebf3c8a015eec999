import torch
from torch import nn


class Pointwise(nn.Module):
    def __init__(self, num_classes, num_categories):
        super().__init__()
        self.point, self.category = nn.Linear(3, num_classes), nn.Embedding(num_categories, num_classes)

    def forward(self, points, categories):
        return (self.point(points) + self.category(categories)[:, None]).mT


class Thresholds(nn.Module):
    """A point's part is the number of `edges` below its x."""

    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.zeros(2))

    def forward(self, points, categories):
        return nn.functional.one_hot((points[..., :1] > self.edges).sum(2), 3).mT.float()
