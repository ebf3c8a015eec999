"""STL, binary and text."""

import re
import warnings
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.records import Table, check_declared, text_table

_HEADER = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
# A solid's name may hold any word.
_SOLID = re.compile(r"solid(?:(?!facet\s+normal|endsolid).)*")
_VERTEX = re.compile(r"vertex\s+(\S+\s+\S+\s+\S+)")


def read_stl(path: Path, max_bytes: int) -> Table:
    content = path.read_bytes()
    count = int.from_bytes(content[_HEADER - 4 : _HEADER], "little")
    # A binary file may start with "solid" too, but its count has a zero byte.
    is_binary = b"\0" in content[:_HEADER] and b"outer loop" not in content[:1000].lower()
    if is_binary or len(content) == _HEADER + count * _TRIANGLE.itemsize:
        corners = _binary(path, content, count)
    else:
        corners = _text(content.decode("utf-8-sig", errors="replace").lower().replace("\r", "\n"))
    return Table(dict(zip(XYZ, corners.T, strict=True)), np.arange(len(corners)).reshape(-1, 3))


def _binary(path: Path, content: bytes, count: int) -> np.ndarray:
    found = (len(content) - _HEADER) // _TRIANGLE.itemsize
    if found < count:
        raise ValueError(f"it is cut short, or not valid STL: it has {max(found, 0)} of {count} triangles")
    if content[_HEADER + count * _TRIANGLE.itemsize :].strip(b"\0 \r\n"):
        check_declared(path, found, count, "triangles")
    corners = np.frombuffer(content, _TRIANGLE, count, _HEADER)["corners"].reshape(-1, 3)
    if count and not corners[-3:].any():
        warnings.warn(f"{path} may be half written: its last triangle is all zeros", stacklevel=2)
    return corners


def _text(text: str) -> np.ndarray:
    text = _SOLID.sub("solid ", text).rstrip(" \t\n\0\x1a")
    if not re.search(r"end ?solid\Z", text[-10:]):
        raise ValueError("it is cut short, or not valid STL: it does not end with endsolid")
    corners = _VERTEX.findall(text)
    facets = len(re.findall(r"end ?facet", text))
    if len(corners) != 3 * facets or text.count("facet") != 2 * facets or "\0" in text:
        raise ValueError("it is not valid STL: each facet needs three vertices and an endfacet")
    return text_table([corner.replace("\n", " ") for corner in corners], 3)
