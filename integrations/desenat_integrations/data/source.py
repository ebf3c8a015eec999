"""What a reader finds, before any points are read."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from desenat_integrations._support.files import PathLike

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


class Request(NamedTuple):
    """The arguments of `load_dataset` that bear on finding the shapes."""

    max_bytes: int
    max_classes: int
    suffixes: tuple[str, ...]
    test_share: float | None
    split_seed: int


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
        even_order: Whether the first points of a cloud cover the whole shape, as in the published datasets.
        normalized: Whether the clouds are by convention used as stored.
        drawn: Whether the split was drawn by `test_share`.
        has_val: Whether the dataset has a validation split of its own, so that none is held out.
        columns: The columns to read beside the parts, unless the user chooses.
        part_column: The column of each file that holds its parts.
    """

    files: Sequence[PathLike]
    labels: np.ndarray
    classes: list[str]
    archives: Sequence[Archive] = ()
    even_order: bool = False
    normalized: bool = False
    drawn: bool = False
    has_val: bool = False
    columns: tuple[int, ...] = ()
    part_column: int | None = None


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
