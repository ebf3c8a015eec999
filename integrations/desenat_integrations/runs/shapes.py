"""The shapes that a run's settings name."""

from dataclasses import replace
from typing import Any

import torch

from desenat_integrations.data import PointDataset, load_dataset
from desenat_integrations.runs.settings import Settings


def load_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> PointDataset:
    """The shapes that `settings` train on, or another split of the same data."""
    split = split or settings.split
    shapes = read_split(settings, split, settings.num_points, progress)
    return take_subset(shapes, settings.subset if split == settings.split else None)


def read_split(
    settings: Settings, split: str, num_points: int | None, progress: bool = False
) -> PointDataset:
    options: dict[str, Any] = {
        "normalize": settings.normalize,
        "z_up": settings.z_up,
        "xyz_only": settings.xyz_only,
    }
    return load_dataset(settings.data, split, num_points=num_points, progress=progress, **options)


def take_subset(shapes: PointDataset, count: int | None) -> PointDataset:
    """At most `count` shapes, always the same, with each class in its own proportion."""
    if count is None or count >= len(shapes):
        return shapes
    evenly = torch.arange(count) * len(shapes) // count
    index = shapes.labels.argsort(stable=True)[evenly].sort().values
    meshes = None if shapes.meshes is None else [shapes.meshes[row] for row in index.tolist()]
    return replace(shapes, points=shapes.points[index], labels=shapes.labels[index], meshes=meshes)
