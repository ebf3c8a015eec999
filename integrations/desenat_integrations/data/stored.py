"""Opening data files, so that whatever goes wrong is reported under the file's name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.clouds import check_values

MAX_BYTES = 2**30


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in any error from the block."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    try:
        yield
    except (ImportError, PermissionError):
        raise
    # h5py, zipfile and trimesh's parsers meet a damaged file with errors of every type.
    except Exception as error:
        raise ValueError(f"cannot read {path}: {str(error) or type(error).__name__}") from error


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"it holds {size:,} bytes, past the size limit max_bytes={max_bytes:,}")


def visible(folder: Path) -> list[Path]:
    """What `folder` holds, without hidden entries, in an order that is the same on every machine."""
    return sorted((path for path in folder.iterdir() if path.name[0] != "."), key=lambda path: path.name)


def read_lines(path: Path) -> list[str]:
    """The lines of a list of names, without blank ones."""
    with reading(path):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def check_clouds(points: np.ndarray) -> None:
    if points.ndim != 3:
        raise ValueError(f"points must be (shapes, points, 3+F), got {points.shape}")
    check_values(points)


def as_labels(labels: np.ndarray, shapes: int) -> np.ndarray:
    """Stored labels `(S,)` or `(S, 1)` as `(S,)` int64."""
    if labels.shape not in ((shapes,), (shapes, 1)):
        raise ValueError(f"{shapes} shapes need labels of shape ({shapes},), got {labels.shape}")
    if labels.dtype.kind not in "fiu" or not ((labels >= 0) & (labels < 2**20) & (labels % 1 == 0)).all():
        raise ValueError("labels must be class numbers: whole, from 0 and below 1,048,576")
    return labels.reshape(-1).astype(np.int64)


def read_hdf5(path: Path, max_bytes: int = MAX_BYTES) -> tuple[np.ndarray, np.ndarray]:
    """The checked `data` `(S, N, 3+F)` and `label` `(S,)` of an HDF5 file."""
    with train_extra():
        import h5py

    # Locks fail on read-only and network file systems.
    with reading(path), h5py.File(path, "r", locking=False) as file:
        for key in ("data", "label"):
            if not isinstance(file.get(key), h5py.Dataset):
                raise ValueError(f"it has no {key!r} array (its keys: {list(file)})")
            check_size(file[key].nbytes, max_bytes)
        points = np.asarray(file["data"])
        check_clouds(points)
        return points, as_labels(np.asarray(file["label"]), len(points))


def read_npy(path: Path, max_bytes: int) -> np.ndarray:
    check_size(path.stat().st_size, max_bytes)
    # Unlike np.load, this never takes a damaged file for a pickle or an archive.
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)
