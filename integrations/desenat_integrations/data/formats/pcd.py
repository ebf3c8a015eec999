"""The Point Cloud Library's PCD: text, binary and compressed."""

import io
import re
import struct
from pathlib import Path

import lzf
import numpy as np

from desenat_integrations.data.columns import COLORS
from desenat_integrations.data.formats.records import Table, check_declared, elements, text_lines, text_table
from desenat_integrations.data.limits import check_size

_DATA = re.compile(rb"^DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*\r?\n", re.MULTILINE | re.IGNORECASE)
_TYPES = {"F4", "F8", *(kind + size for kind in "IU" for size in "1248")}
_PADDING = "_"
# PCL's longest descriptor has 1,980 values.
_MAX_VALUES = 10_000
# LZF packs at most 264 bytes into three.
_PACKING = 88


# A field's name, and the dtype of one point's `(COUNT,)` values.
Fields = list[tuple[str, np.dtype]]


def read_pcd(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    data = _DATA.search(content)
    if data is None:
        raise ValueError("it is cut short, or not valid PCD: it has no DATA line that names an encoding")
    (fields, points), body = _header(content[: data.start()]), content[data.end() :]
    if not points:
        return Table({})
    if data[1].lower() == b"ascii":
        arrays = _text(path, body, fields, points)
    elif data[1].lower() == b"binary":
        record = np.dtype([("", dtype) for _, dtype in fields])
        records = np.frombuffer(_stored(body, points * record.itemsize), record)
        arrays = [records[name] for name in record.names or ()]
    else:
        fields, arrays = _compressed(body, fields, points, max_bytes)
    columns: dict[str, np.ndarray] = {}
    for (name, dtype), array in zip(fields, arrays, strict=False):
        if name != _PADDING:
            columns |= elements(name, array)
        # Four bytes hold the colour, whichever type they are declared as.
        if name in ("rgb", "rgba") and dtype.itemsize == dtype.base.itemsize == 4:
            bits = array[:, 0].astype(dtype.base).view(np.uint32)
            columns |= {color: bits >> shift & 255 for color, shift in zip(COLORS, (16, 8, 0), strict=True)}
    return Table(columns)


def _header(content: bytes) -> tuple[Fields, int]:
    """The fields that hold any values, and the number of points. Versions before 0.7 leave entries out."""
    entries = {key: values for key, *values in map(str.split, text_lines(content))}
    for key in ("SIZE", "COUNT", "WIDTH", "HEIGHT", "POINTS"):
        if not all(value.isdecimal() for value in entries.get(key, ())) or entries.get(key) == []:
            raise ValueError(f"it is not valid PCD: its {key} must be whole numbers from 0")
    names = entries.get("FIELDS") or entries.get("COLUMNS", [])
    defaults = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    kinds, sizes, counts = (entries.get(key, [value] * len(names)) for key, value in defaults.items())
    if not 0 < len(names) == len(kinds) == len(sizes) == len(counts):
        raise ValueError("it is not valid PCD: FIELDS, SIZE, TYPE and COUNT differ in length")
    if (values := sum(map(int, counts))) not in range(1, _MAX_VALUES + 1):
        raise ValueError(f"it is damaged: its COUNT gives a point {values:,} values, of 1 to {_MAX_VALUES:,}")
    fields: Fields = []
    for name, kind, size, count in zip(names, kinds, sizes, map(int, counts), strict=True):
        if not count:
            continue
        if kind + size not in _TYPES:
            raise ValueError(f"it is not valid PCD: there is no TYPE {kind[:20]!r} of SIZE {size}")
        if name != _PADDING and names.count(name) > 1:
            raise ValueError(f"it is not valid PCD: it repeats the field {name[:80]!r}")
        fields.append((name, np.dtype((f"<{kind.lower()}{size}", (count,)))))
    if not (widths := entries.get("WIDTH") or entries.get("POINTS")):
        raise ValueError("it is not valid PCD: it has neither WIDTH nor POINTS")
    width, height = int(widths[0]), int(entries.get("HEIGHT", ["1"])[0])
    if (points := int(entries.get("POINTS", [str(width * height)])[0])) != width * height:
        raise ValueError(f"it is not valid PCD: it declares {points} points, in {height} rows of {width}")
    return fields, points


def _text(path: Path, body: bytes, fields: Fields, points: int) -> list[np.ndarray]:
    """Values keep every digit, which the declared float32 would not."""
    rows, ends = text_lines(body), np.cumsum([dtype.shape[0] for _, dtype in fields])
    check_declared(path, len(rows), points, "points")
    table = text_table(rows[:points], int(ends[-1]))
    if table.shape[1] > ends[-1]:
        raise ValueError(f"it is damaged: its rows have {table.shape[1]} values, and its fields {ends[-1]}")
    return np.split(table, ends, axis=1)


def _compressed(body: bytes, fields: Fields, points: int, max_bytes: int) -> tuple[Fields, list[np.ndarray]]:
    """The fields that are stored. Each is stored whole, with a point's elements together."""
    packed, size = struct.unpack("<II", body[:8].ljust(8))
    stream = _stored(body, 8 + packed)[8:]
    if size != points * sum(dtype.itemsize for _, dtype in fields):
        # PCL stores no padding here, and other writers do.
        fields = [field for field in fields if field[0] != _PADDING]
    if size != points * sum(dtype.itemsize for _, dtype in fields) or size > _PACKING * packed:
        raise ValueError(f"it is damaged: its data do not unpack to the {points} points that it declares")
    check_size(size, max_bytes)
    if len(unpacked := lzf.decompress(stream, size) or b"") != size:
        raise ValueError(f"it is damaged: its data do not unpack to the {size} bytes that it declares")
    blocks = io.BytesIO(unpacked)
    return fields, [np.frombuffer(blocks.read(points * dtype.itemsize), dtype) for _, dtype in fields]


def _stored(body: bytes, size: int) -> bytes:
    if len(body) < size:
        raise ValueError(f"it is cut short: it has {len(body)} of the {size} bytes that it declares")
    # PCL pads a file with zeros.
    if body[size:].strip(b"\0\r\n"):
        raise ValueError(f"it is damaged: it has {len(body) - size} more bytes than its header declares")
    return body[:size]
