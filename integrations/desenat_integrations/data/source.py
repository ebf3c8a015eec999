"""What a reader finds, before it becomes a `PointDataset`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Source(NamedTuple):
    """One split of a dataset.

    Attributes:
        files: The file that holds each shape.
        labels: `(S,)` int64.
        classes: The name of each class.
        clouds: Each shape's `(N, 3+F)` points, or `None` where each file is one shape, yet to be read.
        even_order: Whether the first points of a cloud cover the whole shape, as in the published datasets.
        normalized: Whether the clouds are by convention used as stored.
    """

    files: list[Path]
    labels: np.ndarray
    classes: list[str]
    clouds: Sequence[np.ndarray] | None = None
    even_order: bool = False
    normalized: bool = False


def numbered_classes(labels: Sequence[np.ndarray]) -> list[str]:
    """Names for data that brings none. Give the labels of every split, so that all splits agree."""
    return [str(label) for label in range(max(int(part.max()) for part in labels) + 1)]


def check_named(labels: np.ndarray, classes: list[str], path: Path) -> None:
    if labels.max() >= len(classes):
        raise ValueError(f"{path} has label {labels.max()}, but only {len(classes)} classes are named")
