"""A shape as read, and what is checked and done to any cloud."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from desenat_integrations.data.columns import Chosen, normal_channels
from desenat_integrations.options.reading import AUTO, ROTATIONS, XYZ, Columns

_LARGEST = float(np.finfo(np.float32).max)


class Shape(NamedTuple):
    """The chosen columns of one shape.

    Attributes:
        points: `(N, 3+F)` points, or a mesh's vertices.
        names: What each channel means, as `columns.meanings` gives it.
        faces: A mesh's `(T, 3)` triangles.
        parts: The `(N,)` labels of the points, as stored.
        columns: What finds the same channels in another file: their names, where this one gives any.
        withheld: The `(N,)` mask of the points that the file says not to use.
        up: The axis that points up, where the file's format decides that.
    """

    points: np.ndarray
    names: Sequence[str]
    faces: np.ndarray | None = None
    parts: np.ndarray | None = None
    columns: Columns = XYZ
    withheld: np.ndarray | None = None
    up: str | None = None

    @classmethod
    def of(cls, table: np.ndarray, chosen: Chosen) -> "Shape":
        parts = None if chosen.part is None else table[:, chosen.part]
        return cls(table[:, chosen.places], chosen.names, parts=parts, columns=chosen.columns)


def rotate_upright(points: Tensor, up: str, names: Sequence[str] = XYZ) -> Tensor:
    """Rotate the coordinates and normals of `(..., 3+F)` points so that the axis `up` becomes y, or back."""
    if up in ("y", AUTO):
        return points
    channels = list(points.unbind(-1))
    for vector in filter(None, ([0, 1, 2], normal_channels(names))):
        for channel, (axis, sign) in zip(vector, ROTATIONS[up], strict=True):
            channels[channel] = sign * points[..., vector[axis]]
    return torch.stack(channels, -1)


def in_unit_ball(points: np.ndarray) -> np.ndarray:
    """Centre a cloud `(N, 3+F)` on its mean and scale it to radius 1.

    In NumPy, because torch rounds differently and stored scores are matched to the data's exact bits.
    """
    # Survey coordinates are so far from the origin that float32 would lose the shape.
    points = points.astype(np.float64)
    xyz = points[:, :3]
    xyz -= xyz.mean(axis=0)
    xyz /= np.linalg.norm(xyz, axis=1).max() or 1.0
    return points


def check_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Check what is known of one cloud `(N, 3+F)`, or of many `(S, N, 3+F)`, before it is read."""
    if dtype.kind not in "fiu":
        raise ValueError(f"points must be real numbers, got {dtype}")
    if min(shape) <= 0:
        raise ValueError("it is empty: it holds no points")
    if shape[-1] < 3:
        raise ValueError(f"each point needs x, y and z, but the points have shape {shape}")
    if shape[-1] > 64 and shape[-2] <= 9:
        raise ValueError(f"shape {shape} looks transposed: store one point a row")


def check_values(points: np.ndarray, *, advice: str = "") -> None:
    """Check the values of one cloud `(N, 3+F)` or of many `(S, N, 3+F)`."""
    check_layout(points.shape, points.dtype)
    finite = np.isfinite(points)
    if not finite.all():
        *shape, point, _ = np.unravel_index(finite.argmin(), finite.shape)
        where = f"point {point}" + "".join(f" of shape {index}" for index in shape)
        raise ValueError(f"{where} (counting from 0) has a non-finite value, NaN or infinity{advice}")


def check_range(points: np.ndarray) -> None:
    if points.dtype.itemsize > 4 and float(np.abs(points).max()) > _LARGEST:
        raise ValueError("it has values too large for float32")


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
