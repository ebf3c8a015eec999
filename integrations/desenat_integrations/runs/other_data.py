"""Data that a run was not trained on, which must have its channels and classes."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import torch
from torch import Tensor

from desenat_integrations._support.files import PathLike
from desenat_integrations.data import PointDataset
from desenat_integrations.data.clouds import ReadOptions
from desenat_integrations.data.loading import load_file
from desenat_integrations.data.stored import MAX_BYTES
from desenat_integrations.runs.folder import Run


def shapes_for(run: Run, split: str | None, data: PathLike | None) -> PointDataset:
    """`run.load_data`, refusing shapes that the run's model cannot answer."""
    shapes = run.load_data(split, data)
    check_suits(run, data or run.settings.data, shapes.points.shape[2], shapes.classes)
    return shapes


def clouds_for(run: Run, files: Sequence[Path], *, z_up: bool | None = None) -> Tensor:
    """Files of one shape each, read as in training. A model of xyz alone ignores further columns."""
    options = ReadOptions(
        num_points=run.settings.num_points,
        normalize=run.settings.normalize is not False,
        z_up=run.settings.z_up if z_up is None else z_up,
        xyz_only=run.channels == 3,
        max_bytes=MAX_BYTES,
    )
    clouds = [load_file(file, options) for file in files]
    for file, cloud in zip(files, clouds, strict=True):
        check_suits(run, file, cloud.shape[1], ())
    return torch.stack(clouds)


def check_suits(run: Run, source: PathLike, channels: int, classes: Sequence[str]) -> None:
    """`classes` is empty where `source` does not say. Of numbered classes only the count is compared."""
    if channels != run.channels:
        raise ValueError(
            f"the points in {source} have {channels} channels, but {run.path} takes {run.channels}"
        )
    if classes and (len(classes) != len(run.classes) or (are_named(classes) and are_named(run.classes))):
        for number, (theirs, ours) in enumerate(zip_longest(classes, run.classes)):
            if theirs != ours:
                raise ValueError(
                    f"{source} has other classes than {run.path}: {len(classes)} against "
                    f"{len(run.classes)}, and class {number} is {theirs!r} against {ours!r}"
                )


def are_named(classes: Sequence[str]) -> bool:
    """Data without names numbers its classes."""
    return any(name != str(number) for number, name in enumerate(classes))
