"""Reading PLY, binary and text, and writing points with a colour for each label."""

import io
import re
import warnings
from colorsys import hsv_to_rgb
from functools import lru_cache
from pathlib import Path

import numpy as np

from desenat_integrations._support.files import replacing
from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats import records
from desenat_integrations.data.formats.polygons import triangulate
from desenat_integrations.data.formats.records import Field, Lists, Table, Values

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
# Each type's code in both struct and NumPy. The last four are not in the standard, but are written.
_TYPES = {
    **dict(zip(["char", "uchar", "short", "ushort", "int", "uint", "float"], "bBhHiIf", strict=True)),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32", "double"], "bBhHiId", strict=True)),
    **{"float32": "f", "float64": "d", "float16": "e", "int64": "q", "uint64": "Q", "bool": "B"},
}
_CORNERS = ("vertex_indices", "vertex_index")
_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?:\r?\n|\r|\Z)")
# The share of a shape's extent by which float32 may move a coordinate written as text.
_ROUNDING = 1e-5
# Steps of the golden ratio keep the hues of consecutive labels far apart.
_HUE_STEP = (5**0.5 - 1) / 2
_GREY = (0.5, 0.5, 0.5)
_START = "ply\nformat binary_little_endian 1.0\ncomment labelled by desenat"

# An element's number of records, and their fields.
Elements = dict[str, tuple[int, list[Field]]]


def read_ply(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    end = _END.search(content)
    if end is None:
        raise ValueError("it is cut short, or not valid PLY: it has no end_header")
    order, elements = _header(content[: end.start()].decode("utf-8-sig", errors="replace"))
    body = content[end.end() :]
    values = _binary(io.BytesIO(body), elements) if order else _text(path, body, elements)
    columns = {name: v for name, v in values.get("vertex", {}).items() if isinstance(v, np.ndarray)}
    if not (face := values.get("face")):
        for name, (_, fields) in elements.items():
            if name not in ("vertex", "range_grid") and fields[0].name in _CORNERS:
                warnings.warn(f"{path}: passed over its {name!r}, and read its vertices", stacklevel=2)
        return Table(columns)
    lists = {name: v for name, v in face.items() if isinstance(v, Lists)}
    known = [name for name in lists if name in _CORNERS or len(lists) == 1]
    if not known or not {*XYZ} <= {*columns}:
        raise ValueError("it is not valid PLY: faces need vertex_indices, and their vertices x, y and z")
    xyz = np.column_stack([columns[axis] for axis in XYZ])
    return Table(columns, triangulate(path, xyz, lists[known[0]]))


# The files of a dataset often have the same header.
@lru_cache(maxsize=1)
def _header(text: str) -> tuple[str, Elements]:
    """The byte order, which is "" for text, and the elements that hold any values."""
    first, *lines = re.split(r"[\r\n]+", text.strip())
    stated = re.search(rf"(?:^|[\r\n])\s*format\s+({'|'.join(_ORDERS)})\b", text, re.IGNORECASE)
    if first.strip().lower() != "ply" or not stated:
        raise ValueError("it is not valid PLY: it does not start with ply and its format")
    order, elements, fields = _ORDERS[stated[1].lower()], Elements(), list[Field]()
    for line in lines:
        match line.split():
            case ["element", name, count] if count.isdecimal() and name not in elements:
                elements[name] = int(count), (fields := [])
            case ["property", kind, name, *rest] if elements and kind in _TYPES:
                fields.append(Field(" ".join([name, *rest]), order + _TYPES[kind]))
            case ["property", "list", size, kind, name] if elements and {size, kind} <= {*_TYPES}:
                fields.append(Field(name, order + _TYPES[kind], order + _TYPES[size]))
            case ["element" | "property", *_]:
                raise ValueError(f"it is not valid PLY: its header has the line {line[:80]!r}")
    for name, (length, fields) in elements.items():
        if len({field.name for field in fields}) < max(len(fields), length > 0):
            raise ValueError(f"it is not valid PLY: its {name!r} has no properties, or repeats one")
    return order, {name: element for name, element in elements.items() if element[0]}


def _text(path: Path, body: bytes, elements: Elements) -> dict[str, Values]:
    rows, at, values = records.text_lines(body), 0, {}
    records.check_declared(path, len(rows), sum(n for n, _ in elements.values()), "vertices and faces")
    for name, (count, fields) in elements.items():
        # Some writers declare a list for vertices, and leave it out.
        while name == "vertex" and fields and fields[-1].size_code:
            fields = fields[:-1]
        if name in ("vertex", "face"):
            values[name] = records.text_records(rows[at : at + count], fields)
            _round_as_declared(values[name], [axis for axis in XYZ if Field(axis, "f") in fields])
        at += count
    return values


def _round_as_declared(values: Values, names: list[str]) -> None:
    """Round coordinates declared `float` to float32, unless that loses the shape, as it does a survey's."""
    if names:
        written = np.array([values[name] for name in names])
        rounded = written.astype(np.float32)
        finite = np.isfinite(written).all(axis=0)
        error = np.abs(rounded - written)[:, finite]
        if error.size and error.max() <= _ROUNDING * np.ptp(written[:, finite], axis=1).max():
            values.update(zip(names, rounded, strict=True))


def _binary(stream: io.BytesIO, elements: Elements) -> dict[str, Values]:
    values = {name: records.binary_records(stream, *element) for name, element in elements.items()}
    if (rest := stream.read()).strip(b"\0\x1a \t\r\n"):
        raise ValueError(f"it is damaged: it has {len(rest)} more bytes than its header declares")
    return values


def write_labelled_ply(path: Path, xyz: np.ndarray, labels: np.ndarray, faces: np.ndarray | None) -> None:
    """`(N, 3)` coordinates, every digit kept, their `(N,)` labels, and a mesh's `(T, 3)` triangles."""
    real = "float" if np.array_equal(xyz.astype(np.float32), xyz, equal_nan=True) else "double"
    kinds = {**dict.fromkeys("xyz", real), **dict.fromkeys(("red", "green", "blue"), "uchar"), "label": "int"}
    layout = [(name, "<" + _TYPES[kind]) for name, kind in kinds.items()]
    vertices = np.rec.fromarrays([*xyz.T, *_colors(labels).T, labels], dtype=layout)
    header = [_START, f"element vertex {len(xyz)}"]
    header += [f"property {kind} {name}" for name, kind in kinds.items()]
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        file.write(vertices.tobytes())
        if faces is not None:
            triangles = np.rec.fromarrays([np.full(len(faces), 3), *faces.T], formats="u1,<i4,<i4,<i4")
            file.write(triangles.tobytes())


def _colors(labels: np.ndarray) -> np.ndarray:
    """A negative label is grey."""
    present, places = np.unique(labels, return_inverse=True)
    palette = [hsv_to_rgb(label * _HUE_STEP % 1, 0.75, 0.9) if label >= 0 else _GREY for label in present]
    return (255 * np.array(palette)).round().astype(np.uint8)[places]
