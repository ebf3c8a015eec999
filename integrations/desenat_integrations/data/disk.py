"""Datasets that stay on disk: parsed once into a cache file, from which batches are read.

It holds the float32 points of each shape in turn. An index beside it describes them, with a CRC-32 for each.
"""

import hashlib
import json
import math
import os
import shutil
import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from torch import Tensor
from torch.utils.data import Dataset

from desenat_integrations._support.files import PathLike, replacing
from desenat_integrations._support.migrations import version_of
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.data.dataset import start_fingerprint
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.selection import Selection, select
from desenat_integrations.data.signatures import WIDTH, file_signatures, signatures
from desenat_integrations.options.reading import Reading

# It rises when the layout changes, or when a reader gives other points for the same file.
_VERSION = version_of("cache")


@dataclass(eq=False, repr=False)
class DiskDataset(Dataset[tuple[Tensor, Tensor]]):
    """Labelled clouds in a cache file, as `open_dataset` gives them.

    An integer index gives `(points, label)`, and a sequence of rows gives the batch `(points, labels)`. No
    file stays open or mapped, so the dataset can go to workers however they are started.

    Attributes:
        file: The cache file.
        shape: `(S, N, 3+F)`, the shape that the points would have in memory.
        labels: `(S,)` int64, indices into `classes`.
        classes: The name of each class.
        fingerprint: What `fingerprint` gives for the same data in memory.
        preparation: How the clouds were read.
    """

    file: Path
    shape: tuple[int, int, int]
    labels: Tensor
    classes: list[str]
    fingerprint: str
    preparation: Preparation
    _checksums: np.ndarray

    def signatures(self) -> Tensor:
        """As `PointDataset.signatures`."""
        return read_tensors(self.file.with_suffix(".index"), "cache")[0]["signatures"]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Sequence[int] | np.ndarray | Tensor) -> tuple[Tensor, Tensor]:
        rows = np.asarray(index)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"rows must be integers, got {rows.dtype}")
        labels = self.labels[torch.from_numpy(rows.astype(np.int64))]
        points = np.empty((rows.size, *self.shape[1:]), np.float32)
        try:
            file = self.file.open("rb", buffering=0)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the cache {self.file} was deleted, or replaced after its dataset changed: open it again"
            ) from None
        with file:
            for cloud, row in zip(points, rows.ravel().tolist(), strict=True):
                file.seek(row % len(self) * cloud.nbytes)
                size = file.readinto(cloud.data)
                if size != cloud.nbytes or zlib.crc32(cloud.data) != self._checksums[row]:
                    raise ValueError(f"the cache {self.file} is damaged at shape {row}: delete it")
        return torch.from_numpy(points).view(*rows.shape, *self.shape[1:]), labels

    def __repr__(self) -> str:
        shapes, count, channels = self.shape
        return (
            f"DiskDataset({shapes} shapes, {count} points, {channels} channels, {len(self.classes)} classes)"
        )


def open_dataset(
    path: PathLike,
    split: str = "train",
    *,
    cache: PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> DiskDataset:
    """Open one split of a dataset without holding its points in memory.

    The first call reads the shapes one at a time into a cache file as large as their float32 points. Later
    calls reuse it, until a file or an option changes. Of processes that start together, one writes it.

    Args:
        path: As for `load_dataset`.
        split: As for `load_dataset`.
        cache: The folder for cache files. The default is `$DESENAT_CACHE`, or else the user's cache folder.
        progress: Show a bar on a terminal while the cache is written.
        **options: Any other argument of `load_dataset`.
    """
    import filelock

    home = Path(path).expanduser().resolve()
    selection = select(path, split, Reading(**Reading.spelled_out(options)))
    folder = cache_folder(cache)
    if folder.is_relative_to(home):
        raise ValueError(f"the cache {folder} lies inside the dataset: give another with cache= (--cache)")
    choice = selection.reading.stored() | dict.fromkeys(("max_bytes", "max_memory", "max_classes"))
    choice["normalize"] = choice["normalize"] is not False
    key = hashlib.sha256(json.dumps([str(home), split, choice]).encode()).hexdigest()[:24]
    file = folder / f"{key}-{_stamp(selection, Path(path).expanduser().absolute())}.points"
    if shapes := _open(file, selection):
        return shapes
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / f"{key}.lock"):
        if shapes := _open(file, selection):
            return shapes
        # Caches of the files as they were, and what a killed writer left.
        for stale in folder.glob(f"*{key}-*"):
            stale.unlink()
        return _write(file, selection, progress)


def cache_folder(given: PathLike | None = None) -> Path:
    cache = given or os.environ.get("DESENAT_CACHE") or platformdirs.user_cache_path("desenat", False)
    return Path(cache).expanduser().resolve()


def _stamp(selection: Selection, home: Path) -> str:
    """A hash that changes with the choice of shapes, and with any of their files."""
    source, rows = selection.source, selection.rows
    digest = hashlib.sha256(f"{_VERSION} {source.in_order}".encode())
    digest.update(rows.tobytes() + source.labels[rows].tobytes())
    for file, _ in groupby(source.files[row] for row in rows):
        stat = os.stat(file)  # noqa: PTH116
        name = str(file).removeprefix(str(home))
        # The change time tells of a copy that kept its size and modification time.
        digest.update(os.fsencode(f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n"))
    return digest.hexdigest()[:24]


def _write(file: Path, selection: Selection, progress: bool) -> DiskDataset:
    selection.check_memory(1)
    checksums = np.empty(len(selection.rows), np.int64)
    known = torch.empty(len(checksums), 3, WIDTH, dtype=torch.float32, device="cpu")
    with replacing(file) as partial, partial.open("wb") as out:
        for index, scan in enumerate(selection.scans(progress=progress)):
            if index == 0:
                digest = start_fingerprint(shape := (len(checksums), *scan.cloud.shape))
                if (size := 4 * math.prod(shape)) > (free := shutil.disk_usage(file.parent).free):
                    room = f"{file.parent} has {free:,}: give another with cache= (--cache)"
                    raise OSError(f"the cache needs {size:,} bytes, and {room}")
            out.write(content := scan.cloud.numpy().tobytes())
            digest.update(content)
            checksums[index] = zlib.crc32(content)
            prepared = signatures(scan.cloud[None, :, : scan.points.shape[1]])
            known[index] = torch.cat([prepared, file_signatures(scan.shape, scan.up)])
    digest.update(selection.labels.tobytes())
    about = {"shape": shape, "fingerprint": digest.hexdigest(), "preparation": selection.fitted().stored()}
    tensors = {"checksums": torch.from_numpy(checksums), "signatures": known}
    write_tensors(file.with_suffix(".index"), "cache", tensors, notes=selection.notes, **about)
    return _dataset(file, selection, tensors, about)


def _open(file: Path, selection: Selection) -> DiskDataset | None:
    """`None` if the cache is missing or not whole."""
    try:
        tensors, about = read_tensors(file.with_suffix(".index"), "cache")
        if file.stat().st_size != 4 * math.prod(about["shape"]):
            return None
    except (OSError, ValueError):
        return None
    for note in about["notes"]:
        warnings.warn(note, stacklevel=3)
    return _dataset(file, selection, tensors, about)


def _dataset(file: Path, selection: Selection, tensors: dict[str, Tensor], about: dict) -> DiskDataset:
    labels, classes = torch.from_numpy(selection.labels), selection.source.classes
    preparation, checksums = Preparation(**about["preparation"]), tensors["checksums"].numpy().copy()
    shape = tuple(about["shape"])
    return DiskDataset(file, shape, labels, classes, about["fingerprint"], preparation, checksums)
