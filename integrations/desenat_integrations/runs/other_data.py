"""Data that a run was not trained on, which must have its channels and classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from desenat_integrations._support.files import PathLike
from desenat_integrations.data import PointDataset
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.runs.folder import Run


def reading_as(run: Run, reading: Mapping[str, Any]) -> Run:
    """The run with some of its reading settings replaced, for one command. Its record stays as it is."""
    # Whatever a dataset is sampled by, a run predicts by strata.
    of_scans = {name: reading[name] for name in reading.keys() & {*Preparation.arguments()} - {"sampling"}}
    preparation = replace(run.preparation, **of_scans)
    return replace(run, settings=replace(run.settings, **reading), preparation=preparation)


def shapes_for(run: Run, split: str | None, data: PathLike | None) -> PointDataset:
    """`run.load_data`, refusing shapes that the run's model cannot answer."""
    shapes = run.load_data(split, data)
    check_suits(run, data or run.settings.data, shapes.points.shape[2], shapes.classes)
    return shapes


def check_suits(run: Run, source: PathLike, channels: int, classes: Sequence[str]) -> None:
    """`classes` is empty where `source` does not say. Of numbered classes only the count is compared."""
    if channels != run.channels:
        raise ValueError(f"the points in {source} have {channels} channels, but {run} takes {run.channels}")
    if classes and (len(classes) != len(run.classes) or (are_named(classes) and are_named(run.classes))):
        for number, (theirs, ours) in enumerate(zip_longest(classes, run.classes)):
            if theirs != ours:
                raise ValueError(
                    f"{source} has other classes than {run}: {len(classes)} against "
                    f"{len(run.classes)}, and class {number} is {theirs!r} against {ours!r}"
                )


def are_named(classes: Sequence[str]) -> bool:
    """Data without names numbers its classes."""
    return any(name != str(number) for number, name in enumerate(classes))
