"""Datasets as NumPy archives."""

import math
import struct
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from desenat_integrations._support.files import PathLike, check_format, format_entries, replacing
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.limits import check_size, check_unpacked
from desenat_integrations.data.source import (
    OWN_SPLITS,
    Archive,
    Source,
    blocks,
    check_named,
    files_of,
    numbered_classes,
    stored_split,
)
from desenat_integrations.data.stored import as_labels, check_clouds_layout, read_npy_header, reading
from desenat_integrations.options.reading import ALL, Reading

# The header of a zip's member ends with the lengths of the two fields that precede its data.
_LOCAL_HEADER = struct.Struct("<26xHH")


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
    with reading(path), path.open("rb") as file, NpzFile(file) as archive:
        assert archive.zip is not None
        for member in archive.zip.infolist():
            check_unpacked([path], [member.file_size], request.max_bytes)
            if member.filename.endswith(".npy"):
                with archive.zip.open(member) as stream:
                    read_npy_header(stream, member.file_size)
        if "format" in archive:
            header = {key: str(archive.get(key)) for key in ("format", "version")}
            check_format(path, header, "dataset")
        has_val = "val_points" in archive and not request.skips("val")
        splits = OWN_SPLITS[split] if has_val else [stored_split(split)]
        archives, labels = zip(
            *(_open(path, archive, name, request.max_bytes) for name in splits), strict=True
        )
        classes = archive["classes"].astype(str).reshape(-1).tolist() if "classes" in archive else None
        every = [archive[key] for name in ("train", "val", "test") if (key := f"{name}_labels") in archive]
        every = [as_labels(part, len(part)) for part in every if part.size and classes is None]
        # Whoever called `save_npz` had chosen the channels.
        defaults = {"columns": ALL} if "format" in archive else {}
    if classes is None:
        classes = numbered_classes(every, request.max_classes, path)
    check_named(joined := np.concatenate(labels), classes, path)
    return Source(files_of(archives), joined, classes, archives, defaults=defaults, has_val=has_val)


def _open(path: Path, archive: NpzFile, split: str, max_bytes: int) -> tuple[Archive, np.ndarray]:
    """A split's points, and its labels."""
    assert archive.zip is not None
    if f"{split}_points" not in archive or f"{split}_labels" not in archive:
        raise ValueError(
            f"the {split} split needs arrays named {split}_points and {split}_labels, "
            f"and it has {archive.files}"
        )
    name = f"{split}_points.npy"
    with archive.zip.open(name) as stream:
        shape, fortran, dtype = read_npy_header(stream, size := archive.zip.getinfo(name).file_size)
    check_clouds_layout(shape, dtype)
    if fortran:
        # In Fortran order no shape lies in one place, so the array is read whole.
        check_size(size, max_bytes)
    parts = None
    if f"{split}_parts" in archive:
        member = archive.zip.getinfo(f"{split}_parts.npy")
        with archive.zip.open(member) as stream:
            if read_npy_header(stream, member.file_size)[0] == shape[:2]:
                parts = partial(_read, path, member.filename)
    labels = as_labels(archive[f"{split}_labels"], shape[0])
    return Archive(path, shape, partial(_read, path, name), parts), labels


def _read(path: Path, name: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        member = archive.getinfo(name)
        shape, fortran, dtype = read_npy_header(stream, member.file_size)
        start, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize
        if fortran:
            points = np.frombuffer(stream.read(), dtype).reshape(shape, order="F")
            yield from (points[row] for row in rows)
        elif member.compress_type == zipfile.ZIP_STORED and 2 * len(rows) < shape[0]:
            # zipfile seeks by reading. Going around it also forgoes the checksum, which covers every row.
            with path.open("rb", buffering=0) as file:
                file.seek(member.header_offset)
                start += sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
                for row in rows.tolist():
                    file.seek(start + row * row_bytes)
                    yield np.frombuffer(file.read(row_bytes), dtype).reshape(shape[1:])
        else:
            for block in blocks(rows, row_bytes):
                first, last = int(block[0]), int(block[-1])
                stream.seek(start + first * row_bytes)
                points = np.frombuffer(stream.read((last - first + 1) * row_bytes), dtype).reshape(
                    -1, *shape[1:]
                )
                yield from (points[row - first] for row in block)
            # zipfile compares the checksum on reaching the end.
            while stream.read(2**20):
                pass
