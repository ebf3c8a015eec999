"""The Point Cloud Library's PCD: text, binary and compressed."""

import io
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.columns import COLORS
from desenat_integrations.data.formats.records import Table, check_declared, text_lines, text_table
from desenat_integrations.data.limits import check_size

_DATA = re.compile(rb"^DATA[ \t]+\w+[ \t]*\r?\n", re.MULTILINE)
_TYPES = {("F", 4), ("F", 8), *((kind, size) for kind in "IU" for size in (1, 2, 4, 8))}
# LZF packs at most 264 bytes into three.
_PACKING = 88


def read_pcd(path: Path, max_bytes: int) -> Table:
    with train_extra():
        import pypcd4

    content = path.read_bytes()
    end = _DATA.search(content)
    if end is None:
        raise ValueError("it is cut short, or not valid PCD: it has no DATA line")
    header, body = _header(content[: end.end()]), content[end.end() :]
    if not header.points:
        return Table({})
    size = header.points * sum(size * count for size, count in zip(header.size, header.count, strict=True))
    if size > _PACKING * len(body):
        raise ValueError(f"it is cut short: it is too small for the {header.points} points that it declares")
    dtype = header.build_dtype()
    if header.data.value == "ascii":
        # pypcd4 would round to the declared float32, and takes single spaces only.
        rows = text_lines(body)
        check_declared(path, len(rows), header.points, "points")
        columns = dict(zip(dtype.names, text_table(rows[: header.points], len(dtype)).T, strict=False))
    else:
        check_size(size, max_bytes)
        _check_body(body, size, packed=header.data.value != "binary")
        records = pypcd4.PointCloud.from_fileobj(io.BytesIO(header.compose_header().encode() + body)).pc_data
        columns = {name: records[name] for name in dtype.names}
    for name in {"rgb", "rgba"} & {*columns}:
        # Four bytes hold the colour, whichever type they are declared as.
        if dtype[name].itemsize == 4:
            bits = columns[name].astype(dtype[name]).view(np.uint32)
            columns |= {color: bits >> shift & 255 for color, shift in zip(COLORS, (16, 8, 0), strict=True)}
    return Table(columns)


def _header(content: bytes) -> Any:
    """pypcd4's form of a header. It knows version 0.7 alone, so fill in what earlier ones leave out."""
    import pypcd4

    entries = {key: values for key, *values in map(str.split, text_lines(content))}
    fields = entries.get("FIELDS") or entries.get("COLUMNS", [])
    try:
        height = int(entries.get("HEIGHT", ["1"])[0])
        width = int((entries.get("WIDTH") or entries["POINTS"])[0])
        header = pypcd4.MetaData(
            # "_" is padding, and may be repeated.
            fields=[
                f"_{number}" if name == "_" else re.sub(r"\W", "_", name)
                for number, name in enumerate(fields)
            ],
            size=entries.get("SIZE", [4] * len(fields)),
            type=entries.get("TYPE", ["F"] * len(fields)),
            count=entries.get("COUNT", [1] * len(fields)),
            points=entries.get("POINTS", [width * height])[0],
            width=width,
            height=height,
            data=entries["DATA"][0].lower(),
        )
    except (KeyError, IndexError, ValueError) as error:
        raise ValueError(f"it is not valid PCD ({' '.join(str(error).split())[:150]})") from None
    if not 0 < len(fields) == len(header.size) == len(header.type) == len(header.count):
        raise ValueError("it is not valid PCD: FIELDS, SIZE, TYPE and COUNT differ in length")
    if not {*zip(header.type, header.size, strict=True)} <= _TYPES:
        raise ValueError(f"it is not valid PCD: it has no such types as {header.type} of sizes {header.size}")
    if header.points != width * height:
        raise ValueError(
            f"it is not valid PCD: it declares {header.points} points, in {height} rows of {width}"
        )
    return header


def _check_body(body: bytes, size: int, *, packed: bool) -> None:
    """pypcd4 takes a file that ends early for a smaller cloud, and unpacks to any size that it is told."""
    stored = size
    if packed:
        stored, unpacked = struct.unpack("<II", body[:8].ljust(8))
        stored += 8
        if unpacked != size:
            raise ValueError(f"it is damaged: it unpacks to {unpacked} bytes, and its points need {size}")
    if len(body) < stored:
        raise ValueError(f"it is cut short: it has {len(body)} of the {stored} bytes that it declares")
    # PCL pads a file with zeros.
    if body[stored:].strip(b"\0\r\n"):
        raise ValueError(f"it is damaged: it has {len(body) - stored} more bytes than its header declares")
