"""Generating a whole benchmark into a folder."""

from dataclasses import fields
from pathlib import Path

from filelock import FileLock, Timeout

from desenat_integrations._support.files import PathLike, write_bytes
from desenat_integrations._support.progress import with_progress
from desenat_integrations.benchmarks.base import Benchmark
from desenat_integrations.benchmarks.layout import Manifest, read_manifest
from desenat_integrations.data import PointDataset, fingerprint
from desenat_integrations.data.stored import visible


def write_benchmark(
    dataset: PointDataset,
    benchmark: type[Benchmark],
    out: PathLike,
    *,
    seed: int = 0,
    num_points: int | None = None,
    progress: bool = False,
) -> tuple[str, ...]:
    """Write the clean set and every corrupted set of `dataset` in the benchmark's layout.

    A second call with the same arguments writes only what is missing. A folder that holds anything else is
    refused, and so is one that another process is writing.

    Returns:
        The corruptions that were left out because `dataset` has no meshes.
    """
    out, num_points = Path(out), benchmark.usual_points if num_points is None else num_points
    # First, so that unusable clouds or arguments leave nothing behind.
    sets = benchmark.generate(dataset, seed=seed, num_points=num_points)
    source = fingerprint(dataset.points, dataset.labels, sets.task.own(dataset).parts)
    known = dataset.file_signatures
    manifest = Manifest(
        benchmark.name,
        int(seed),
        int(num_points),
        dataset.classes,
        source,
        sets.generator or 1,
        sets.category_parts,
        None if dataset.preparation is None else dataset.preparation.stored(),
        dataset.published,
        None if known is None else " ".join(f"{value:.2f}" for value in known.flatten().tolist()),
    )
    try:
        out.mkdir(parents=True, exist_ok=True)
        with FileLock(out / ".lock", timeout=0):
            _claim(out, manifest)
            _write_missing(sets, out, progress)
    except Timeout:
        raise ValueError(
            f"another process is writing {out}. If it stops, the same command finishes it"
        ) from None
    except OSError as error:
        if error.errno is None:
            raise
        message = f"cannot write {out}: {error.strerror}. Once that is mended, the same command finishes it"
        raise type(error)(message) from error
    return tuple(name for name in benchmark.corruptions if (name, 1) not in sets.sets)


def _claim(out: Path, manifest: Manifest) -> None:
    """Mark `out` as generated before it holds any set, unless it already is, in the same way."""
    found = read_manifest(out)
    if found is None:
        if visible(out):
            raise FileExistsError(f"{out} already holds other files: choose a new or empty folder")
        manifest.save(out)
    elif found != manifest:
        names = [each.name for each in fields(found) if each.compare]
        differences = ", ".join(name for name in names if getattr(found, name) != getattr(manifest, name))
        raise FileExistsError(f"{out} was made with other settings ({differences}): choose another folder")


def _write_missing(sets: Benchmark, out: Path, progress: bool) -> None:
    layout, labels = sets.layout, sets.labels.numpy()
    for file, content in layout.shared_files(labels).items():
        if not (out / file).exists():
            write_bytes(out / file, content)
    missing = [name for name in sets.sets if not (out / layout.file_name(*name)).exists()]
    for name in with_progress(missing, "Corrupting", show=progress):
        points, *parts = (each.numpy(force=True) for each in sets.load_with_parts(*name) if each is not None)
        write_bytes(out / layout.file_name(*name), layout.encode(points, labels, *parts))
        # Or the next set would be made beside this one.
        del points, parts
