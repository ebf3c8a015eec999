import torch
from torch import nn


class Pointwise(nn.Module):
    """It sees every channel, and the order of the points."""

    def __init__(self, num_classes, in_channels, num_categories=None):
        super().__init__()
        self.linear = nn.Linear(in_channels, num_classes)

    def forward(self, points, categories=None):
        logits = self.linear(points)
        if categories is None:
            return logits.cumsum(1).mean(1)
        return (logits + categories[:, None, None] * logits.amax(1, keepdim=True)).mT


class Branching(Pointwise):
    def forward(self, points):
        return super().forward(points if points.sum() > 0 else -points)


class TwoFaced(Pointwise):
    def forward(self, points):
        return super().forward(points) * (1.02 if torch.compiler.is_exporting() else 1)
