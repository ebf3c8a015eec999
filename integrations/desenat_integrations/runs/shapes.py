"""The shapes that a run's settings name."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from desenat_integrations.data import DiskDataset, PointDataset, fingerprint, open_dataset
from desenat_integrations.data.classes import class_numbers
from desenat_integrations.data.loading import read_selection
from desenat_integrations.data.parts import CategoryParts
from desenat_integrations.data.selection import find_source, select
from desenat_integrations.data.splits import subset_rows
from desenat_integrations.options.reading import Reading
from desenat_integrations.runs.settings import Settings
from desenat_integrations.tasks import find_task
from desenat_integrations.tasks.base import Shapes


def load_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> PointDataset:
    """The shapes that `settings` train on, or another split of the same data."""
    split = split or settings.split
    return read_split(settings, split, settings.num_points, _subset(settings, split), progress)


def open_shapes(settings: Settings, split: str | None = None, *, progress: bool = False) -> Shapes:
    """The same shapes, left on disk if the settings say to stream."""
    if not settings.stream:
        return load_shapes(settings, split, progress=progress)
    split = split or settings.split
    reading = Reading.of(settings, subset=_subset(settings, split)).stored()
    return open_dataset(settings.data, split, cache=settings.cache, progress=progress, **reading)


def shapes_fingerprint(shapes: Shapes) -> str:
    if isinstance(shapes, DiskDataset):
        return shapes.fingerprint
    return fingerprint(shapes.points, shapes.labels, shapes.parts)


def _subset(settings: Settings, split: str) -> int | None:
    return settings.subset if split == settings.split else None


def read_split(
    settings: Settings, split: str, num_points: int | None, subset: int | None = None, progress: bool = False
) -> PointDataset:
    """A split of the run's data at any size."""
    selection = select(settings.data, split, Reading.of(settings, num_points=num_points, subset=subset))
    return find_task(settings.task).own(read_selection(selection, selection.scans(progress=progress)))


def renumbered(shapes: PointDataset, classes: Sequence[str]) -> PointDataset:
    """The shapes for a model with these `classes`, which are matched by name."""
    labels = class_numbers(shapes.classes, classes, shapes.labels)[shapes.labels]
    return replace(shapes, labels=labels, classes=list(classes), category_parts=None)


def training_parts(settings: Settings) -> CategoryParts | None:
    """The parts that each category has in the training split, if there is one. A test split may lack some."""

    def read() -> CategoryParts | None:
        with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
            if not find_source(settings.data, "train", settings).published:
                return read_split(settings, "trainval", settings.num_points).category_parts
        return None

    return find_task(settings.task).if_per_point(read)


def take_subset(shapes: PointDataset, count: int | None) -> PointDataset:
    """At most `count` shapes, as `load_dataset(..., subset=count)` chooses them."""
    if count is None or count >= len(shapes):
        return shapes
    return shapes.select(subset_rows(shapes.labels.numpy(), count).tolist())
