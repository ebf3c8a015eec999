"""Datasets of many shapes a file: the HDF5 of ModelNet, ShapeNetPart and ScanObjectNN, and NumPy archives."""

import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.lib.npyio import NpzFile

from desenat_integrations._support.files import PathLike, check_format, format_entries, replacing
from desenat_integrations.data import stored
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.limits import check_size, check_unpacked
from desenat_integrations.data.published import PUBLISHED_SIZES, SCANOBJECTNN, are_published, is_published
from desenat_integrations.data.source import Archive, Source, stored_splits
from desenat_integrations.data.stored import as_labels, open_hdf5, read_lines, reading, visible
from desenat_integrations.options.reading import ALL, Reading

_SHARD = re.compile(r"(?:.*[_-])?(train|val|test)(?:id|idation)?[_-]?(\d*)\.(?:h5|hdf5)", re.IGNORECASE)
_SCAN = re.compile(r"(?:training|test)_objectdataset(.*)\.h5", re.IGNORECASE)
_BLOCK_BYTES = 2**25


def find_modelnet(folder: Path, split: str, request: Reading) -> Source | None:
    """Read `ply_data_<split><i>.h5` shards, or return `None` if `folder` is no such dataset."""
    shards = {name: _shards(folder, name) for name in ("train", "val", "test")} if folder.is_dir() else {}
    if not (shards.get("train") or shards.get("test")):
        return None
    for entry in visible(folder):
        if entry.is_dir() and _SHARD.fullmatch(f"{entry.name}.h5") and not request.skips(entry.name):
            raise ValueError(f"{entry} would not be read beside HDF5 files: move it, or skip= (--skip) it")
    # ShapeNetPart's val is part of its protocol.
    if request.skips("val") and not any(each.read_parts for each in _open_shards(shards["val"][:1], request)):
        shards["val"] = []
    wanted = stored_splits(split, has_val := bool(shards["val"]))
    if not shards[wanted[0]]:
        raise FileNotFoundError(f"{folder} has no {wanted[0]} split: no ply_data_{wanted[0]}0.h5")
    archives = _open_shards([path for name in wanted for path in shards[name]], request)
    if (names := folder / "shape_names.txt").exists():
        known = are_published(classes := read_lines(names))
    elif (names := folder / "all_object_categories.txt").exists():
        known = are_published(classes := list(stored.read_categories(names).values()))
    else:
        every = {name: _open_shards([*filter(Path.exists, shards[name])], request) for name in shards}
        classes = _numbered([each.labels for own in every.values() for each in own], request, folder)
        known = (len(classes), sum(len(each.labels) for each in every["test"])) in PUBLISHED_SIZES
    source = _joined(archives, classes)._replace(has_val=has_val)
    if is_published(known, request):
        return source._replace(published=True, in_order=True, defaults={"normalize": False})
    return source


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
    name, other = both if split != "test" else reversed(both)
    archives = _open_shards([file := present.get(name.lower(), folder / name)], request)
    others = _open_shards([present[other.lower()]], request) if other.lower() in present else []
    classes = _numbered([each.labels for each in archives + others], request, file)
    # The files hold no names, so only their number tells ScanObjectNN from other data in its layout.
    if is_published(len(classes) == len(SCANOBJECTNN), request):
        return _joined(archives, list(SCANOBJECTNN))._replace(published=True, in_order=True)
    return _joined(archives, classes)


def _open_shards(paths: list[Path], request: Reading) -> list[Archive]:
    """What they unpack to counts together, so that many small ones cannot add up."""
    archives, sizes, limit = [], [], request.max_bytes
    for path in paths:
        with open_hdf5(path, limit) as file:
            sizes.append(file["data"].nbytes + file["label"].nbytes)
    if paths:
        with reading(paths[0], f"{paths[0]} and {len(paths) - 1} more" if paths[1:] else None):
            check_unpacked(paths, sizes, limit)
    for path in paths:
        with open_hdf5(path, limit) as file:
            shape, read = file["data"].shape, partial(_read_shard, path, limit)
            labels = as_labels(np.asarray(file["label"]), shape[0])
            parts = partial(read, "pid") if stored.has_parts(file) else None
            archives.append(Archive(path, shape, labels, partial(read, "data"), parts))
    return archives


