"""Data that a run was not trained on, which must have its channels, and classes that it knows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from desenat_integrations._support.files import PathLike
from desenat_integrations.data import PointDataset
from desenat_integrations.data.classes import class_numbers
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.runs.folder import Run


def reading_as(run: Run, reading: Mapping[str, Any]) -> Run:
    """The run with some of its reading settings replaced, for one command. Its record stays as it is."""
    # Whatever a dataset is sampled by, a run predicts by strata.
    of_scans = {name: reading[name] for name in reading.keys() & {*Preparation.arguments()} - {"sampling"}}
    if reading.get("size") and run.sizes is None:
        raise ValueError(f"{run} was trained without sizes, so it cannot take them (--size)")
    return replace(
        run, settings=run.settings.changed(**reading), preparation=run.preparation.changed(**of_scans)
    )


def shapes_for(run: Run, split: str | None, data: PathLike | None) -> PointDataset:
    """`run.load_data`, labelled by the run's numbers. Shapes that its model cannot answer are refused."""
    shapes = run.load_data(split, data)
    check_channels(run, data or run.settings.data, shapes.channels)
    return by_models_classes(shapes, run.classes)


def by_models_classes(shapes: PointDataset, classes: Sequence[str]) -> PointDataset:
    labels = class_numbers(shapes.classes, classes, shapes.labels)[shapes.labels]
    return replace(shapes, labels=labels, classes=list(classes), category_parts=None)


def check_channels(run: Run, source: PathLike, channels: int) -> None:
    if channels != run.channels:
        raise ValueError(f"the points in {source} have {channels} channels, but {run} takes {run.channels}")
