"""Writing labelled points as a binary PLY, coloured by label."""

from colorsys import hsv_to_rgb
from pathlib import Path

import numpy as np

from desenat_integrations._support.files import replacing

# Steps of the golden ratio keep the hues of consecutive labels far apart.
_HUE_STEP = (5**0.5 - 1) / 2
_GREY = (0.5, 0.5, 0.5)
_START = "ply\nformat binary_little_endian 1.0\ncomment labelled by desenat"
_TYPES = {"float": "<f4", "double": "<f8", "uchar": "u1", "int": "<i4"}


def write_labelled_ply(path: Path, xyz: np.ndarray, labels: np.ndarray, faces: np.ndarray | None) -> None:
    """`(N, 3)` coordinates, every digit kept, their `(N,)` labels, and a mesh's `(T, 3)` triangles."""
    real = "float" if np.array_equal(xyz.astype(np.float32), xyz, equal_nan=True) else "double"
    kinds = {**dict.fromkeys("xyz", real), **dict.fromkeys(("red", "green", "blue"), "uchar"), "label": "int"}
    vertices = np.rec.fromarrays(
        [*xyz.T, *_colors(labels).T, labels], dtype=[(name, _TYPES[kind]) for name, kind in kinds.items()]
    )
    header = [
        _START,
        f"element vertex {len(xyz)}",
        *(f"property {kind} {name}" for name, kind in kinds.items()),
    ]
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
