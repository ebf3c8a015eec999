"""Files that hold one shape each."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from desenat_integrations._support.extras import train_extra
from desenat_integrations._support.files import PathLike
from desenat_integrations.data.clouds import (
    Mesh,
    Shape,
    check_layout,
    check_range,
    check_values,
    in_unit_ball,
    rotate_upright,
)
from desenat_integrations.data.columns import ADVICE, choose_columns, default_names, meanings, normal_channels
from desenat_integrations.data.formats.kitti import read_kitti
from desenat_integrations.data.formats.las import read_las
from desenat_integrations.data.formats.obj import read_obj
from desenat_integrations.data.formats.off import read_off
from desenat_integrations.data.formats.pcd import read_pcd
from desenat_integrations.data.formats.ply import read_ply
from desenat_integrations.data.formats.records import Table, elements
from desenat_integrations.data.formats.stl import read_stl
from desenat_integrations.data.limits import check_size
from desenat_integrations.data.stored import read_npy, reading
from desenat_integrations.data.text import read_text
from desenat_integrations.options.reading import NORMALS, XYZ, Columns, ScanOptions

_TEXT = (".xyz", ".txt", ".csv", ".pts", ".asc", ".xyzrgb", ".xyzn")
_READERS = {
    ".off": read_off,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": read_stl,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".bin": read_kitti,
}
SUFFIXES = (*_READERS, *_TEXT, ".npy")


def read_columns(path: Path, options: ScanOptions, part: str | int | None = None) -> Shape:
    """The chosen columns of a file, and the parts in the column `part`. A cloud may still hold NaN."""
    size, suffix = path.stat().st_size, path.suffix.lower()
    check_size(size, options.max_bytes)
    if size == 0:
        raise ValueError("it is empty: it holds no points")
    # What overflows or is undefined ends as a non-finite value, which is dropped or refused later.
    with np.errstate(all="ignore"):
        if suffix in _TEXT:
            return read_text(path, options, part)
        if suffix != ".npy":
            shape = _from_table(_READERS[suffix](path, options.max_bytes), options.columns, part)
            return shape._replace(up=options.convention(suffix))
        array = read_npy(path, options.max_bytes)
        if names := array.dtype.names:
            fields = (elements(name, array[name].reshape(array.size, -1)).items() for name in names)
            return _from_table(Table(dict(chain(*fields))), options.columns, part)
    if array.ndim != 2:
        raise ValueError(f"one cloud must be (points, 3+F), got {array.shape}")
    check_layout(array.shape, array.dtype)
    return from_array(array, options.columns, part)


def from_array(points: np.ndarray, columns: Columns | None, part: str | int | None) -> Shape:
    """The chosen columns of a stored array `(N, 3+F)`, which has no names for them."""
    return Shape.of(points, choose_columns(tuple(default_names(points.shape[1])), columns, part))


def _from_table(table: Table, wanted: Columns | None, part: str | int | None) -> Shape:
    # The labels belong to a mesh's vertices, so its faces are not sampled.
    columns, faces = table.columns, table.faces if part is None else None
    if not any(map(len, columns.values())):
        raise ValueError("it is empty: it holds no points")
    if table.faces is not None and {*NORMALS} & {*(wanted or ())} and "nx" not in meanings(tuple(columns)):
        columns, split_faces = _with_face_normals(columns, table.faces)
        faces = None if faces is None else split_faces
    header, values = tuple(columns), list(columns.values())
    chosen = choose_columns(header, wanted, part)
    # Numbers that suited a file of another format.
    by_number = all(isinstance(column, int) for column in chosen.columns[:3])
    if by_number and sum(meanings(header)[place] in XYZ for place in chosen.places[:3]) in (1, 2):
        taken = ", ".join(header[place] for place in chosen.places[:3])
        raise ValueError(f"its columns {chosen.places[:3]} are {taken}, and not its xyz: {ADVICE}")
    points = np.column_stack([values[place] for place in chosen.places])
    check_layout(points.shape, points.dtype)
    if faces is not None:
        check_values(points)
    parts = None if chosen.part is None else values[chosen.part]
    return Shape(
        points.astype(np.float64, copy=False), chosen.names, faces, parts, chosen.columns, table.withheld
    )


def _with_face_normals(
    columns: dict[str, np.ndarray], faces: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Give each triangle corners of its own, which carry its normal."""
    columns = {name: values[faces.ravel()] for name, values in columns.items()}
    a, b, c = np.column_stack([columns[axis] for axis in XYZ]).astype(float).reshape(-1, 3, 3).swapaxes(0, 1)
    columns.update(zip(NORMALS, np.cross(b - a, c - a).repeat(3, axis=0).T, strict=True))
    return columns, np.arange(faces.size).reshape(-1, 3)


def sample_surface(mesh: Shape, count: int) -> np.ndarray:
    """`(count, 3+F)` points, uniform over the area, and the same at every call. Channels are interpolated."""
    with train_extra():
        import trimesh

    vertices, faces = mesh.points, mesh.faces
    assert faces is not None
    check_range(vertices)
    surface = trimesh.Trimesh(vertices[:, :3], faces, process=False)
    if not surface.area > 0:
        raise ValueError("its faces have no area")
    xyz, face = trimesh.sample.sample_surface(surface, count, seed=0)
    if vertices.shape[1] == 3:
        return np.asarray(xyz)
    corners = vertices[faces[face]]
    weights = trimesh.triangles.points_to_barycentric(corners[..., :3], xyz, method="cross")
    points = np.column_stack([xyz, np.einsum("nc,ncf->nf", weights.clip(0, 1), corners[..., 3:])])
    if normals := normal_channels(mesh.names):
        points[:, normals] = trimesh.unitize(points[:, normals], threshold=0.0)
    return points


class MeshFiles(Sequence[Mesh]):
    """A dataset's meshes. Each is read again when first asked for, so training never holds them in memory."""

    def __init__(self, files: Sequence[PathLike], options: ScanOptions) -> None:
        self._files, self._options = files, options
        self._read: dict[Path, Mesh] = {}

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return MeshFiles(self._files[index], self._options)
        path = Path(self._files[index])
        if path not in self._read:
            with reading(path):
                shape = read_columns(path, self._options)
                if shape.faces is None:
                    raise ValueError("it no longer holds a mesh")
            # Centred, the vertices lose nothing as float32, which halves their memory.
            vertices, up = torch.from_numpy(in_unit_ball(shape.points[:, :3])).float(), self._options.up
            # OFF is ModelNet's format, and ModelNet's meshes stand on z.
            z_up = path.suffix.lower() == ".off" and up == "y"
            self._read[path] = Mesh(rotate_upright(vertices, up).numpy(), shape.faces.astype(np.int32), z_up)
        return self._read[path]
