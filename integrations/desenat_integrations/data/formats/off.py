"""Geomview's OFF, with its variants for colours, normals and homogeneous coordinates."""

import re
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import COLORS, NORMALS, XYZ
from desenat_integrations.data.formats.polygons import triangulate
from desenat_integrations.data.formats.records import (
    Lists,
    Table,
    check_declared,
    text_lines,
    text_records,
    text_table,
)

# The keyword is optional, and ModelNet often runs it into the counts.
_HEADER = re.compile(r"(?:((?:ST)?[CN]{0,2}(?:ST)?4?)(?:OFF|nOFF\s+3\s)\s*)?(\d+)\s+(\d+)(.*)")
_BINARY = re.compile(rb"\s*(N?)OFF[ \t]+BINARY.*\n")


def read_off(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    if binary := _BINARY.match(content):
        variant = binary[1].decode()
        values, faces = _binary(content[binary.end() :], 6 if variant else 3)
    else:
        text = "\n".join(text_lines(content))
        header = _HEADER.match(text)
        if header is None or (header[1] is None and "\n" not in text):
            raise ValueError("it does not start with OFF and its numbers of vertices and faces")
        variant, vertices, count = header[1] or "", int(header[2]), int(header[3])
        rows = text[header.end() :].split("\n")[1:]
        check_declared(path, len(rows), vertices + count, "vertices and faces")
        values = text_table(rows[:vertices], 3 + ("4" in variant))
        (lists,) = text_records(rows[vertices : vertices + count], [True])
        assert isinstance(lists, Lists)
        faces = lists
    if "4" in variant:
        values = np.column_stack([values[:, :3] / values[:, 3:4], values[:, 4:]])
    normals, colors = NORMALS * ("N" in variant), (*COLORS, "alpha") * ("C" in variant)
    # The format's CNOFF has normals first, and MeshLab's NCOFF has colours first.
    names = XYZ + (colors + normals if "NC" in variant else normals + colors)
    return Table(dict(zip(names, values.T, strict=False)), triangulate(path, values[:, :3], faces))


def _binary(body: bytes, width: int) -> tuple[np.ndarray, Lists]:
    """Big-endian words: three counts, the vertices, then for each face a list of corners and of colours."""
    words = np.frombuffer(body, ">u4", len(body) // 4)
    sizes, corners = [], []
    try:
        at = end = 3 + width * int(words[0])
        for _ in range(words[1]):
            sizes.append(size := int(words[at]))
            corners += words[at + 1 : at + 1 + size].tolist()
            at += size + 2 + int(words[at + 1 + size])
    except IndexError:
        at = len(words) + 1
    if at != len(words):
        raise ValueError("it is cut short or damaged: its size does not match its counts")
    return words[3:end].view(">f4").reshape(-1, width), Lists(np.array(sizes), np.array(corners))
