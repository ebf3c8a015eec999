"""The shapes that a run's settings name."""

from dataclasses import replace
from typing import Any

from desenat_integrations.data import DiskDataset, PointDataset, fingerprint, load_dataset, open_dataset
from desenat_integrations.data.selection import subset_rows
from desenat_integrations.runs.settings import READING, Settings
from desenat_integrations.tasks import PARTS

Shapes = PointDataset | DiskDataset


def load_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> PointDataset:
    """The shapes that `settings` train on, or another split of the same data."""
    return read_split(settings, **_choice(settings, split), progress=progress)


def open_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> Shapes:
    """The same shapes, left on disk if the settings say to stream."""
    if not settings.stream:
        return load_shapes(settings, split, progress=progress)
    options = _choice(settings, split) | _reading(settings)
    return open_dataset(settings.data, cache=settings.cache, progress=progress, **options)


def shapes_fingerprint(shapes: Shapes) -> str:
    return (
        shapes.fingerprint
        if isinstance(shapes, DiskDataset)
        else fingerprint(shapes.points, shapes.labels, shapes.parts)
    )


def _choice(settings: Settings, split: str | None) -> dict[str, Any]:
    split = split or settings.split
    subset = settings.subset if split == settings.split else None
    return {"split": split, "num_points": settings.num_points, "subset": subset}


def read_split(settings: Settings, split: str, num_points: int | None, **options: Any) -> PointDataset:
    """A split of the run's data at any size. `options` are further arguments of `load_dataset`."""
    shapes = load_dataset(settings.data, split, num_points=num_points, **options, **_reading(settings))
    if settings.task == PARTS.name:
        # This refuses data without parts.
        PARTS.targets(shapes)
    else:
        shapes.parts = shapes.category_parts = None
    return shapes


def _reading(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in READING}


def take_subset(shapes: PointDataset, count: int | None) -> PointDataset:
    """At most `count` shapes, as `load_dataset(..., subset=count)` chooses them."""
    if count is None or count >= len(shapes):
        return shapes
    index = subset_rows(shapes.labels.numpy(), count).tolist()
    meshes = None if shapes.meshes is None else [shapes.meshes[row] for row in index]
    parts = None if shapes.parts is None else shapes.parts[index]
    return replace(
        shapes, points=shapes.points[index], labels=shapes.labels[index], meshes=meshes, parts=parts
    )
