"""The shapes that a run's settings name."""

from dataclasses import replace
from typing import Any

from desenat_integrations.data import PointDataset, load_dataset
from desenat_integrations.data.selection import subset_rows
from desenat_integrations.runs.settings import READING, Settings


def load_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> PointDataset:
    """The shapes that `settings` train on, or another split of the same data."""
    split = split or settings.split
    subset = settings.subset if split == settings.split else None
    return read_split(settings, split, settings.num_points, subset=subset, progress=progress)


def read_split(settings: Settings, split: str, num_points: int | None, **options: Any) -> PointDataset:
    """A split of the run's data at any size. `options` are further arguments of `load_dataset`."""
    return load_dataset(settings.data, split, num_points=num_points, **options, **_reading(settings))


def _reading(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in READING}


def take_subset(shapes: PointDataset, count: int | None) -> PointDataset:
    """At most `count` shapes, as `load_dataset(..., subset=count)` chooses them."""
    if count is None or count >= len(shapes):
        return shapes
    index = subset_rows(shapes.labels.numpy(), count).tolist()
    meshes = None if shapes.meshes is None else [shapes.meshes[row] for row in index]
    return replace(shapes, points=shapes.points[index], labels=shapes.labels[index], meshes=meshes)
