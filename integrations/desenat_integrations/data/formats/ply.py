"""PLY, binary and text."""

import re
import struct
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.polygons import triangulate
from desenat_integrations.data.formats.records import Lists, Table, check_declared, text_lines, text_records

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
# Each type's code in both struct and NumPy. The last four are not in the standard, but are written.
_TYPES = {
    **dict(
        zip(["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], "bBhHiIfd", strict=True)
    ),
    **dict(zip(["int8", "uint8", "int16", "uint16", "int32", "uint32"], "bBhHiI", strict=True)),
    **{"float32": "f", "float64": "d", "float16": "e", "int64": "q", "uint64": "Q", "bool": "B"},
}
_CORNERS = ("vertex_indices", "vertex_index")
_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?:\r?\n|\r|\Z)")
# The share of a shape's extent by which float32 may move a coordinate written as text.
_ROUNDING = 1e-5

Values = dict[str, np.ndarray | Lists]


class _Property(NamedTuple):
    name: str
    code: str
    size_code: str = ""


class _Element(NamedTuple):
    name: str
    length: int
    properties: list[_Property]


def read_ply(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    end = _END.search(content)
    if end is None:
        raise ValueError("it is cut short, or not valid PLY: it has no end_header")
    order, elements = _header(content[: end.start()].decode("utf-8-sig", errors="replace"))
    body = content[end.end() :]
    values = _binary(body, elements, order) if order else _text(path, body, elements)
    columns = {name: v for name, v in values.get("vertex", {}).items() if isinstance(v, np.ndarray)}
    if not (face := values.get("face")):
        for name, _, properties in elements:
            if name not in ("vertex", "range_grid") and properties[0].name in _CORNERS:
                warnings.warn(f"{path}: passed over its {name!r}, and read its vertices", stacklevel=2)
        return Table(columns)
    lists = {name: v for name, v in face.items() if isinstance(v, Lists)}
    known = [name for name in lists if name in _CORNERS or len(lists) == 1]
    if not known or not {*XYZ} <= {*columns}:
        raise ValueError("it is not valid PLY: faces need vertex_indices, and their vertices x, y and z")
    xyz = np.column_stack([columns[axis] for axis in XYZ])
    return Table(columns, triangulate(path, xyz, lists[known[0]]))


def _header(text: str) -> tuple[str, list[_Element]]:
    """The byte order, which is "" for text, and the elements that hold any values."""
    first, *lines = re.split(r"[\r\n]+", text.strip())
    order: str | None = None
    elements: list[_Element] = []
    for line in lines:
        match line.split():
            case ["format", name, *_] if name.lower() in _ORDERS:
                order = _ORDERS[name.lower()]
            case ["element", name, count] if count.isdecimal():
                elements.append(_Element(name, int(count), []))
            case ["property", kind, name, *rest] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(" ".join([name, *rest]), _TYPES[kind]))
            case ["property", "list", size, kind, name] if elements and {size, kind} <= {*_TYPES}:
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[size]))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"it is not valid PLY: its header has the line {line[:80]!r}")
    if first.strip().lower() != "ply" or order is None:
        raise ValueError("it is not valid PLY: it does not start with ply and its format")
    for element in elements:
        if len({p.name for p in element.properties}) < max(len(element.properties), element.length > 0):
            raise ValueError(f"it is not valid PLY: its {element.name!r} has no properties, or repeats one")
    if len({element.name for element in elements}) < len(elements):
        raise ValueError("it is not valid PLY: it repeats an element")
    return order, [element for element in elements if element.length]


def _text(path: Path, body: bytes, elements: list[_Element]) -> dict[str, Values]:
    rows, at, values = text_lines(body), 0, {}
    check_declared(path, len(rows), sum(element.length for element in elements), "vertices and faces")
    for name, length, properties in elements:
        # Some writers declare a list for vertices, and leave it out.
        while name == "vertex" and properties and properties[-1].size_code:
            properties = properties[:-1]
        if name in ("vertex", "face"):
            columns = text_records(rows[at : at + length], [bool(p.size_code) for p in properties])
            values[name] = {p.name: column for p, column in zip(properties, columns, strict=True)}
            _round_as_declared(
                values[name], [p.name for p in properties if p.name in XYZ and p[1:] == ("f", "")]
            )
        at += length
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


def _binary(body: bytes, elements: list[_Element], order: str) -> dict[str, Values]:
    at, values = 0, {}
    for element in elements:
        try:
            values[element.name], at = _uniform(body, at, element, order) or _walk(body, at, element, order)
        except struct.error:
            raise ValueError(
                f"it is cut short or damaged, in its {element.length} {element.name!r}"
            ) from None
    if body[at:].strip(b"\0\x1a \t\r\n"):
        raise ValueError(f"it is damaged: it has {len(body) - at} more bytes than its header declares")
    return values


def _uniform(body: bytes, at: int, element: _Element, order: str) -> tuple[Values, int] | None:
    """Read an element at once, if each of its lists is as long as in the first record."""
    first, _ = _walk(body, at, element._replace(length=1), order)
    fields: list[tuple] = []
    for name, code, size_code in element.properties:
        if isinstance(lists := first[name], Lists):
            fields += [(f" {name}", order + size_code), (name, order + code, (len(lists.items),))]
        else:
            fields.append((name, order + code))
    end = at + element.length * np.dtype(fields).itemsize
    if end > len(body):
        if any(p.size_code for p in element.properties):
            return None
        raise struct.error
    records = np.frombuffer(body, fields, element.length, at)
    values: Values = {}
    for name, _code, size_code in element.properties:
        values[name] = records[name]
        if size_code:
            sizes = records[f" {name}"].astype(np.int64)
            if (sizes != sizes[0]).any():
                return None
            values[name] = Lists(sizes, records[name].ravel())
    return values, end


def _walk(body: bytes, at: int, element: _Element, order: str) -> tuple[Values, int]:
    """Read an element record by record."""
    sizes: dict[str, list[int]] = {p.name: [] for p in element.properties}
    items: dict[str, list[float]] = {p.name: [] for p in element.properties}
    for _ in range(element.length):
        for name, code, size_code in element.properties:
            size = 1
            if size_code:
                size = int(struct.unpack_from(order + size_code, body, at)[0])
                at += struct.calcsize(order + size_code)
                sizes[name].append(size)
            layout = f"{order}{size}{code}"
            items[name] += struct.unpack_from(layout, body, at)
            at += struct.calcsize(layout)
    return {
        name: Lists(np.array(sizes[name]), np.array(items[name])) if size_code else np.array(items[name])
        for name, _, size_code in element.properties
    }, at
