"""Datasets that stay on disk: parsed once into a cache file, from which batches are read.

A cache file holds the float32 points of each shape in turn, a CRC-32 for each shape, their signatures,
a JSON description, and the length of that description in eight bytes.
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
import torch
from torch import Tensor
from torch.utils.data import Dataset

from desenat_integrations._support.extras import train_extra
from desenat_integrations._support.files import PathLike, check_format, replacing
from desenat_integrations._support.migrations import version_of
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
        start = 4 * (math.prod(self.shape) + len(self))
        return torch.from_numpy(np.fromfile(self.file, "<f4", len(self) * 3 * WIDTH, offset=start)).view(
            -1, 3, WIDTH
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | Sequence[int] | np.ndarray | Tensor) -> tuple[Tensor, Tensor]:
        rows = np.asarray(index)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"rows must be integers, got {rows.dtype}")
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"rows must lie among the {len(self)} shapes, got {rows.min()} to {rows.max()}")
        flat = rows.reshape(-1).astype(np.int64) % len(self)
        points = torch.empty(len(flat), *self.shape[1:], dtype=torch.float32, device="cpu")
        try:
            file = self.file.open("rb", buffering=0)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"the cache {self.file} was deleted, or replaced after its dataset changed: open it again"
            ) from None
        with file:
            for cloud, row in zip(points.numpy(), flat.tolist(), strict=True):
                file.seek(row * cloud.nbytes)
                if file.readinto(cloud) != cloud.nbytes or zlib.crc32(cloud) != self._checksums[row]:
                    raise ValueError(f"the cache {self.file} is damaged at shape {row}: delete it")
        return points.view(*rows.shape, *self.shape[1:]), self.labels[torch.from_numpy(flat)].view(rows.shape)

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
    with train_extra():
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
    if (description := _description(file)) is None:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{key}.lock"):
            if (description := _description(file)) is None:
                # Caches of the files as they were, and what a killed writer left.
                for stale in folder.glob(f"*{key}-*"):
                    stale.unlink()
                return _open(file, selection, _write(file, selection, progress))
    for note in description["notes"]:
        warnings.warn(note, stacklevel=2)
    return _open(file, selection, description)


def cache_folder(given: PathLike | None = None) -> Path:
    with train_extra():
        import platformdirs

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


def _write(file: Path, selection: Selection, progress: bool) -> dict[str, Any]:
    selection.check_memory(1)
    checksums = np.empty(len(selection.rows), "<u4")
    known = np.empty((len(checksums), 3, WIDTH), "<f4")
    with replacing(file) as partial, partial.open("wb") as out:
        for index, scan in enumerate(selection.scans(progress=progress)):
            cloud = scan.cloud.numpy()
            if index == 0:
                shape = (len(checksums), *cloud.shape)
                _check_space(file.parent, 4 * math.prod(shape))
                digest = start_fingerprint(shape)
            content = cloud.tobytes()
            out.write(content)
            digest.update(content)
            checksums[index] = zlib.crc32(content)
            prepared = signatures(scan.cloud[None, :, : scan.points.shape[1]])
            known[index] = torch.cat([prepared, file_signatures(scan.shape, scan.up)])
        digest.update(selection.labels.tobytes())
        description = {
            "format": "desenat-cache",
            "version": _VERSION,
            "shape": shape,
            "fingerprint": digest.hexdigest(),
            "preparation": selection.fitted().stored(),
            "notes": selection.notes,
        }
        text = json.dumps(description).encode()
        out.write(checksums.tobytes() + known.tobytes() + text + len(text).to_bytes(8, "little"))
    return description


def _check_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"the cache needs {size:,} bytes, and {folder} has {free:,}: give another with cache= (--cache)"
        )


def _description(file: Path) -> dict[str, Any] | None:
    """The description that ends a cache file, or `None` if the file is missing or not whole."""
    try:
        with file.open("rb") as stream:
            end = stream.seek(-8, os.SEEK_END)
            start = stream.seek(end - int.from_bytes(stream.read(8), "little", signed=True))
            description = json.loads(stream.read(min(end - start, 2**16)))
        check_format(file, description, "cache")
        shape = description["shape"]
        return description if start == 4 * (math.prod(shape) + shape[0] * (1 + 3 * WIDTH)) else None
    except (OSError, ValueError, KeyError):
        return None


def _open(file: Path, selection: Selection, description: dict[str, Any]) -> DiskDataset:
    shape, preparation = tuple(description["shape"]), Preparation(**description["preparation"])
    checksums = np.fromfile(file, "<u4", shape[0], offset=4 * math.prod(shape))
    labels, classes = torch.from_numpy(selection.labels), selection.source.classes
    return DiskDataset(file, shape, labels, classes, description["fingerprint"], preparation, checksums)
