"""Files that hold one shape each."""

from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations._support.files import PathLike
from desenat_integrations.data.clouds import (
    ReadOptions,
    Shape,
    channel_names,
    check_layout,
    check_values,
    in_unit_ball,
    normal_channels,
    z_up_to_y_up,
)
from desenat_integrations.data.columns import NORMALS, XYZ, find_columns, meanings
from desenat_integrations.data.formats.kitti import read_kitti
from desenat_integrations.data.formats.las import read_las
from desenat_integrations.data.formats.obj import read_obj
from desenat_integrations.data.formats.off import read_off
from desenat_integrations.data.formats.pcd import read_pcd
from desenat_integrations.data.formats.ply import read_ply
from desenat_integrations.data.formats.records import Table
from desenat_integrations.data.formats.stl import read_stl
from desenat_integrations.data.limits import check_size
from desenat_integrations.data.meshes import Mesh
from desenat_integrations.data.stored import read_npy, reading
from desenat_integrations.data.text import read_text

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
# A run that records no suffixes was trained on these files alone.
FIRST_SUFFIXES = (".off", ".ply", ".obj", ".stl", ".xyz", ".txt", ".csv", ".npy")


def read_columns(path: Path, options: ReadOptions) -> Shape:
    """The chosen columns of a file. A mesh's values are checked, and a cloud's may still hold NaN."""
    size, suffix = path.stat().st_size, path.suffix.lower()
    check_size(size, options.max_bytes)
    if size == 0:
        raise ValueError("it is empty: it holds no points")
    # What overflows or is undefined ends as a non-finite value, which is refused with its place.
    with np.errstate(all="ignore"):
        if suffix in _TEXT:
            return read_text(path, options)
        if suffix != ".npy":
            return _select(_READERS[suffix](path, options.max_bytes), options)
        array = read_npy(path, options.max_bytes)
        if names := array.dtype.names:
            return _select(Table({n: array[n].ravel() for n in names if not array.dtype[n].shape}), options)
    if array.ndim != 2:
        raise ValueError(f"one cloud must be (points, 3+F), got {array.shape}")
    check_layout(array.shape, array.dtype)
    return options.select(array)


def read_shape(path: Path, max_bytes: int) -> np.ndarray | Mesh:
    """The checked cloud `(N, 3+F)` or mesh of a file."""
    shape = read_columns(path, ReadOptions(max_bytes=max_bytes))
    check_values(shape.points)
    return shape.points if shape.faces is None else _as_mesh(shape, path)


def _select(table: Table, options: ReadOptions) -> Shape:
    columns, faces = table
    if not any(map(len, columns.values())):
        raise ValueError("it is empty: it holds no points")
    chosen = options.chosen or XYZ
    if faces is not None and {*NORMALS} & {*chosen} and "nx" not in meanings(tuple(columns)):
        columns, faces = _with_face_normals(columns, faces)
    names = list(columns)
    found = find_columns(names, chosen)
    points = np.column_stack([columns[names[column]] for column in found])
    check_layout(points.shape, points.dtype)
    if faces is not None:
        check_values(points)
    return Shape(points.astype(np.float64, copy=False), channel_names(names, found), faces)


def _with_face_normals(columns: dict[str, np.ndarray], faces: np.ndarray) -> Table:
    """Give each triangle corners of its own, which carry its normal."""
    columns = {name: values[faces.ravel()] for name, values in columns.items()}
    a, b, c = np.column_stack([columns[axis] for axis in XYZ]).astype(float).reshape(-1, 3, 3).swapaxes(0, 1)
    columns.update(zip(NORMALS, np.cross(b - a, c - a).repeat(3, axis=0).T, strict=True))
    return Table(columns, np.arange(faces.size).reshape(-1, 3))


def _as_mesh(shape: Shape, path: Path) -> Mesh:
    assert shape.faces is not None
    # OFF is ModelNet's format, and ModelNet's meshes stand on z.
    return Mesh(shape.points[:, :3], shape.faces, z_up=path.suffix.lower() == ".off")


def sample_surface(mesh: Mesh | Shape, count: int) -> np.ndarray:
    """`(count, 3+F)` points, uniform over the area, and the same at every call. Channels are interpolated."""
    with train_extra():
        import trimesh

    vertices, faces = mesh[0], mesh.faces
    assert faces is not None
    if np.abs(vertices).max() > float(np.finfo(np.float32).max):
        raise ValueError("it has values too large for float32")
    surface = trimesh.Trimesh(vertices[:, :3], faces, process=False)
    if not surface.area > 0:
        raise ValueError("its faces have no area")
    xyz, face = trimesh.sample.sample_surface(surface, count, seed=0)
    if isinstance(mesh, Mesh) or vertices.shape[1] == 3:
        return np.asarray(xyz)
    corners = vertices[faces[face]]
    weights = trimesh.triangles.points_to_barycentric(corners[..., :3], xyz, method="cross")
    points = np.column_stack([xyz, np.einsum("nc,ncf->nf", weights.clip(0, 1), corners[..., 3:])])
    if normals := normal_channels(mesh.names):
        points[:, normals] = trimesh.unitize(points[:, normals], threshold=0.0)
    return points


class MeshFiles(Sequence[Mesh]):
    """A dataset's meshes. Each is read again when first asked for, so training never holds them in memory."""

    def __init__(self, files: Sequence[PathLike], options: ReadOptions) -> None:
        self._files = files
        self._options = options
        self._read: dict[Path, Mesh] = {}

    def __len__(self) -> int:
        return len(self._files)

    @overload
    def __getitem__(self, index: int) -> Mesh: ...
    @overload
    def __getitem__(self, index: slice) -> "MeshFiles": ...
    def __getitem__(self, index: int | slice) -> "Mesh | MeshFiles":
        if isinstance(index, slice):
            return MeshFiles(self._files[index], self._options)
        path = Path(self._files[index])
        if path not in self._read:
            with reading(path):
                shape = read_columns(path, self._options)
                if shape.faces is None:
                    raise ValueError("it no longer holds a mesh")
            mesh = _as_mesh(shape, path)
            # Centred, the vertices lose nothing as float32, which halves their memory.
            vertices, faces = in_unit_ball(mesh.vertices).astype(np.float32), mesh.faces.astype(np.int32)
            turn = self._options.z_up
            self._read[path] = Mesh(
                z_up_to_y_up(vertices) if turn else vertices, faces, mesh.z_up and not turn
            )
        return self._read[path]
