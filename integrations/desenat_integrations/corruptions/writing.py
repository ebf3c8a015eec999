"""Generating a whole benchmark into a folder."""

from dataclasses import asdict, dataclass
from pathlib import Path

from desenat_integrations._support.files import PathLike, read_json, write_json
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations.corruptions import layouts
from desenat_integrations.corruptions.catalogue import CORRUPTIONS, NEEDS_MESHES
from desenat_integrations.corruptions.generate import clean_points, corrupt
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS
from desenat_integrations.data import PointDataset, fingerprint
from desenat_integrations.data.stored import visible

_MANIFEST, _KIND, _VERSION = "generated.json", "benchmark", 1


@dataclass(frozen=True)
class Manifest:
    """How a folder was generated. The official folders have none. `source` is the dataset's fingerprint."""

    benchmark: str
    seed: int
    num_points: int
    classes: list[str]
    source: str


def read_manifest(folder: PathLike) -> Manifest | None:
    """The manifest of a folder that `write_benchmark` wrote, or `None` for any other."""
    path = Path(folder) / _MANIFEST
    if not path.exists():
        return None
    try:
        return Manifest(**read_json(path, _KIND, _VERSION))
    except TypeError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def write_benchmark(
    dataset: PointDataset,
    benchmark: str,
    out: PathLike,
    *,
    seed: int = 0,
    num_points: int = OFFICIAL_POINTS,
    progress: bool = False,
) -> tuple[str, ...]:
    """Write the clean set and every corrupted set of `dataset` in the benchmark's official layout.

    A second call with the same arguments writes only what is missing. A folder that holds anything else is
    refused.

    Returns:
        The corruptions that were left out because `dataset` has no meshes.
    """
    check_name("benchmark", benchmark, CORRUPTIONS)
    out = Path(out)
    # First, so that unusable clouds or arguments leave nothing behind.
    clean = clean_points(dataset.points, benchmark, seed=seed, num_points=num_points)
    source = fingerprint(dataset.points, dataset.labels)
    _claim(out, Manifest(benchmark, int(seed), int(num_points), dataset.classes, source))
    left_out = tuple(
        name for name in CORRUPTIONS[benchmark] if name in NEEDS_MESHES and dataset.meshes is None
    )
    to_write = [
        key
        for key in layouts.all_sets(benchmark)
        if key[0] not in left_out and not layouts.is_written(out, benchmark, *key)
    ]
    for name, severity in with_progress(to_write, "Corrupting", show=progress):
        if (name, severity) == layouts.CLEAN:
            points = clean
        else:
            points = corrupt(
                dataset.points,
                f"{benchmark}/{name}",
                severity,
                seed=seed,
                num_points=num_points,
                meshes=dataset.meshes,
            )
        layouts.write_set(out, benchmark, name, severity, points, dataset.labels)
    return left_out


def _claim(out: Path, manifest: Manifest) -> None:
    """Mark `out` as generated before it holds any set, unless it already is, in the same way."""
    found = read_manifest(out)
    if found is None:
        if out.exists() and visible(out):
            raise FileExistsError(f"{out} already holds other files: choose a new or empty folder")
        write_json(out / _MANIFEST, _KIND, _VERSION, asdict(manifest))
    elif found != manifest:
        differences = ", ".join(
            key for key, value in asdict(found).items() if value != getattr(manifest, key)
        )
        raise FileExistsError(
            f"{out} was generated with other settings ({differences}): choose another folder"
        )
