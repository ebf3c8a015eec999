"""Datasets as NumPy archives."""

from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from desenat_integrations._support.files import PathLike, check_format, replacing
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.source import Source, check_named, numbered_classes
from desenat_integrations.data.stored import as_labels, check_clouds, check_size, reading

_VERSION = 1


def save_npz(path: PathLike, *, train: PointDataset | None = None, test: PointDataset | None = None) -> None:
    """Write one or both splits to a `.npz` file that `load_dataset` reads. Meshes are left out."""
    path = Path(path)
    splits = {name: split for name, split in (("train", train), ("test", test)) if split is not None}
    if path.suffix != ".npz":
        raise ValueError(f"path must end in .npz, got {path}")
    if not splits:
        raise ValueError("give train=, test= or both")
    if train is not None and test is not None and train.classes != test.classes:
        raise ValueError(f"train and test must share their classes, got {train.classes} and {test.classes}")
    arrays: dict = {"format": "desenat-dataset", "version": _VERSION}
    for name, split in splits.items():
        arrays["classes"] = np.array(split.classes, dtype=str)
        arrays[f"{name}_points"] = split.points.numpy(force=True)
        arrays[f"{name}_labels"] = split.labels.numpy(force=True)
    with replacing(path) as partial:
        np.savez(partial, **arrays)


def find_npz(path: Path, split: str, max_bytes: int) -> Source | None:
    """Read `<split>_points`, `<split>_labels` and `classes`, or return `None` if `path` is no `.npz` file."""
    if path.is_dir() or path.suffix.lower() != ".npz":
        return None
    with reading(path), path.open("rb") as file, NpzFile(file) as archive:
        assert archive.zip is not None
        check_size(max((member.file_size for member in archive.zip.infolist()), default=0), max_bytes)
        if "format" in archive:
            header = {key: str(archive.get(key)) for key in ("format", "version")}
            check_format(path, header, "dataset", _VERSION)
        if f"{split}_points" not in archive or f"{split}_labels" not in archive:
            raise ValueError(
                f"the {split} split needs arrays named {split}_points and {split}_labels, "
                f"and it has {archive.files}"
            )
        points = archive[f"{split}_points"]
        check_clouds(points)
        labels = as_labels(archive[f"{split}_labels"], len(points))
        if "classes" in archive:
            classes = archive["classes"].astype(str).reshape(-1).tolist()
        else:
            every = [archive[key] for key in ("train_labels", "test_labels") if key in archive]
            classes = numbered_classes([as_labels(part, len(part)) for part in every if part.size])
    check_named(labels, classes, path)
    return Source([path] * len(points), labels, classes, list(points))
