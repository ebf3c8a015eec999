"""What a reader finds, before any points are read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from desenat_integrations._support.files import PathLike
from desenat_integrations.options.reading import Reading

_BLOCK_BYTES = 2**25
# The stored splits that make up each of ours, in a dataset that has a validation split of its own.
OWN_SPLITS = {
    "train": ["train"],
    "fit": ["train"],
    "val": ["val"],
    "trainval": ["train", "val"],
    "test": ["test"],
}


def stored_split(split: str) -> str:
    """The split to read in a dataset that has only two."""
    return "test" if split == "test" else "train"


class Archive(NamedTuple):
    """An array of clouds in a file.

    Attributes:
        path: The file.
        shape: `(S, N, 3+F)`.
        read: Yields the `(N, 3+F)` clouds of increasing rows, holding only a block of them at a time.
        read_parts: Yields their `(N,)` parts likewise, if the file has any.
    """

    path: Path
    shape: tuple[int, ...]
    read: Callable[[np.ndarray], Iterator[np.ndarray]]
    read_parts: Callable[[np.ndarray], Iterator[np.ndarray]] | None = None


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


def is_published(known: bool, request: Reading) -> bool:
    """`known` says whether the classes are a published dataset's."""
    return known if request.published is None else request.published


def files_of(archives: Sequence[Archive]) -> list[Path]:
    return [archive.path for archive in archives for _ in range(archive.shape[0])]


def blocks(rows: np.ndarray, row_bytes: int) -> list[np.ndarray]:
    """Split increasing rows into groups that each lie within one block of the array."""
    return np.split(rows, np.flatnonzero(np.diff(rows // max(1, _BLOCK_BYTES // row_bytes))) + 1)


def numbered_classes(labels: Sequence[np.ndarray], max_classes: int, path: Path) -> list[str]:
    """Names for data that brings none. Give the labels of every split, so that all splits agree."""
    count = max(int(part.max()) for part in labels) + 1
    if count > max_classes:
        raise ValueError(
            f"{path} has label {count - 1}, which would make {count:,} classes, past "
            f"max_classes={max_classes:,}: number them 0, 1, 2, ..., or raise max_classes= (--max-classes)"
        )
    return [str(label) for label in range(count)]


def check_named(labels: np.ndarray, classes: list[str], path: Path) -> None:
    if labels.max() >= len(classes):
        raise ValueError(f"{path} has label {labels.max()}, but only {len(classes)} classes are named")
