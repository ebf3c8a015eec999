"""From a path to a `PointDataset`."""

from pathlib import Path

import numpy as np
import torch

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations.data.clouds import ReadOptions
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.folders import find_class_folders, find_resampled
from desenat_integrations.data.hdf5 import find_modelnet, find_scanobjectnn
from desenat_integrations.data.meshes import Mesh
from desenat_integrations.data.npz import find_npz
from desenat_integrations.data.shapes import SUFFIXES, MeshFiles, read_shape, sample_surface
from desenat_integrations.data.source import Source
from desenat_integrations.data.stored import MAX_BYTES, reading
from desenat_kernels.checks import check_count

_MESH_POINTS = 2048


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
    """Read one split of a dataset into memory. Nothing is written.

    Args:
        path: A folder of ModelNet HDF5, `modelnet40_normal_resampled` or ScanObjectNN (or one of its files);
            a `.npz` file; or `<class>/{train,test}/<file>` folders of OFF, PLY, OBJ, STL, XYZ, TXT, CSV or
            NPY.
        split: `"train"` or `"test"`; `"val"`, a fixed tenth of each class of the training set; or `"fit"`,
            the rest.
        num_points: Points a shape. By default clouds keep all theirs, and meshes give 2,048. The published
            datasets give their first points. Your own clouds give a fixed random subset, or repeat points if
            they have too few.
        normalize: Centre each cloud and scale it to the unit ball. By default all but ModelNet HDF5 are.
        z_up: The files are z up: turn them to y up, (x, y, z) → (−x, z, y). Other channels are not turned.
        xyz_only: Drop the channels after xyz.
        max_bytes: Refuse a file of one shape, or an array of an archive, that is larger.
        progress: Show a bar on a terminal.

    Raises:
        FileNotFoundError: The dataset, the split or a file that it lists is missing.
        ValueError: A file is damaged, empty, too large or has a non-finite value. The message names it.
    """
    check_name("split", split, ("train", "test", "fit", "val"))
    if num_points is not None:
        check_count("num_points", num_points)
    path = Path(path).expanduser().absolute()
    source = _find(path, "test" if split == "test" else "train", max_bytes)
    rows = np.arange(len(source.labels))
    if split in ("fit", "val"):
        rows = rows[_held_out(source.labels) == (split == "val")]
    if not len(rows):
        advice = ": it takes a class with two training shapes" if split == "val" else ""
        raise ValueError(f"the {split} split of {path} is empty{advice}")
    normalize = not source.normalized if normalize is None else normalize
    options = ReadOptions(num_points, normalize, z_up, xyz_only, max_bytes)
    points, all_meshes = _read(source, rows, options, progress)
    meshes = MeshFiles([source.files[row] for row in rows], options) if all_meshes else None
    return PointDataset(
        torch.from_numpy(points), torch.from_numpy(source.labels[rows]), source.classes, meshes
    )


def load_file(file: Path, options: ReadOptions) -> torch.Tensor:
    """The points `(N, 3+F)` of a file that holds one shape."""
    if file.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{file} is not a shape's file, which ends in one of {', '.join(SUFFIXES)}")
    source = Source([file], np.zeros(1, np.int64), [])
    return torch.from_numpy(_read(source, np.arange(1), options, progress=False)[0][0])


def _find(path: Path, split: str, max_bytes: int) -> Source:
    if not path.exists():
        raise FileNotFoundError(f"there is no dataset at {path}: no such file or folder")
    for find in (find_npz, find_scanobjectnn, find_modelnet, find_resampled, find_class_folders):
        if source := find(path, split, max_bytes):
            return source
    raise ValueError(
        f"{path} is not a dataset. Give a folder of <class>/{{train,test}}/<file>; the folder of ModelNet's "
        "ply_data_*.h5, of modelnet40_normal_resampled or of ScanObjectNN; or a .npz file"
    )


def _held_out(labels: np.ndarray) -> np.ndarray:
    """Mark a tenth of each class, evenly spaced. Nothing is drawn, so no library can change the split."""
    held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            count = max(1, (len(members) + 5) // 10)
            held[members[(2 * np.arange(count) + 1) * len(members) // (2 * count)]] = True
    return held


def _read(source: Source, rows: np.ndarray, options: ReadOptions, progress: bool) -> tuple[np.ndarray, bool]:
    """The points `(S, N, 3+F)` of the chosen shapes, and whether every one came from a mesh."""
    points, all_meshes = np.empty(0, np.float32), True
    for index, row in enumerate(with_progress(rows, "Reading", show=progress and source.clouds is None)):
        file = source.files[row]
        with reading(file):
            shape = read_shape(file, options.max_bytes) if source.clouds is None else source.clouds[row]
            if isinstance(shape, Mesh):
                shape = sample_surface(shape, options.num_points or _MESH_POINTS)
            else:
                all_meshes = False
            cloud = options.prepare(shape, even_order=source.even_order)
        if index == 0:
            points = np.empty((len(rows), *cloud.shape), np.float32)
        for axis, unit, advice in (
            (1, "channels", "xyz_only=True (--xyz-only) to keep only xyz"),
            (0, "points", "num_points= (--num-points) to bring all shapes to one size"),
        ):
            if cloud.shape[axis] != points.shape[axis + 1]:
                raise ValueError(
                    f"{file} has {cloud.shape[axis]} {unit}, but {source.files[rows[0]]} has "
                    f"{points.shape[axis + 1]}: pass {advice}"
                )
        points[index] = cloud
    return points, all_meshes
