"""The searches, and PointNet++ on top of them, as they are usually written in plain torch."""

from itertools import pairwise

import torch
from torch import nn


def looped_sampling(points, count):
    batch, size, _ = points.shape
    chosen = torch.zeros(batch, count, dtype=torch.int64)
    nearest, clouds = torch.full((batch, size), torch.inf), torch.arange(batch)
    for step in range(1, count):
        latest = points[clouds, chosen[:, step - 1]]
        nearest = torch.minimum(nearest, (points - latest[:, None]).square().sum(dim=2))
        chosen[:, step] = nearest.argmax(dim=1)
    return chosen


def sorted_ball_query(points, centres, radius, k):
    size = points.shape[1]
    hits = torch.where(torch.cdist(centres, points) < radius, torch.arange(size), size).sort().values[..., :k]
    return torch.where(hits < size, hits, hits[..., :1])


def shared_mlp(*widths):
    layers = (
        [nn.Conv2d(a, b, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU(inplace=True)]
        for a, b in pairwise(widths)
    )
    return nn.Sequential(*(part for layer in layers for part in layer))


class PlainSSG(nn.Module):
    """`pointnet2_ssg`, with its weights in the same order."""

    def __init__(self, num_classes=40):
        super().__init__()
        self.stages = nn.ModuleList([shared_mlp(3, 64, 64, 128), shared_mlp(131, 128, 128, 256)])
        self.whole = shared_mlp(259, 256, 512, 1024)
        self.head = nn.Sequential(
            shared_mlp(1024, 512),
            nn.Dropout(0.5),
            shared_mlp(512, 256),
            nn.Dropout(0.5),
            nn.Flatten(),
            nn.Linear(256, num_classes),
        )

    def forward(self, xyz):
        clouds, features = torch.arange(len(xyz))[:, None], xyz[..., :0]
        for mlp, (count, radius, k) in zip(self.stages, [(512, 0.2, 32), (128, 0.4, 64)], strict=True):
            centres = xyz[clouds, looped_sampling(xyz, count)]
            found = clouds[..., None], sorted_ball_query(xyz, centres, radius, k)
            grouped = torch.cat([xyz[found] - centres[:, :, None], features[found]], dim=3)
            xyz, features = centres, mlp(grouped.permute(0, 3, 1, 2)).max(dim=3).values.transpose(1, 2)
        rows = torch.cat([xyz, features], dim=2).transpose(1, 2)[..., None]
        return self.head(self.whole(rows).max(dim=2, keepdim=True).values)
