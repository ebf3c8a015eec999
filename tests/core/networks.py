"""Small networks for the tests of the training step."""

import torch
from torch import nn


class Pooled(nn.Module):
    def __init__(self, classes=5, activation=torch.tanh):
        super().__init__()
        self.activation = activation
        self.lift, self.head = nn.Linear(3, 8), nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, classes))

    def forward(self, points):
        return self.head(self.activation(self.lift(points)).amax(1))
