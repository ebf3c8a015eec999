"""Fitting a benchmark's sets to a model: its up axis, sizes and classes, and the shapes that it has seen."""

import warnings
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from desenat_aug.inference import Model
from desenat_integrations._support.sizes import is_usual
from desenat_integrations.benchmarks import Benchmark
from desenat_integrations.data.signatures import are_among, signatures
from desenat_integrations.inference import Device, count_logits


def as_model_takes(model: Model, sets: Benchmark, keep_seen: bool, device: Device) -> tuple[Benchmark, int]:
    """The sets to score, and how many of the shapes a model from `load_model` was trained on."""
    modules = model.modules() if isinstance(model, nn.Module) else ()
    run: Any = next((module.desenat_run for module in modules if hasattr(module, "desenat_run")), None)
    if run is None or run.sizes is None:
        sets = without_sizes(sets)
    if run is None:
        return sets, 0
    _check_upright(sets, run)
    clouds = sets.load(*sets.sets[0])
    if run.sizes is not None and not sets.has_sizes:
        warnings.warn(f"these sets have no sizes, so {run} answers without the size", stacklevel=3)
    elif run.sizes is not None and is_usual(clouds[:, 0, -1], *run.sizes).float().mean() < 0.5:
        warnings.warn(
            f"most scans have sizes that {run} never saw, so it answers without the size", stacklevel=3
        )
    # It may have been given a head for other classes.
    if count_logits(model, sets.task, clouds[:2], device) == run.outputs:
        sets = sets.renumbered(run.classes)
        # A few test shapes may not show every part that their category has.
        sets.task = sets.task.with_parts(run.category_parts)
    known = [each for each in (signatures(clouds)[:, None], sets.file_signatures) if each is not None]
    seen = are_among(torch.cat(known, 1), run.seen_shapes())
    if seen.any() and not (keep_seen or sets.published):
        if seen.all():
            raise ValueError(
                f"the model was trained on all {len(seen):,} of these shapes, which would flatter it: "
                "test on others, or pass keep_seen=True (--keep-seen)"
            )
        sets = sets.select(np.flatnonzero(~seen).tolist())
    return sets, int(seen.sum())


def without_sizes(sets: Benchmark) -> Benchmark:
    if not (sets.preparation and sets.preparation.size):
        return sets

    def read(corruption: str, severity: int) -> Any:
        points, parts = sets.read(corruption, severity)
        return points[..., :-1].contiguous(), parts

    plain = copy(sets)
    plain.preparation, plain.read = replace(sets.preparation, size=None), read
    return plain


def _check_upright(sets: Benchmark, run: Any) -> None:
    """`load_dataset` takes y for up, where a run may have found another axis in the same files."""
    ours, data = run.preparation.up, Path(run.settings.data)
    is_own = sets.files and data.is_absolute() and Path(sets.files[0]).resolve().is_relative_to(data)
    if is_own and sets.preparation and sets.preparation.up != ours:
        raise ValueError(
            f"these sets were read with {sets.preparation.up} up, and {run} reads the same files with "
            f'{ours} up: pass up="{ours}" to load_dataset'
        )
