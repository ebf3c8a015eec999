"""A benchmark's sets that suit a run: read as its training data was, with its classes and channels."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from desenat_integrations.benchmarks import Benchmark
from desenat_integrations.data import PointDataset
from desenat_integrations.data.parts import merged
from desenat_integrations.runs import Run, Settings
from desenat_integrations.runs.other_data import are_named, check_suits
from desenat_integrations.runs.shapes import read_split

# Larger shapes are scans, which would not fit in memory whole. The published datasets have up to 10,000.
_MOST_POINTS = 2**14


def benchmark_source(
    settings: Settings, benchmark: type[Benchmark], split: str = "test", subset: int | None = None
) -> PointDataset:
    """The shapes to generate a benchmark from: all their points, if it draws a random subset of them."""
    if benchmark.random_subset:
        # Shapes of unequal size can be read only at the run's size.
        with suppress(ValueError):
            stored = read_split(settings, split, None, subset=1).points.shape[1]
            if settings.num_points <= stored <= _MOST_POINTS:
                return read_split(settings, split, None, subset=subset)
    return read_split(settings, split, settings.num_points, subset=subset)


def generated_sets(
    run: Run, benchmark: type[Benchmark], data: Path, *, seed: int = 0, viewpoint: bool = False
) -> Benchmark:
    shapes = benchmark_source(replace(run.settings, data=str(data)), benchmark)
    sets = benchmark.generate(shapes, seed=seed, num_points=run.settings.num_points, viewpoint=viewpoint)
    return suit_to(run, sets, data)


def suit_to(run: Run, sets: Benchmark, source: Path) -> Benchmark:
    """Refuse sets that the run's model cannot answer, and name the classes of those that have no names."""
    check_suits(run, source, sets.load(*sets.sets[0]).shape[2], sets.classes)
    if not are_named(sets.classes):
        sets.classes = tuple(run.classes)
    if sets.category_parts is not None and run.category_parts is not None:
        # A few test shapes may not show every part that their category has.
        sets.category_parts = merged(run.category_parts, sets.category_parts)
    return sets
