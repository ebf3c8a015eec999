"""The HDF5 releases of ModelNet, ShapeNetPart and ScanObjectNN."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from desenat_integrations.data.limits import check_unpacked
from desenat_integrations.data.published import PUBLISHED_SIZES, SCANOBJECTNN, are_published
from desenat_integrations.data.shapenetpart import read_categories
from desenat_integrations.data.source import (
    OWN_SPLITS,
    Archive,
    Source,
    blocks,
    check_named,
    files_of,
    is_published,
    numbered_classes,
    stored_split,
)
from desenat_integrations.data.stored import as_labels, has_parts, open_hdf5, read_lines, reading, visible
from desenat_integrations.options.reading import Reading

_SHARD = re.compile(r"(?:.*[_-])?(train|val|test)(?:id|idation)?[_-]?(\d*)\.(?:h5|hdf5)", re.IGNORECASE)
_SCAN = re.compile(r"(?:training|test)_objectdataset(.*)\.h5", re.IGNORECASE)


def find_modelnet(folder: Path, split: str, request: Reading) -> Source | None:
    """Read `ply_data_<split><i>.h5` shards, or return `None` if `folder` is no such dataset."""
    if not folder.is_dir():
        return None
    shards = {name: _shards(folder, name) for name in ("train", "test")}
    if not any(shards.values()):
        return None
    for entry in visible(folder):
        if entry.is_dir() and _SHARD.fullmatch(f"{entry.name}.h5") and not request.skips(entry.name):
            raise ValueError(f"{entry} would not be read beside HDF5 files: move it, or skip= (--skip) it")
    # ShapeNetPart's val is part of its protocol.
    val = _shards(folder, "val")
    has_val = bool(val) and (not request.skips("val") or _has_parts(val[0], request.max_bytes))
    shards |= {"val": val} if has_val else {}
    wanted = OWN_SPLITS[split] if has_val else [stored_split(split)]
    if not shards[wanted[0]]:
        raise FileNotFoundError(f"{folder} has no {wanted[0]} split: no ply_data_{wanted[0]}0.h5")
    archives, labels = _open([path for name in wanted for path in shards[name]], request.max_bytes)
    has_published_size = False
    if (folder / "shape_names.txt").exists():
        classes = read_lines(folder / "shape_names.txt")
    elif (folder / "all_object_categories.txt").exists():
        classes = list(read_categories(folder / "all_object_categories.txt").values())
    else:
        others = [path for name in shards if name not in wanted for path in shards[name] if path.exists()]
        every = labels + (_open(others, request.max_bytes)[1] if others else [])
        classes = numbered_classes(every, request.max_classes, folder)
        tested = [path for path in shards["test"] if path.exists()]
        count = sum(map(len, _open(tested, request.max_bytes)[1])) if tested else 0
        has_published_size = (len(classes), count) in PUBLISHED_SIZES
    for archive, part in zip(archives, labels, strict=True):
        check_named(part, classes, archive.path)
    source = Source(files_of(archives), np.concatenate(labels), classes, archives, has_val=has_val)
    if is_published(has_published_size or are_published(classes), request):
        return source._replace(published=True, in_order=True, defaults={"normalize": False})
    return source


def _has_parts(path: Path, max_bytes: int) -> bool:
    with open_hdf5(path, max_bytes) as file:
        return has_parts(file)


def _open(paths: list[Path], max_bytes: int) -> tuple[list[Archive], list[np.ndarray]]:
    """Shards and their labels. What they unpack to counts together, so that many small ones cannot add up."""
    archives, labels, sizes = [], [], []
    for path in paths:
        with open_hdf5(path, max_bytes) as file:
            parts = partial(_read, path, max_bytes, "pid") if has_parts(file) else None
            archives.append(Archive(path, file["data"].shape, partial(_read, path, max_bytes, "data"), parts))
            sizes.append(file["data"].nbytes + file["label"].nbytes)
    with reading(paths[0], f"{paths[0]} and {len(paths) - 1} more" if paths[1:] else None):
        check_unpacked(paths, sizes, max_bytes)
    for archive in archives:
        with open_hdf5(archive.path, max_bytes) as file:
            labels.append(as_labels(np.asarray(file["label"]), archive.shape[0]))
    return archives, labels


def _read(path: Path, max_bytes: int, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    with open_hdf5(path, max_bytes) as file:
        data = file[key]
        for block in blocks(rows, data.nbytes // len(data)):
            first, last = block[0], block[-1]
            # h5py's choice of rows is slow, and worth it only for a few.
            yield from data[block] if 4 * len(block) < last - first else data[first : last + 1][block - first]


def _shards(folder: Path, split: str) -> list[Path]:
    """The shards that a split should have, whether or not they exist."""
    listings = (folder / f"{split}_{name}.txt" for name in ("files", "hdf5_file_list"))
    if listing := next(filter(Path.exists, listings), None):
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


def find_scanobjectnn(path: Path, split: str, request: Reading) -> Source | None:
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
    present = {file.name.lower(): file for file in visible(folder)}
    both = [f"{start}_objectdataset{variant}.h5" for start in ("training", "test")]
    name, other = both if stored_split(split) == "train" else reversed(both)
    archives, (labels,) = _open([file := present.get(name.lower(), folder / name)], request.max_bytes)
    others = _open([present[other.lower()]], request.max_bytes)[1] if other.lower() in present else []
    classes = numbered_classes([labels, *others], request.max_classes, file)
    # The files hold no names, so only their number tells ScanObjectNN from other data in its layout.
    if published := is_published(len(classes) == len(SCANOBJECTNN), request):
        check_named(labels, classes := list(SCANOBJECTNN), file)
    return Source(files_of(archives), labels, classes, archives, published, in_order=published)
