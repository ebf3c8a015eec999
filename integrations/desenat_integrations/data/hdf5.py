"""The HDF5 releases of ModelNet and ScanObjectNN."""

import re
from pathlib import Path, PureWindowsPath

import numpy as np

from desenat_integrations.data.source import Source, check_named, numbered_classes
from desenat_integrations.data.stored import read_hdf5, read_lines, visible

_SHARD = re.compile(r"(?:.*[_-])?(train|test)[_-]?(\d*)\.(?:h5|hdf5)", re.IGNORECASE)
_SCAN = re.compile(r"(?:training|test)_objectdataset(.*)\.h5", re.IGNORECASE)
_SCAN_CLASSES = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"


def find_modelnet(folder: Path, split: str, max_bytes: int) -> Source | None:
    """Read `ply_data_<split><i>.h5` shards, or return `None` if `folder` is no such dataset."""
    if not folder.is_dir():
        return None
    shards = {name: _shards(folder, name) for name in ("train", "test")}
    if not any(shards.values()):
        return None
    if not shards[split]:
        raise FileNotFoundError(f"{folder} has no {split} split: no ply_data_{split}0.h5")
    parts = [(path, *read_hdf5(path, max_bytes)) for path in shards[split]]
    if (folder / "shape_names.txt").exists():
        classes = read_lines(folder / "shape_names.txt")
    else:
        others = [path for name in shards if name != split for path in shards[name] if path.exists()]
        classes = numbered_classes(
            [labels for *_, labels in parts] + [read_hdf5(path, max_bytes)[1] for path in others]
        )
    for path, _, labels in parts:
        check_named(labels, classes, path)
    return Source(
        [path for path, points, _ in parts for _ in points],
        np.concatenate([labels for *_, labels in parts]),
        classes,
        [cloud for _, points, _ in parts for cloud in points],
        even_order=True,
        normalized=True,
    )


def _shards(folder: Path, split: str) -> list[Path]:
    """The shards that a split should have, whether or not they exist."""
    listing = folder / f"{split}_files.txt"
    if listing.exists():
        # The lists keep the path at which their author held the folder.
        listed = [folder / PureWindowsPath(line).name for line in read_lines(listing)]
        return listed if any(path.suffix.lower() in (".h5", ".hdf5") for path in listed) else []
    matches = [match for path in visible(folder) if (match := _SHARD.fullmatch(path.name))]
    matches = sorted((m for m in matches if m[1].lower() == split), key=lambda m: int(m[2] or 0))
    names = [match[0] for match in matches]
    numbers = {int(match[2]) for match in matches if match[2]}
    if gaps := set(range(len(numbers))) - numbers:
        last = matches[-1]
        names.append(f"{last[0][: last.start(2)]}{min(gaps)}{last[0][last.end(2) :]}")
    return [folder / name for name in names]


def find_scanobjectnn(path: Path, split: str, max_bytes: int) -> Source | None:
    """Read one variant of ScanObjectNN, named by either of its files or by a folder; else return `None`."""
    if path.is_dir():
        inner = (path, path / "main_split", path / "h5_files" / "main_split")
        files = [file for folder in inner if folder.is_dir() for file in visible(folder)]
    else:
        files = [path]
    variants = {match[1]: file.parent for file in files if (match := _SCAN.fullmatch(file.name))}
    if not variants:
        return None
    if len(variants) > 1:
        names = ", ".join(f"test_objectdataset{variant}.h5" for variant in variants)
        raise ValueError(f"{path} holds several variants of ScanObjectNN: give the path of one of {names}")
    ((variant, folder),) = variants.items()
    name = f"{'training' if split == 'train' else 'test'}_objectdataset{variant}.h5"
    file = next((file for file in visible(folder) if file.name.lower() == name.lower()), folder / name)
    points, labels = read_hdf5(file, max_bytes)
    check_named(labels, _SCAN_CLASSES.split(), file)
    return Source([file] * len(points), labels, _SCAN_CLASSES.split(), list(points), even_order=True)
