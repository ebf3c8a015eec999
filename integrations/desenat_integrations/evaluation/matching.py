"""Matching a benchmark's sets to what a loaded model knows: its classes, and the shapes that it has seen."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from desenat_aug.inference import Model
from desenat_integrations.benchmarks import Benchmark
from desenat_integrations.data.classes import class_numbers, reordered
from desenat_integrations.data.parts import CategoryParts, merged
from desenat_integrations.data.signatures import are_among


class Matched(NamedTuple):
    """The `rows` of the sets to score, and their labels by the model's numbers. `seen` counts the others."""

    rows: Tensor | slice
    labels: Tensor
    classes: tuple[str, ...]
    category_parts: CategoryParts | None
    files: tuple[str, ...]
    seen: int


def match(model: Model, sets: Benchmark, keep_seen: bool) -> Matched:
    """A model that does not come from `load_model` knows nothing, and gets the sets as they are."""
    labels, classes, parts = sets.labels, sets.classes, sets.category_parts
    rows, seen = np.arange(len(labels)), np.zeros(len(labels), bool)
    modules = model.modules() if isinstance(model, nn.Module) else ()
    loaded: Any = next((module for module in modules if hasattr(module, "seen_shapes")), None)
    if loaded is not None:
        numbers = class_numbers(classes, loaded.classes, labels)
        labels, classes = numbers[labels], tuple(loaded.classes)
        if parts is not None and (trained_parts := getattr(loaded, "category_parts", None)):
            # A few test shapes may not show every part that their category has.
            parts = merged(trained_parts, reordered(parts, numbers))
        seen = are_among(sets.signatures(), loaded.seen_shapes())
    if seen.any() and not (keep_seen or sets.published):
        if seen.all():
            raise ValueError(
                f"the model was trained on all {len(seen):,} of these shapes, which would flatter it: "
                "test on others, or pass keep_seen=True (--keep-seen)"
            )
        rows = rows[~seen]
    files = tuple(sets.files[row] for row in rows.tolist()) if sets.files else ()
    chosen = slice(None) if len(rows) == len(seen) else torch.from_numpy(rows)
    return Matched(chosen, labels[chosen], classes, parts, files, int(seen.sum()))
