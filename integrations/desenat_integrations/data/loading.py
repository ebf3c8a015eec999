"""From a path to a `PointDataset`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from desenat_integrations._support.files import PathLike
from desenat_integrations.data.dataset import PointDataset
from desenat_integrations.data.limits import check_memory
from desenat_integrations.data.preparation import Prepared
from desenat_integrations.data.selection import Selection, select
from desenat_integrations.data.shapes import MeshFiles
from desenat_integrations.data.signatures import file_signatures
from desenat_integrations.options.reading import Reading


def load_dataset(
    path: PathLike, split: str = "train", *, progress: bool = False, **reading: Any
) -> PointDataset:
    """Read one split of a dataset into memory. Nothing is written.

    Args:
        path: A folder of `<class>/{train,val,test}/<file>` or `<class>/<file>`; a `.npz` file; or a folder of
            ModelNet HDF5, `modelnet40_normal_resampled`, ShapeNetPart or ScanObjectNN (or one of its files).
        split: `"train"`, `"val"` or `"test"`; `"fit"`, the training shapes that are not in `"val"`; or
            `"trainval"`. Data without a validation split gives a fixed tenth of each class of `"train"`.
        progress: Show a bar on a terminal.
        reading: The reading options of docs/data.md, such as `num_points=1024`, `up="z"` or
            `columns="xyz,normals"`. Without `num_points`, clouds keep their size and meshes give 2,048.

    Raises:
        FileNotFoundError: The dataset, the split or a file that it lists is missing.
        ValueError: A file is damaged, empty, ambiguous or too large. The message names it.
    """
    selection = select(path, split, Reading(**Reading.spelled_out(reading)))
    return read_selection(selection, selection.scans(progress=progress))


def read_selection(selection: Selection, scans: Iterable[Prepared]) -> PointDataset:
    """Gather `selection.scans()`."""
    selection.check_memory(len(selection.rows))
    points, parts, padding, known = np.empty(0, np.float32), [], [], []
    for index, scan in enumerate(scans):
        if index == 0:
            shape = (len(selection.rows), len(scan.cloud), scan.cloud.shape[1])
            check_memory(shape, selection.reading.max_memory)
            points = np.empty(shape, np.float32)
        points[index] = scan.cloud.numpy()
        if scan.shape.parts is not None:
            parts.append(scan.shape.parts[scan.rows])
            padding.append(scan.padding)
        # Such a cloud, if it is whole, is its file.
        if not selection.source.in_order or len(scan.cloud) < len(scan.points):
            known.append(file_signatures(scan.shape, scan.up))
    return PointDataset(
        torch.from_numpy(points),
        torch.from_numpy(selection.labels),
        selection.source.classes,
        MeshFiles(selection.files or [], selection.preparation) if selection.all_meshes else None,
        torch.from_numpy(np.stack(parts)) if len(parts) == len(points) else None,
        files=selection.files,
        preparation=selection.fitted(),
        published=selection.is_published_test,
        padding=torch.from_numpy(np.stack(padding)) if len(parts) == len(points) else None,
        file_signatures=torch.stack(known) if len(known) == len(points) else None,
    )
