"""What is found of a dataset before any points are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from desenat_integrations._support.files import PathLike

SPLITS = ("train", "fit", "val", "trainval", "test")


def stored_splits(split: str, has_val: bool = False) -> list[str]:
    """The dataset's own splits that one of `SPLITS` is taken from."""
    if has_val and split in ("val", "trainval"):
        return ["val"] if split == "val" else ["train", "val"]
    return ["test" if split == "test" else "train"]


class Archive(NamedTuple):
    """An `(S, N, 3+F)` array of clouds in a file, and their `(S,)` labels.

    `read` yields the clouds of increasing rows without holding them all, and `read_parts` their parts.
    """

    path: Path
    shape: tuple[int, ...]
    labels: np.ndarray
    read: Callable[[np.ndarray], Iterator[np.ndarray]]
    read_parts: Callable[[np.ndarray], Iterator[np.ndarray]] | None


class Source(NamedTuple):
    """One split of a dataset.

    Attributes:
        files: The file that holds each shape.
        labels: `(S,)` int64.
        classes: The name of each class.
        archives: The arrays that hold the shapes, in order, or none where each file is one shape.
        published: Whether it is a published dataset, which is read and scored by its own protocol.
        in_order: Whether that protocol takes each cloud's first points.
        defaults: The reading options that it has unless the user gives others.
        drawn: Whether it holds every shape, from which `test_share` draws the splits.
        has_val: Whether the dataset has a validation split of its own, so that none is held out.
    """

    files: Sequence[PathLike]
    labels: np.ndarray
    classes: list[str]
    archives: Sequence[Archive] = ()
    published: bool = False
    in_order: bool = False
    defaults: Mapping[str, Any] = {}
    drawn: bool = False
    has_val: bool = False
