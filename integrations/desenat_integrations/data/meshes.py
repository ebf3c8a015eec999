"""Triangle meshes."""

from typing import NamedTuple

import numpy as np

from desenat_integrations.data.clouds import check_values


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

    def check(self) -> None:
        check_values(self.vertices)
        if self.vertices.shape[1:] != (3,) or self.faces.shape[1:] != (3,) or not len(self.faces):
            raise ValueError(
                "a mesh needs (V, 3) vertices and (T, 3) faces, "
                f"got {self.vertices.shape} and {self.faces.shape}"
            )
        if self.faces.min() < 0 or self.faces.max() >= len(self.vertices):
            raise ValueError(f"a face names a vertex outside the {len(self.vertices)} that there are")
