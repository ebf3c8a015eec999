"""From a path to a `PointDataset`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from desenat_integrations._support.files import PathLike
from desenat_integrations.data.clouds import ReadOptions, check_layout, check_values
from desenat_integrations.data.columns import XYZ, default_names, scaled_colors, unscaled_colors
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.limits import MAX_BYTES, MAX_CLASSES, check_memory
from desenat_integrations.data.selection import Selection, select
from desenat_integrations.data.shapes import SUFFIXES, MeshFiles
from desenat_integrations.data.source import Source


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
    columns: str | Sequence[str | int] | None = None,
    drop_nan: bool = False,
    scale_colors: bool = False,
    subset: int | None = None,
    test_share: float | None = None,
    split_seed: int = 0,
    suffixes: Sequence[str] | None = None,
    max_memory: int | None = None,
    max_classes: int = MAX_CLASSES,
    sampling: str | None = None,
    part_column: str | int | None = None,
) -> PointDataset:
    """Read one split of a dataset into memory. Nothing is written.

    Args:
        path: A folder of ModelNet HDF5, `modelnet40_normal_resampled`, ShapeNetPart or ScanObjectNN (or one
            of its files); a `.npz` file; or a folder of `<class>/{train,test}/<file>` or `<class>/<file>`,
            with meshes, scans, text or NPY.
        split: `"train"` or `"test"`; `"val"`, a fixed tenth of each class of the training set; or `"fit"`,
            the rest. ShapeNetPart has its own `"val"`, which `"trainval"` adds to `"train"`.
        num_points: Points a shape. By default clouds keep all theirs, and meshes give 2,048. The published
            datasets give their first points. Your own clouds give a fixed random subset, or repeat points if
            they have too few.
        normalize: Centre each cloud and scale it to the unit ball. By default all but ModelNet HDF5 are.
        z_up: The files are z up: turn them to y up, (x, y, z) → (−x, z, y). Of the other channels, only
            normals that `columns` takes from columns named so are turned.
        xyz_only: Drop the channels after xyz.
        max_bytes: Refuse a larger file of one shape, and archives that unpack to more than both this and ten
            times their size. A value below the default holds for every array of an archive.
        progress: Show a bar on a terminal.
        columns: The columns to read, xyz first, by name or by number from 0: `"xyz,normals,intensity"`,
            `["E", "N", "H"]` or `[1, 2, 3]`. `xyz`, `normals` and `colors` stand for three each.
        drop_nan: Drop points with NaN in a column that is read. A warning counts them.
        scale_colors: Bring 8-bit and 16-bit colours to the range from 0 to 1.
        subset: Read at most this many shapes, always the same, with each class in its own proportion.
        test_share: The share of each class to test on, for a folder of `<class>/<file>`.
        split_seed: The seed of that split.
        suffixes: Read only these of a folder's files, such as `[".ply"]`.
        max_memory: Refuse points that take more bytes than this. The default is the memory that is free.
        max_classes: Refuse labels that would make more classes, in data that does not name them.
        sampling: How your own clouds are brought to `num_points`: `"random"`, the default, or
            `"stratified"`, one point from each equal stretch of the file.
        part_column: The column or property of your own files that holds each point's part, by name or by
            number. A negative part means none. Beside it, only xyz is read unless `columns` says more.

    Raises:
        FileNotFoundError: The dataset, the split or a file that it lists is missing.
        ValueError: A file is damaged, empty, ambiguous, too large or has a non-finite value. The message
            names it.
    """
    selection = select(
        path,
        split,
        num_points=num_points,
        normalize=normalize,
        z_up=z_up,
        xyz_only=xyz_only,
        max_bytes=max_bytes,
        columns=columns,
        drop_nan=drop_nan,
        scale_colors=scale_colors,
        subset=subset,
        test_share=test_share,
        split_seed=split_seed,
        suffixes=suffixes,
        max_memory=max_memory,
        max_classes=max_classes,
        sampling=sampling,
        part_column=part_column,
    )
    (points, parts), source, rows = _read(selection, progress), selection.source, selection.rows
    meshes = (
        MeshFiles([source.files[row] for row in rows], selection.options) if selection.all_meshes else None
    )
    return PointDataset(points, torch.from_numpy(source.labels[rows]), source.classes, meshes, parts)


def load_scan(scan: Path | np.ndarray, options: ReadOptions) -> tuple[torch.Tensor, int]:
    """One shape's final points `(N, 3+F)`, and how many it had. An array holds the chosen columns."""
    if isinstance(scan, np.ndarray):
        return _from_array(scan, options)
    if scan.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{scan} is not a shape's file, which ends in one of {', '.join(SUFFIXES)}")
    selection = Selection(Source([scan], np.zeros(1, np.int64), []), np.arange(1), options)
    return _read(selection, progress=False)[0][0], selection.stored


def _from_array(points: np.ndarray, options: ReadOptions) -> tuple[torch.Tensor, int]:
    if points.ndim != 2:
        raise ValueError(f"one scan must be (points, 3+F), got {points.shape}")
    check_layout(points.shape, points.dtype)
    # An array has no names, so its further columns can be dropped only if xyz is known to come first.
    if options.xyz_only and options.chosen in (XYZ, (0, 1, 2)):
        points = points[:, :3]
    if options.columns and points.shape[1] != len(options.names):
        raise ValueError(f"the scan must have the columns {options.chosen}, got shape {points.shape}")
    if options.drop_nan:
        points = points[~np.isnan(points).any(axis=1)]
    check_values(points)
    names = default_names(points.shape[1], options.names)
    if options.scale_colors and (colors := unscaled_colors(points, names)):
        points = scaled_colors(points, colors)[0]
    return torch.from_numpy(options.prepare(points, even_order=False, names=names)), len(points)


def _read(selection: Selection, progress: bool) -> tuple[torch.Tensor, torch.Tensor | None]:
    selection.check_memory(len(selection.rows))
    points, parts = np.empty(0, np.float32), []
    for index, cloud in enumerate(selection.clouds(progress=progress)):
        if index == 0:
            shape = (len(selection.rows), len(cloud), cloud.shape[1])
            check_memory(shape, selection.max_memory)
            points = np.empty(shape, np.float32)
        points[index] = cloud
        if selection.parts is not None:
            parts.append(selection.parts)
    return torch.from_numpy(points), torch.from_numpy(np.stack(parts)) if len(parts) == len(points) else None
