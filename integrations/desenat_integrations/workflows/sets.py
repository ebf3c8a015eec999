"""A benchmark's sets that suit a run: read as it reads scans, with its channels."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks import CLEAN, Benchmark
from desenat_integrations.benchmarks.deployed import DEPLOYED, deployed_sets
from desenat_integrations.benchmarks.layout import read_manifest
from desenat_integrations.data import PointDataset
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.selection import find_source, select
from desenat_integrations.data.splits import subset_rows
from desenat_integrations.options.reading import AUTO, Reading
from desenat_integrations.runs import Run, Settings
from desenat_integrations.runs.pretrained_models import pretrained_name
from desenat_integrations.runs.shapes import read_split, shapes_fingerprint

# Larger shapes are scans, which would not fit in memory whole. The published datasets have up to 10,000.
_MOST_POINTS = 2**14


def usual_protocol(settings: Settings, split: str = "test") -> str:
    """A published dataset is scored by its benchmark's protocol, and any other as it is deployed."""
    with warnings.catch_warnings(action="ignore"):
        source = find_source(settings.data, split, settings)
    return "official" if source.published else DEPLOYED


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


def generate_sets(
    settings: Settings,
    benchmark: type[Benchmark],
    preparation: Preparation | None = None,
    *,
    protocol: str | None = None,
    split: str = "test",
    subset: int | None = None,
    **options: Any,
) -> Benchmark:
    """The sets of the settings' data, for a model with that `preparation`. `options` go to `generate`."""
    if (protocol or usual_protocol(settings, split)) != DEPLOYED:
        shapes = benchmark_source(settings, benchmark, split, subset)
        return benchmark.generate(shapes, num_points=settings.num_points, **options)
    selection = select(settings.data, split, Reading.of(settings, subset=subset, published=None))
    preparation = preparation or replace(settings.preparation, columns=selection.preparation.columns)
    if preparation.up == AUTO:
        preparation = replace(preparation, up=selection.reading.up, conventions=selection.reading.conventions)
    return deployed_sets(benchmark, replace(selection, preparation=preparation), **options)


def generated_sets(
    run: Run, benchmark: type[Benchmark], data: PathLike | None = None, **options: Any
) -> Benchmark:
    """The sets that `desenat evaluate` scores a run on: of its own test split, or of that of `data`.

    Your own scans get the deployed protocol. `options` are `protocol`, `subset`, `seed` and `viewpoint`.
    """
    data = data or run.data_path()
    sets = generate_sets(run.settings_for(data), benchmark, run.preparation, **options)
    run.check_channels(data, sets.load(*CLEAN).shape[2] - sets.has_sizes)
    return sets


def stored_sets(
    run: Run, benchmark: type[Benchmark], folder: Path, *, up_is_stated: bool, **options: Any
) -> Benchmark:
    """The sets in a folder, if they suit the run."""
    _check_prepared_alike(run, folder, up_is_stated)
    sets = benchmark(folder, **options)
    run.check_channels(folder, sets.load(*sets.sets[0]).shape[2] - sets.has_sizes)
    return sets


def count_shapes(settings: Settings) -> int:
    """The size of the whole test split, which is not read."""
    with warnings.catch_warnings(action="ignore"):
        return len(select(settings.data, "test", Reading.of(settings, subset=None)).rows)


def narrowed(sets: Benchmark, shapes: int | None, listed: str | None) -> Benchmark:
    """So many `shapes`, evenly by class, and the clean set and those of `"jitter,rotate"`, or of `"none"`."""
    if shapes is not None and shapes < len(sets.labels):
        sets = sets.select(subset_rows(sets.labels.numpy(), shapes).tolist())
    if listed is None:
        return sets
    names = [] if listed == "none" else [name.strip() for name in listed.split(",")]
    for name in names:
        check_name("corruption", name, dict.fromkeys(name for name, severity in sets.sets if severity))
    if CLEAN not in sets.sets and not set(names) & sets.corruptions.keys():
        raise ValueError("these files have no clean set, so --corruptions must name one of the benchmark's")
    sets.sets = [key for key in sets.sets if key[0] in (CLEAN[0], "viewpoint", *names)]
    return sets


def _check_prepared_alike(run: Run, folder: Path, up_is_stated: bool) -> None:
    """Refuse sets that `desenat corrupt` read in another way than the run reads scans."""
    manifest, ours = read_manifest(folder), run.preparation
    if manifest is None or pretrained_name(run.path) or manifest.published:
        return
    advice = "Generate them with the run's reading options, or score the scans themselves with --data"
    if manifest.preparation is None:
        if not (ours.up == "y" or up_is_stated or _is_source(run, manifest.source)):
            raise ValueError(
                f"{run} reads scans with {ours.up} up, and {folder} does not say how its own were read. "
                f"{advice}. If its clouds have y up, pass --up y"
            )
        return
    theirs = Preparation(**manifest.preparation)
    theirs = replace(theirs, normalize=theirs.normalize is not False, num_points=ours.num_points)
    named = zip(ours.channel_names, theirs.channel_names, strict=False)
    for name, own, other in (
        *((name, getattr(ours, name), getattr(theirs, name)) for name in Preparation.essential()),
        *(("channel", *pair) for pair in named if all(pair)),
    ):
        if own != other:
            other_data = f". If they are of other scans, with {other} up, pass --up {other}" * (name == "up")
            raise ValueError(
                f"the sets in {folder} were read with {name}={other}, and {run} reads with {name}={own}. "
                f"{advice}{other_data}"
            )


def _is_source(run: Run, fingerprint: str) -> bool:
    with suppress(ValueError, OSError):
        return shapes_fingerprint(run.load_data("test")) == fingerprint
    return False
