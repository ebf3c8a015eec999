"""Test sets that suit a run: read as its training data was, with its classes and channels."""

from dataclasses import replace
from pathlib import Path

from desenat_integrations.evaluation.benchmarks import BENCHMARKS, Benchmark
from desenat_integrations.runs import Run
from desenat_integrations.runs.other_data import are_named, check_suits
from desenat_integrations.runs.shapes import load_benchmark_source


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


def _fitted(sets: Benchmark, run: Run, source: Path) -> Benchmark:
    """Refuse sets that the run's model cannot answer, and name the classes of those that have no names."""
    check_suits(run, source, sets.load(*sets.sets[0]).shape[2], sets.classes)
    if not are_named(sets.classes):
        sets.classes = tuple(run.classes)
    return sets
