"""Files that hold one shape each."""

import codecs
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.clouds import ReadOptions, check_values, in_unit_ball, z_up_to_y_up
from desenat_integrations.data.meshes import Mesh
from desenat_integrations.data.stored import check_size, read_npy, reading
from desenat_integrations.data.text import read_text_cloud

_TEXT = (".xyz", ".txt", ".csv")
SUFFIXES = (".off", ".ply", ".obj", ".stl", *_TEXT, ".npy")

_OFF_COUNTS = re.compile(rb"\s*C?OFF\s*(\d+) (\d+).*")
_PLY_COUNTS = re.compile(rb"element\s+(?:vertex|face)\s+(\d+)")
_PLY_TEXT = re.compile(rb"(ply\s+format ascii.*?)end_header", re.DOTALL)


def read_shape(path: Path, max_bytes: int) -> np.ndarray | Mesh:
    """The checked cloud `(N, 3+F)` or mesh of a file."""
    check_size(path.stat().st_size, max_bytes)
    suffix = path.suffix.lower()
    if path.stat().st_size == 0:
        raise ValueError("it is empty: it holds no points")
    if suffix == ".npy":
        points = read_npy(path, max_bytes)
    elif suffix in _TEXT:
        points = read_text_cloud(path)
    else:
        points, faces = _read_geometry(path.read_bytes().removeprefix(codecs.BOM_UTF8), suffix)
        if len(faces):
            # OFF is ModelNet's format, and ModelNet's meshes stand on z.
            mesh = Mesh(points, faces, z_up=suffix == ".off")
            mesh.check()
            return mesh
    if points.ndim != 2:
        raise ValueError(f"one cloud must be (points, 3+F), got {points.shape}")
    check_values(points)
    return points


def _read_geometry(content: bytes, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of all the objects in a file."""
    with train_extra():
        import trimesh

    if suffix in (".off", ".obj") or (suffix == ".stl" and not _is_binary_stl(content)):
        # trimesh splits lines at "\n" and values at single spaces, and needs more packages unless UTF-8.
        lines = content.decode(errors="replace").encode().splitlines()
        content = b"\n".join([b" ".join(line.partition(b"#")[0].split()) for line in lines])
    _check_complete(content, suffix)
    kind = suffix[1:]
    try:
        # Given bytes and no path, trimesh opens none of the files to which a mesh may refer.
        scene = trimesh.load_scene(io.BytesIO(content), file_type=kind, process=False, skip_materials=True)
    # Its parsers fail with errors of every type, whose words alone say little.
    except Exception as error:
        raise ValueError(f"it is not valid {kind.upper()} ({error})") from error
    vertices, faces = np.empty((0, 3)), np.empty((0, 3), np.int64)
    for part in scene.geometry.values():
        faces = np.vstack([faces, np.reshape(getattr(part, "faces", faces[:0]), (-1, 3)) + len(vertices)])
        vertices = np.vstack([vertices, part.vertices])
    if not len(vertices):
        raise ValueError(f"it is empty, or not valid {kind.upper()}: it gives no points")
    return vertices, faces


def _is_binary_stl(content: bytes) -> bool:
    """An 80-byte header, a count, and 50 bytes a triangle."""
    return len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")


def _check_complete(content: bytes, suffix: str) -> None:
    """trimesh would take a text file that ends early for a smaller shape."""
    if suffix == ".off":
        header = _OFF_COUNTS.match(content)
        if header is None:
            raise ValueError("it does not start with OFF and its numbers of vertices and faces")
        counts = list(header.groups())
    elif suffix == ".ply" and (header := _PLY_TEXT.match(content)):
        counts = _PLY_COUNTS.findall(header[1])
    else:
        return
    declared, found = (
        sum(map(int, counts)),
        sum(1 for line in content[header.end() :].splitlines() if line.strip()),
    )
    if found < declared:
        raise ValueError(
            f"it is cut short: it has {found} of the {declared} vertices and faces that it declares"
        )


def sample_surface(mesh: Mesh, count: int) -> np.ndarray:
    """`(count, 3)` points, uniform over the area, and the same at every call."""
    import trimesh

    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    if not surface.area > 0:
        raise ValueError("its faces have no area")
    return np.asarray(trimesh.sample.sample_surface(surface, count, seed=0)[0])


class MeshFiles(Sequence[Mesh]):
    """A dataset's meshes. Each is read again when first asked for, so training never holds them in memory."""

    def __init__(self, files: list[Path], options: ReadOptions) -> None:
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
        path = self._files[index]
        if path not in self._read:
            with reading(path):
                mesh = read_shape(path, self._options.max_bytes)
                if not isinstance(mesh, Mesh):
                    raise ValueError("it no longer holds a mesh")
            # Centred, the vertices lose nothing as float32, which halves their memory.
            vertices, faces = in_unit_ball(mesh.vertices).astype(np.float32), mesh.faces.astype(np.int32)
            turn = self._options.z_up
            self._read[path] = Mesh(
                z_up_to_y_up(vertices) if turn else vertices, faces, mesh.z_up and not turn
            )
        return self._read[path]
