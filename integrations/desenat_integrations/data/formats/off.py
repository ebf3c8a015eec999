"""Geomview's OFF, with its variants for colours, normals and homogeneous coordinates."""

import io
import re
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import COLORS, NORMALS, XYZ
from desenat_integrations.data.formats import records
from desenat_integrations.data.formats.polygons import triangulate
from desenat_integrations.data.formats.records import Field, Lists, Table, binary_records

# The keyword is optional, and ModelNet often runs it into the counts.
_HEADER = re.compile(r"(?:((?:ST)?[CN]{0,2}(?:ST)?4?)(?:OFF|nOFF\s+3\s)\s*)?(\d+)\s+(\d+)(.*)")
_BINARY = re.compile(rb"\s*(N?)OFF[ \t]+BINARY.*\n")
_CORNERS = Field("corners", ">I", ">I")


def read_off(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    if binary := _BINARY.match(content):
        variant = binary[1].decode()
        values, faces = _binary(io.BytesIO(content[binary.end() :]), 6 if variant else 3)
    else:
        text = "\n".join(records.text_lines(content))
        header = _HEADER.match(text)
        if header is None or (header[1] is None and "\n" not in text):
            raise ValueError("it does not start with OFF and its numbers of vertices and faces")
        variant, vertices, count = header[1] or "", int(header[2]), int(header[3])
        rows = text[header.end() :].split("\n")[1:]
        records.check_declared(path, len(rows), vertices + count, "vertices and faces")
        values = records.text_table(rows[:vertices], 3 + ("4" in variant))
        faces = records.text_records(rows[vertices : vertices + count], [_CORNERS])["corners"]
    if "4" in variant:
        values = np.column_stack([values[:, :3] / values[:, 3:4], values[:, 4:]])
    normals, colors = NORMALS * ("N" in variant), (*COLORS, "alpha") * ("C" in variant)
    # The format's CNOFF has normals first, and MeshLab's NCOFF has colours first.
    names = XYZ + (colors + normals if "NC" in variant else normals + colors)
    return Table(dict(zip(names, values.T, strict=False)), triangulate(path, values[:, :3], faces))


def _binary(stream: io.BytesIO, width: int) -> tuple[np.ndarray, Lists]:
    """Big-endian words: three counts, the vertices, then for each face a list of corners and of colours."""
    vertices, count, _ = binary_records(stream, 3, [Field("count", ">I")])["count"].tolist()
    values = binary_records(stream, width * vertices, [Field("vertex", ">f")])["vertex"]
    faces = binary_records(stream, count, [_CORNERS, Field("colours", ">f", ">I")])["corners"]
    if len(stream.read(4)) == 4:
        raise ValueError("it is damaged: it has more bytes than its counts declare")
    return values.reshape(-1, width), faces
