"""Whether a benchmark's clouds stand as a run's did, and have the sizes that it takes."""

import warnings
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from desenat_integrations._support.sizes import is_usual
from desenat_integrations.benchmarks import Benchmark


def has_sizes(sets: Benchmark) -> bool:
    return bool(sets.preparation and sets.preparation.size)


def as_model_takes(sets: Benchmark, run: Any) -> Benchmark:
    """The sets for the model of `run`, which is None for a model that is not from `load_model`."""
    if run is not None:
        _check_upright(sets, run)
    if run is not None and run.sizes is not None:
        if not has_sizes(sets):
            warnings.warn(f"these sets have no sizes, so {run} answers without", stacklevel=3)
        elif is_usual(sets.load(*sets.sets[0])[:, 0, -1], *run.sizes).float().mean() < 0.5:
            warnings.warn(f"most scans have sizes that {run} never saw, so it answers without", stacklevel=3)
    elif (preparation := sets.preparation) and preparation.size:
        sets, read = copy(sets), sets.read

        def without_sizes(corruption: str, severity: int) -> Any:
            points, parts = read(corruption, severity)
            return points[..., :-1].contiguous(), parts

        sets.preparation, sets.read = replace(preparation, size=None), without_sizes
    return sets


def _check_upright(sets: Benchmark, run: Any) -> None:
    """`load_dataset` takes y for up, where a run may have found another axis in the same files."""
    ours, data = run.preparation.up, Path(run.settings.data)
    is_own = sets.files and data.is_absolute() and Path(sets.files[0]).resolve().is_relative_to(data)
    if is_own and sets.preparation and sets.preparation.up != ours:
        raise ValueError(
            f"these sets were read with {sets.preparation.up} up, and {run} reads the same files with "
            f'{ours} up: pass up="{ours}" to load_dataset'
        )
