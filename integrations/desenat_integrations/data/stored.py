"""Opening data files, so that whatever goes wrong is reported under the file's name."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.clouds import check_layout, check_values
from desenat_integrations.data.limits import check_size, check_unpacked
from desenat_integrations.options.reading import MAX_BYTES

_LONGEST_NPY_HEADER = 2**14
# "#8 screw" is a name.
_COMMENT = re.compile(r"^\s*#(?!\d).*|\s#\s.*")


@contextmanager
def reading(path: Path, name: str | None = None) -> Iterator[None]:
    """Name `path`, or else `name`, in any error from the block."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        yield
    except (ImportError, PermissionError, Warning):
        raise
    # h5py, zipfile and laspy meet a damaged file with errors of every type.
    except Exception as error:
        raise ValueError(f"cannot read {name or path}: {str(error) or type(error).__name__}") from error


def visible(folder: Path) -> list[Path]:
    """What `folder` holds, without hidden entries, in an order that is the same on every machine."""
    return sorted((path for path in folder.iterdir() if path.name[0] != "."), key=lambda path: path.name)


def read_lines(path: Path) -> list[str]:
    """The lines of a list of names, without comments and blank lines."""
    with reading(path):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [name for line in lines if (name := _COMMENT.sub("", line).strip())]


def read_categories(path: Path) -> dict[str, str]:
    """The name of each synset, from lines such as `Airplane 02691156`."""
    return {words[-1]: words[0].lower() for words in map(str.split, read_lines(path))}


def check_clouds(points: np.ndarray) -> None:
    check_clouds_layout(points.shape, points.dtype)
    check_values(points)


def check_clouds_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) != 3:
        raise ValueError(f"points must be (shapes, points, 3+F), got {shape}")
    check_layout(shape, dtype)


def as_labels(labels: np.ndarray, shapes: int) -> np.ndarray:
    """Stored labels `(S,)` or `(S, 1)` as `(S,)` int64."""
    if labels.shape not in ((shapes,), (shapes, 1)):
        raise ValueError(f"{shapes} shapes need labels of shape ({shapes},), got {labels.shape}")
    if (
        labels.dtype.kind not in "fiu"
        or not ((labels >= 0) & (labels < np.float64(2**53)) & (labels % 1 == 0)).all()
    ):
        raise ValueError("labels must be class numbers: whole, and from 0")
    return labels.reshape(-1).astype(np.int64)


@contextmanager
def open_hdf5(path: Path, max_bytes: int) -> Iterator[Any]:
    """An HDF5 file with a `data` array `(S, N, 3+F)`."""
    with train_extra():
        import h5py

    # Locks fail on read-only and network file systems.
    with reading(path), h5py.File(path, "r", locking=False) as file:
        for key in ("data", "label", *["pid"] * isinstance(file.get("pid"), h5py.Dataset)):
            if not isinstance(array := file.get(key), h5py.Dataset):
                raise ValueError(f"it has no {key!r} array (its keys: {list(file)})")
            # A chunk is unpacked whole, and may be larger than its array.
            check_size(math.prod(array.chunks or [0]) * array.dtype.itemsize, max_bytes)
            check_unpacked([path], [array.nbytes], max_bytes)
        check_clouds_layout(file["data"].shape, file["data"].dtype)
        yield file


def has_parts(file: Any) -> bool:
    """Whether an open HDF5 file has a number for each point in `pid`."""
    parts = file.get("pid")
    return getattr(parts, "shape", None) == file["data"].shape[:2] and parts.dtype.kind in "fiu"


def read_hdf5(path: Path, max_bytes: int = MAX_BYTES) -> tuple[np.ndarray, np.ndarray]:
    """The checked `data` `(S, N, 3+F)` and `label` `(S,)` of an HDF5 file."""
    with open_hdf5(path, max_bytes) as file:
        check_size(file["data"].nbytes, max_bytes)
        points = np.asarray(file["data"])
        check_values(points)
        return points, as_labels(np.asarray(file["label"]), len(points))


def read_npy_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and dtype of an array, which must fill the `size` bytes of its file."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    # NumPy reads as long a header as the file declares, and only then refuses it.
    start, head = file.tell(), io.BytesIO(file.read(_LONGEST_NPY_HEADER))
    shape, fortran, dtype = read(head)
    file.seek(start + head.tell())
    if not dtype.hasobject and (declared := file.tell() + math.prod(shape) * max(dtype.itemsize, 1)) != size:
        fault = "cut short" if declared > size else "damaged, or holds several arrays"
        raise ValueError(f"it is {fault}: it has {size:,} bytes, and an array {shape} takes {declared:,}")
    return shape, fortran, dtype


def read_npy(path: Path, max_bytes: int) -> np.ndarray:
    check_size(size := path.stat().st_size, max_bytes)
    # Unlike np.load, this never takes a damaged file for a pickle or an archive.
    with path.open("rb") as file:
        read_npy_header(file, size)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
