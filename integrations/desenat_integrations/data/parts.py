"""Labels of points, and which parts each category has."""

from collections.abc import Sequence
from itertools import accumulate, zip_longest

import numpy as np

UNLABELLED = -1
# The parts that each category has, by number.
CategoryParts = list[list[int]]

_SHAPENET = {
    **{"airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3, "knife": 2},
    **{"lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3, "skateboard": 3},
    "table": 3,
}
SHAPENET_CATEGORIES = tuple(_SHAPENET)
SHAPENET_PARTS = tuple(
    range(end - count, end)
    for count, end in zip(_SHAPENET.values(), accumulate(_SHAPENET.values()), strict=True)
)


def as_parts(values: np.ndarray, max_classes: int) -> np.ndarray:
    """Stored labels of points as int64. Every negative one becomes `UNLABELLED`, as does a lone 255."""
    if values.dtype.kind not in "iu" and not (np.isfinite(values).all() and (values % 1 == 0).all()):
        raise ValueError("the parts must be whole numbers: from 0, or negative for a point without one")
    # It is -1 as a byte, and no part unless the numbers come near it.
    if not ((values > 127) & (values != 255)).any():
        values = np.where(values == 255, np.int16(UNLABELLED), values)
    if values.max() >= max_classes:
        raise ValueError(
            f"it has part {values.max():.0f}, past max_classes={max_classes:,}: number the parts "
            "0, 1, 2, ..., or raise max_classes= (--max-classes)"
        )
    return np.where(values < 0, UNLABELLED, values.clip(min=0).astype(np.int64))


def find_category_parts(labels: np.ndarray, parts: np.ndarray, categories: int) -> CategoryParts:
    """The parts that `(S, N)` points have in each category, or all of ShapeNetPart's if they are of it."""
    by_category = (parts[labels == category] for category in range(categories))
    found = [np.flatnonzero(np.bincount(own[own >= 0])).tolist() for own in by_category]
    shapenet = [list(own) for own in SHAPENET_PARTS]
    return shapenet if categories == len(shapenet) and merged(shapenet, found) == shapenet else found


def merged(first: CategoryParts, second: CategoryParts) -> CategoryParts:
    """The parts that each category has in either."""
    return [sorted({*own, *other}) for own, other in zip_longest(first, second, fillvalue=list[int]())]


def count_parts(category_parts: CategoryParts) -> int:
    """How many logits a point needs."""
    return 1 + max((part for own in category_parts for part in own), default=-1)


def check_category_parts(category_parts: object, categories: int) -> None:
    if not (
        isinstance(category_parts, Sequence)
        and len(category_parts) == categories
        and all(isinstance(own, list) for own in category_parts)
        and all(type(part) is int and part >= 0 for own in category_parts for part in own)
    ):
        raise ValueError(
            f"category_parts must hold a list of part numbers for each of {categories} categories"
        )
