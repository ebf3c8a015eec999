"""How a benchmark's sets lie in a folder, and the manifest that marks them as generated."""

import io
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from desenat_integrations._support.files import PathLike, read_json, undamaged, write_json
from desenat_integrations.data.parts import as_parts
from desenat_integrations.data.stored import has_parts, open_hdf5, read_hdf5
from desenat_integrations.options.reading import MAX_CLASSES

# A set is named by its corruption and its severity.
SetName = tuple[str, int]
CLEAN = ("clean", 0)
# A set of 100,000 shapes fits.
MAX_BYTES = 2**32
_NAME, _KIND = "generated.json", "benchmark"


class Layout:
    """One HDF5 file a set, with `data` and `label`: `clean.h5` and `<corruption>_<0..4>.h5`.

    Where points have parts, they are in `pid`.
    """

    def file_name(self, corruption: str, severity: int) -> str:
        return "clean.h5" if (corruption, severity) == CLEAN else f"{corruption}_{severity - 1}.h5"

    def read(self, path: Path, max_bytes: int = MAX_BYTES) -> tuple[np.ndarray, np.ndarray]:
        """Every stored point `(S, N, 3+F)`, and the labels `(S,)` as int64."""
        return read_hdf5(path, max_bytes)

    def encode(self, points: np.ndarray, labels: np.ndarray) -> bytes:
        """The content of one set's file."""
        return _hdf5(data=points, label=labels[:, None])

    def shared_files(self, labels: np.ndarray) -> dict[str, bytes]:
        """The names and contents of files that all the sets share."""
        return {}

    def read_parts(self, path: Path, max_bytes: int = MAX_BYTES) -> np.ndarray:
        """Each point's `(S, N)` part as int64, for a task that labels points."""
        with open_hdf5(path, max_bytes) as file:
            if not has_parts(file):
                raise ValueError(
                    f"it has no 'pid' array {file['data'].shape[:2]}, with a part for each point"
                )
            return as_parts(np.asarray(file["pid"]), MAX_CLASSES)

    def encode_with_parts(self, points: np.ndarray, labels: np.ndarray, parts: np.ndarray) -> bytes:
        narrow = np.min_scalar_type(-1 - max(int(parts.max()), 0))
        return _hdf5(data=points, label=labels[:, None], pid=parts.astype(narrow))


def _hdf5(**arrays: np.ndarray) -> bytes:
    # In memory, because HDF5 crashes the process when a disk fills up.
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        file.update(arrays)
    return content.getvalue()


@dataclass(frozen=True)
class Manifest:
    """How a folder was generated. `source` is the dataset's fingerprint, and `generator` a version.

    `preparation` says how the dataset was read, and `signatures` tell its files, where those are known.
    """

    benchmark: str
    seed: int
    num_points: int
    classes: list[str]
    source: str
    generator: int
    category_parts: list[list[int]] | None
    preparation: dict[str, Any] | None = field(compare=False)
    published: bool = field(compare=False)
    signatures: str | None = field(compare=False)

    def save(self, folder: Path) -> None:
        write_json(folder / _NAME, _KIND, asdict(self))


def read_manifest(folder: PathLike) -> Manifest | None:
    """The manifest of a folder that `write_benchmark` wrote, or `None` for any other."""
    path = Path(folder) / _NAME
    if not path.exists():
        return None
    stored = read_json(path, _KIND)
    with undamaged(path):
        return Manifest(**stored)
