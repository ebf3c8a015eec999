"""Networks from outside the project, as `--model outside_nets:FACTORY` finds them."""

import atexit
import os

import torch
from torch import nn


class Small(nn.Module):
    """It has BatchNorm and dropout, so that a resumed run needs its buffers and its random state."""

    def __init__(self, num_classes, in_channels=3, width=16):
        super().__init__()
        self.points = nn.Linear(in_channels, width)
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, num_classes))

    def forward(self, points):
        return self.head(self.points(points).relu().amax(1))


class Frozen(Small):
    """Keeps BatchNorm's statistics, as when a trained model is fine-tuned."""

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.head[0].running_var.fill_(2)
        self.head[0].running_mean.fill_(3)

    def train(self, mode=True):
        super().train(mode).head[0].eval()
        return self


class Counting(Small):
    """Calls `Counting.on_step(model, number)` before each training pass."""

    on_step = None

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.register_buffer("passes", torch.tensor(0))

    def forward(self, points):
        if self.training:
            self.passes += 1
            if Counting.on_step:
                Counting.on_step(self, int(self.passes))
        return super().forward(points)


class Deep(Counting):
    """It has a hidden matrix, for Muon."""

    def __init__(self, num_classes):
        super().__init__(num_classes)
        self.hidden = nn.Linear(16, 16)
        self.points.register_forward_hook(lambda _, __, features: self.hidden(features))


class LazyAndTied(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.first, self.second, self.third = (
            nn.LazyLinear(num_classes),
            *[nn.Linear(num_classes, num_classes)] * 2,
        )

    def forward(self, points):
        return self.third(self.second(self.first(points).amax(1)))


class Editing(Small):
    """Halves its input, in place or not."""

    def __init__(self, num_classes, in_place):
        super().__init__(num_classes)
        self.in_place = in_place

    def forward(self, points):
        return super().forward(points.div_(2) if self.in_place else points / 2)


def forty_logits(num_classes):
    return Small(40)


_reporting = []


def reporting(num_classes):
    """When its process ends, the first network that this made saves its parameters as `rank<N>.pt`."""
    model = Small(num_classes)
    if not _reporting:
        _reporting.append(model)
        atexit.register(lambda: torch.save(dict(model.named_parameters()), f"rank{os.environ['RANK']}.pt"))
    return model


class Memoriser(nn.Sequential):
    """Wide enough to learn random labels by heart."""

    def __init__(self, num_classes):
        super().__init__(nn.Linear(3, 256), nn.Linear(256, num_classes))

    def forward(self, points):
        return self[1]((6 * self[0](points)).sin().mean(1) * 4)
