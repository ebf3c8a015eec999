"""Matching one list of classes to another by name."""

from collections.abc import Sequence

import torch
from torch import Tensor

from desenat_integrations.data.parts import CategoryParts


def class_numbers(theirs: Sequence[str], ours: Sequence[str], labels: Tensor) -> Tensor:
    """The model's number for each of the data's classes, or -1 for one that it lacks and no label has.

    Where the names differ and one side only numbers its classes, the numbers are kept.
    """
    count = max(len(theirs), int(labels.max()) + 1)
    if (theirs and {*theirs} <= {*ours}) or (are_named(theirs) and are_named(ours)):
        places = {name: number for number, name in enumerate(ours)}
        numbers = torch.tensor([places.get(name, -1) for name in theirs])
    elif are_named(theirs) and len(theirs) != len(ours):
        raise ValueError(
            f"the data has {len(theirs)} classes, and the model {len(ours)} without names to match"
        )
    else:
        numbers = torch.arange(count).masked_fill(torch.arange(count) >= len(ours), -1)
    if len(unknown := labels[numbers[labels] < 0].unique()):
        names = ", ".join(repr(theirs[label]) if theirs else str(label) for label in unknown[:5].tolist())
        known = ", ".join(map(repr, ours[:10])) + ", ..." * (len(ours) > 10)
        raise ValueError(f"the data has other classes than the model: {names} is not among {known}")
    return numbers


def reordered(category_parts: CategoryParts, numbers: Tensor) -> CategoryParts:
    """The data's parts of each category, by the model's `numbers`."""
    by_number = dict(zip(numbers.tolist(), category_parts, strict=False))
    return [by_number.get(number, []) for number in range(max(by_number) + 1)]


def are_named(classes: Sequence[str]) -> bool:
    """Data without names numbers its classes."""
    return any(name != str(number) for number, name in enumerate(classes))
