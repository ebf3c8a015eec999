"""Networks small enough to keep their runs as fixtures."""

from torch import nn


class Net(nn.Sequential):
    def __init__(self, num_classes, in_channels):
        super().__init__(nn.Linear(in_channels, 16), nn.ReLU(), nn.Linear(16, num_classes))

    def forward(self, points, categories=None):
        logits = super().forward(points)
        return logits.amax(1) if categories is None else logits.mT
