"""Test sets that suit a run: read as its training data was, with its classes and channels."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import torch

from desenat_integrations.evaluation.benchmarks import BENCHMARKS, Benchmark
from desenat_integrations.runs import Run
from desenat_integrations.runs.folder import load_benchmark_source


def generated_sets(
    run: Run, benchmark: str, data: Path, *, seed: int = 0, viewpoint: bool = False
) -> Benchmark:
    shapes = load_benchmark_source(replace(run.settings, data=str(data)), benchmark)
    sets = BENCHMARKS[benchmark].generate(
        shapes, seed=seed, num_points=run.settings.num_points, viewpoint=viewpoint
    )
    return _fitted(sets, run, data)


def stored_sets(run: Run, benchmark: str, folder: Path, *, partial: bool = False) -> Benchmark:
    return _fitted(BENCHMARKS[benchmark](folder, partial=partial), run, folder)


def usable_device(name: str) -> torch.device:
    try:
        torch.empty(1, device=name).cpu()
    # A build without CUDA asserts.
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use device {name!r}: {str(error).splitlines()[0]}") from error
    return torch.device(name)


def _fitted(sets: Benchmark, run: Run, source: Path) -> Benchmark:
    """Refuse sets that the run's model cannot answer, and name the classes of those that have no names."""
    channels = sets.load(*sets.sets[0]).shape[2]
    if channels != run.channels:
        raise ValueError(
            f"the points in {source} have {channels} channels, but {run.path} takes {run.channels}"
        )
    # Data without names numbers its classes, and then only their count can be compared.
    named = [names for names in (sets.classes, run.classes) if tuple(names) != _numbered(len(names))]
    if sets.classes and (len(sets.classes) != len(run.classes) or len(named) == 2):
        for number, (theirs, ours) in enumerate(zip_longest(sets.classes, run.classes)):
            if theirs != ours:
                raise ValueError(
                    f"{source} has other classes than {run.path}: {len(sets.classes)} against "
                    f"{len(run.classes)}, and class {number} is {theirs!r} against {ours!r}"
                )
    sets.classes = tuple(named[0] if named else run.classes)
    return sets


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
