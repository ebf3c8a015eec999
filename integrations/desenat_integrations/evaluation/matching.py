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
from desenat_integrations.inference import Device, predictor


class Matched(NamedTuple):
    """The `rows` of the sets to score, and their labels by the model's numbers. `seen` counts the others."""

    rows: Tensor | slice
    labels: Tensor
    classes: tuple[str, ...]
    category_parts: CategoryParts | None
    files: tuple[str, ...]
    seen: int


def match(model: Model, sets: Benchmark, keep_seen: bool, device: Device) -> Matched:
    """A model that does not come from `load_model` knows nothing, and gets the sets as they are."""
    labels, classes, parts = sets.labels, sets.classes, sets.category_parts
    rows, seen = np.arange(len(labels)), np.zeros(len(labels), bool)
    modules = model.modules() if isinstance(model, nn.Module) else ()
    run: Any = next((module.desenat_run for module in modules if hasattr(module, "desenat_run")), None)
    if run is not None and _has_its_head(model, sets, run.outputs, device):
        numbers = class_numbers(classes, run.classes, labels)
        labels, classes = numbers[labels], tuple(run.classes)
        if parts is not None and run.category_parts is not None:
            # A few test shapes may not show every part that their category has.
            parts = merged(run.category_parts, reordered(parts, numbers))
    if run is not None:
        seen = are_among(sets.signatures(), run.seen_shapes())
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


def _has_its_head(model: Model, sets: Benchmark, outputs: int, device: Device) -> bool:
    """A loaded model may have been given a head for other classes."""
    with predictor(model, sets.task, None, device, False) as run:
        return run.count_logits(sets.load(*sets.sets[0])[:2]) == outputs
