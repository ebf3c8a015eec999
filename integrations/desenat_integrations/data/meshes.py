"""Triangle meshes."""

from typing import NamedTuple

import numpy as np


class Mesh(NamedTuple):
    """A triangle mesh, turned like its shape's points, at any scale and offset.

    Attributes:
        vertices: `(V, 3)` floats.
        faces: `(T, 3)` indices into `vertices`.
        z_up: Whether z points up rather than y. It tells a scanner where to stand.
    """

    vertices: np.ndarray
    faces: np.ndarray
    z_up: bool = False
