"""Wavefront OBJ. No file that it refers to is opened."""

import re
import warnings
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import COLORS, NORMALS, XYZ
from desenat_integrations.data.formats.polygons import triangulate
from desenat_integrations.data.formats.records import Lists, Table, text_lines, text_table

# Statements that add no surface.
_IGNORED = re.compile(r"v[tpc]|[plgos]|mg|(mtl|map)lib|use(mtl|map)|bevel|lod|[cd]_interp|(shadow|trace)_obj")


def read_obj(path: Path, max_bytes: int) -> Table:
    rows: dict[str, list[str]] = {"v": [], "vn": []}
    # Each material's faces, with the number of vertices read before each.
    materials: dict[str, list[tuple[str, int]]] = {}
    material, unknown = "", []
    lines = text_lines(path.read_bytes())
    for line in "\n".join(lines).replace("\\\n", " ").split("\n") if lines else ():
        keyword, rest = [*line.split(None, 1), ""][:2]
        if keyword in rows:
            rows[keyword].append(rest or line)
        elif keyword in ("f", "fo") and rest:
            materials.setdefault(material, []).append((rest, len(rows["v"])))
        elif keyword == "usemtl" and rest:
            material = " ".join(rest.split())
        elif not _IGNORED.fullmatch(keyword):
            unknown.append(line)
    if lines and re.fullmatch(r"f(\s+\S+){0,2}", lines[-1]):
        raise ValueError(f"it is cut short: its last face is {lines[-1]!r}")
    if unknown and rows["v"]:
        warnings.warn(f"{path}: passed over {len(unknown)} lines, such as {unknown[0][:80]!r}", stacklevel=2)
    values = text_table(rows["v"], 3)
    # A fourth value alone is a weight, which only curves use.
    columns = dict(zip(XYZ + COLORS if values.shape[1] >= 6 else XYZ, values.T, strict=False))
    parts = [_triangles(path, values[:, :3], faces) for faces in reversed(materials.values())]
    if meshes := [part for part in parts if part is not None]:
        used, triangles = np.unique(np.concatenate(meshes), return_inverse=True)
        return Table({name: column[used] for name, column in columns.items()}, triangles.reshape(-1, 3))
    if len(rows["vn"]) == len(values):
        columns.update(zip(NORMALS, text_table(rows["vn"], 3).T, strict=False))
    return Table(columns)


def _triangles(path: Path, xyz: np.ndarray, faces: list[tuple[str, int]]) -> np.ndarray | None:
    lines, before = zip(*faces, strict=True)
    sizes = np.array([len(line.split()) for line in lines])
    try:
        corners = np.array(re.sub(r"(?<=\d)/\S*", "", " ".join(lines)).split(), np.int64)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"a face has a corner that is not a vertex's number ({error})") from None
    # Vertices count from 1, or backwards from the last one before the face.
    corners = np.where(corners < 0, corners + np.repeat(before, sizes), corners - 1)
    alike = len({len(line.replace("/", " ").split()) for line in lines}) == 1
    return triangulate(path, xyz, Lists(sizes, corners), by_size=alike)