def _read_shard(path: Path, max_bytes: int, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    with open_hdf5(path, max_bytes) as file:
        data = file[key]
        # A block at a time, since a compressed chunk holds pieces of many shapes.
        blocks = rows // max(1, _BLOCK_BYTES * len(data) // data.nbytes)
        for block in np.split(rows, np.flatnonzero(np.diff(blocks)) + 1):
            first, last = block[0], block[-1]
            # h5py's choice of rows is slow, and worth it only for a few.
            yield from data[block] if 4 * len(block) < last - first else data[first : last + 1][block - first]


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
    arrays: dict = format_entries("dataset")
    for name, split in splits.items():
        arrays["classes"] = np.array(split.classes, dtype=str)
        arrays[f"{name}_points"] = split.points.contiguous().numpy(force=True)
        arrays[f"{name}_labels"] = split.labels.numpy(force=True)
        if split.parts is not None:
            arrays[f"{name}_parts"] = split.parts.contiguous().numpy(force=True)
    with replacing(path) as temporary:
        np.savez(temporary, **arrays)


def find_npz(path: Path, split: str, request: Reading) -> Source | None:
    """Read `<split>_points`, `<split>_labels` and `classes`, or return `None` if `path` is no `.npz` file."""
    if path.is_dir() or path.suffix.lower() != ".npz":
        return None
    with reading(path), path.open("rb") as file, NpzFile(file) as arrays, zipfile.ZipFile(path) as archive:
        headers = {}
        for member in archive.infolist():
            check_unpacked([path], [member.file_size], request.max_bytes)
            if member.filename.endswith(".npy"):
                with archive.open(member) as stream:
                    headers[member.filename[:-4]] = stored.read_npy_header(stream, member.file_size)
        if is_ours := "format" in arrays:
            check_format(path, {key: str(arrays.get(key)) for key in ("format", "version")}, "dataset")
        archives, has_val = [], "val_points" in arrays and not request.skips("val")
        for name in stored_splits(split, has_val):
            points, labels, parts = (f"{name}_{kind}" for kind in ("points", "labels", "parts"))
            if not {points, labels} <= {*headers}:
                raise ValueError(f"it needs arrays named {points} and {labels}, and has {arrays.files}")
            shape, fortran, dtype = headers[points]
            stored.check_clouds_layout(shape, dtype)
            check_size(fortran * math.prod(shape) * dtype.itemsize, request.max_bytes)
            read, checked = partial(_read_member, path), as_labels(arrays[labels], shape[0])
            read_parts = partial(read, parts) if parts in headers and headers[parts][0] == shape[:2] else None
            archives.append(Archive(path, shape, checked, partial(read, points), read_parts))
        if "classes" in arrays:
            classes = arrays["classes"].astype(str).reshape(-1).tolist()
        else:
            every = [arrays[key] for key in headers.keys() & {"train_labels", "val_labels", "test_labels"}]
            classes = _numbered([as_labels(each, len(each)) for each in every if each.size], request, "it")
    # Whoever called `save_npz` had chosen the channels.
    return _joined(archives, classes)._replace(defaults={"columns": ALL} if is_ours else {}, has_val=has_val)


def _read_member(path: Path, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(name := f"{key}.npy") as stream:
        shape, fortran, dtype = stored.read_npy_header(stream, archive.getinfo(name).file_size)
        if fortran:
            # No shape lies in one place, so the array is read whole.
            yield from np.frombuffer(stream.read(), dtype).reshape(shape, order="F")[rows]
            return
        # Every row is read, so that zipfile compares the checksum.
        for is_wanted in np.isin(np.arange(shape[0]), rows):
            content = stream.read(math.prod(shape[1:]) * dtype.itemsize)
            if is_wanted:
                yield np.frombuffer(content, dtype).reshape(shape[1:])


def _numbered(labels: Sequence[np.ndarray], request: Reading, name: object) -> list[str]:
    """Names for data that brings none. Give the labels of every split, so that all splits agree."""
    count, most = max(int(part.max()) for part in labels) + 1, request.max_classes
    if count > most:
        raise ValueError(
            f"{name} has label {count - 1}, which would make {count:,} classes, past "
            f"max_classes={most:,}: number them 0, 1, 2, ..., or raise max_classes= (--max-classes)"
        )
    return [str(label) for label in range(count)]


def _joined(archives: list[Archive], classes: list[str]) -> Source:
    for path, _, labels, *_ in archives:
        if labels.max() >= len(classes):
            raise ValueError(f"{path} has label {labels.max()}, but only {len(classes)} classes are named")
    files = [each.path for each in archives for _ in each.labels]
    return Source(files, np.concatenate([each.labels for each in archives]), classes, archives)
