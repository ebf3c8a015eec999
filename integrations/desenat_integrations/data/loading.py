"""From a path to a `PointDataset`."""

from pathlib import Path

import numpy as np
import torch

from desenat_integrations._files import PathLike
from desenat_integrations._names import check_name
from desenat_integrations.data.clouds import ReadOptions
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.hdf5 import find_modelnet, find_scanobjectnn
from desenat_integrations.data.npz import find_npz
from desenat_integrations.data.stored import MAX_BYTES, reading


def load_dataset(
    path: PathLike,
    split: str = "train",
    *,
    num_points: int | None = None,
    normalize: bool | None = None,
    z_up: bool = False,
    xyz_only: bool = False,
    max_bytes: int = MAX_BYTES,
    progress: bool = False,
) -> PointDataset:
    """Read one split of a dataset."""
    check_name("split", split, ("train", "test", "fit", "val"))
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"there is no dataset at {path}")
    for find in (find_npz, find_scanobjectnn, find_modelnet):
        if source := find(path, "test" if split == "test" else "train", max_bytes):
            break
    else:
        raise ValueError(f"{path} is no dataset")
    rows = np.arange(len(source.labels))
    if split in ("fit", "val"):
        held = np.zeros(len(rows), bool)
        for label in np.unique(source.labels):
            members = np.flatnonzero(source.labels == label)
            count = max((len(members) + 5) // 10, len(members) > 1)
            held[members[(2 * np.arange(count) + 1) * len(members) // max(2 * count, 1)]] = True
        rows = rows[held == (split == "val")]
    options = ReadOptions(
        num_points, not source.normalized if normalize is None else normalize, z_up, xyz_only, max_bytes
    )
    assert source.clouds is not None
    clouds = []
    for row in rows:
        with reading(source.files[row]):
            clouds.append(options.prepare(source.clouds[row], even_order=source.even_order))
    return PointDataset(
        torch.from_numpy(np.stack(clouds)), torch.from_numpy(source.labels[rows]), source.classes
    )
