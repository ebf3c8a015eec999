"""The files of the two benchmarks, as their authors publish them.

A set is named by its corruption and its severity from 1 to 5; the clean set is `CLEAN`.
"""

from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from torch import Tensor

from desenat_integrations._support.files import replacing
from desenat_integrations.corruptions.catalogue import CORRUPTIONS, SEVERITIES
from desenat_integrations.data.stored import as_labels, check_clouds, read_hdf5, read_npy, reading

CLEAN = ("clean", 0)
_LABELS = "label.npy"
# A set of 100,000 shapes fits.
_MAX_BYTES = 2**32


def all_sets(benchmark: str) -> list[tuple[str, int]]:
    return [CLEAN, *((name, severity) for name in CORRUPTIONS[benchmark] for severity in SEVERITIES)]


def file_name(benchmark: str, corruption: str, severity: int) -> str:
    is_clean = (corruption, severity) == CLEAN
    if benchmark == "pointcloud_c":
        return "clean.h5" if is_clean else f"{corruption}_{severity - 1}.h5"
    return "data_original.npy" if is_clean else f"data_{corruption}_{severity}.npy"


def read_set(folder: Path, benchmark: str, corruption: str, severity: int) -> tuple[Tensor, Tensor]:
    """Every stored point `(S, N, 3+F)` as float32, and the labels `(S,)` as int64."""
    path = folder / file_name(benchmark, corruption, severity)
    if benchmark == "pointcloud_c":
        points, labels = read_hdf5(path, _MAX_BYTES)
    else:
        with reading(folder / _LABELS):
            labels = read_npy(folder / _LABELS, _MAX_BYTES)
            labels = as_labels(labels, len(labels))
        with reading(path):
            points = read_npy(path, _MAX_BYTES)
            check_clouds(points)
            if len(points) != len(labels):
                raise ValueError(f"it has {len(points)} shapes, but {_LABELS} has {len(labels)} labels")
    return torch.from_numpy(points.astype(np.float32, copy=False)), torch.from_numpy(labels)


def write_set(
    folder: Path, benchmark: str, corruption: str, severity: int, points: Tensor, labels: Tensor
) -> None:
    clouds, column = points.numpy(force=True), labels.numpy(force=True)[:, None]
    with replacing(folder / file_name(benchmark, corruption, severity)) as partial:
        if benchmark == "pointcloud_c":
            with h5py.File(partial, "w") as file:
                file["data"], file["label"] = clouds, column
            return
        np.save(partial, clouds)
    if not (folder / _LABELS).exists():
        with replacing(folder / _LABELS) as partial:
            np.save(partial, column.astype(np.uint8) if column.max() < 256 else column)


def is_written(folder: Path, benchmark: str, corruption: str, severity: int) -> bool:
    has_labels = benchmark == "pointcloud_c" or (folder / _LABELS).exists()
    return has_labels and (folder / file_name(benchmark, corruption, severity)).exists()


class Contents(NamedTuple):
    """A folder's `sets`, the names of the `missing` files, and the `labels` `(S,)` of every set."""

    sets: list[tuple[str, int]]
    missing: list[str]
    labels: Tensor


def check_folder(folder: Path, benchmark: str) -> Contents:
    """Read each set that is there, one at a time, and raise with the name of the first that is damaged."""
    names = {key: file_name(benchmark, *key) for key in all_sets(benchmark)}
    sets = [key for key, name in names.items() if (folder / name).exists()]
    if not sets:
        example = list(names.values())[1]
        raise FileNotFoundError(f"{folder} holds no files of {benchmark}, such as {example}")
    labels = read_set(folder, benchmark, *sets[0])[1]
    for key in sets[1:]:
        if not torch.equal(read_set(folder, benchmark, *key)[1], labels):
            raise ValueError(f"{folder / names[key]} has other labels than {names[sets[0]]}")
    return Contents(sets, [name for key, name in names.items() if key not in sets], labels)
