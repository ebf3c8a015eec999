"""What every reader does to a cloud: check it, size it, turn it and normalise it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from desenat_integrations._support.names import check_name
from desenat_integrations.data.columns import (
    NORMALS,
    XYZ,
    Columns,
    as_columns,
    default_names,
    find_columns,
    meanings,
)
from desenat_integrations.data.limits import MAX_BYTES
from desenat_integrations.data.stratified import as_exported, prepare_scans, stratified_rows

SAMPLINGS = ("random", "stratified")


class Shape(NamedTuple):
    """The chosen columns of one shape.

    Attributes:
        points: `(N, 3+F)` points, or a mesh's vertices.
        names: What each channel means, as `columns.meanings` gives it.
        faces: A mesh's `(T, 3)` triangles.
        parts: The `(N,)` labels of the points, as stored.
    """

    points: np.ndarray
    names: Sequence[str]
    faces: np.ndarray | None = None
    parts: np.ndarray | None = None


def z_up_to_y_up(points: np.ndarray) -> np.ndarray:
    """Map (x, y, z) to (−x, z, y), from ModelNet's meshes to its HDF5 files. It is its own inverse."""
    turned = points.copy()
    turned[..., 0], turned[..., 1], turned[..., 2] = -points[..., 0], points[..., 2], points[..., 1]
    return turned


def in_unit_ball(points: np.ndarray) -> np.ndarray:
    """Centre a cloud `(N, 3+F)` on its mean and scale it to radius 1."""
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


def check_values(points: np.ndarray, *, of: str = "", advice: str = "") -> None:
    """Check the values of one cloud `(N, 3+F)` or of many `(S, N, 3+F)`."""
    check_layout(points.shape, points.dtype)
    finite = np.isfinite(points)
    if not finite.all():
        *shape, point, _ = np.unravel_index(finite.argmin(), finite.shape)
        where = f"point {point}{of}" + "".join(f" of shape {index}" for index in shape)
        raise ValueError(f"{where} (counting from 0) has a non-finite value, NaN or infinity{advice}")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load_dataset` that shape each cloud. A loaded model's are its `.preparation`."""

    num_points: int | None = None
    normalize: bool = True
    z_up: bool = False
    xyz_only: bool = False
    max_bytes: int = MAX_BYTES
    columns: str | Sequence[str | int] | None = None
    drop_nan: bool = False
    scale_colors: bool = False
    sampling: str = "random"

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", as_columns(self.columns))
        check_name("sampling", self.sampling, SAMPLINGS)

    @property
    def chosen(self) -> Columns | None:
        """The columns to read, or `None` for all that the format gives by default."""
        columns = tuple(self.columns or ())
        return (columns[:3] or XYZ) if self.xyz_only else (columns or None)

    @property
    def names(self) -> list[str]:
        """What the channels mean, as far as `columns` says."""
        chosen = self.chosen or XYZ
        return channel_names([str(column) for column in chosen], range(len(chosen)))

    @property
    def turned(self) -> list[list[int]]:
        """The channels of each vector that `z_up` rotates."""
        return list(filter(None, [[0, 1, 2], normal_channels(self.names)])) if self.z_up else []

    def select(self, points: np.ndarray) -> Shape:
        """The chosen columns of an array `(N, 3+F)`, which has no names for them."""
        names = default_names(points.shape[1])
        if self.columns is None:
            return Shape(points[:, :3], XYZ) if self.xyz_only else Shape(points, names)
        found = find_columns(names, self.chosen or XYZ)
        return Shape(points[:, found], channel_names(names, found))

    def rows(self, stored: int, *, even_order: bool) -> np.ndarray:
        """Which of a cloud's `stored` points `prepare` gives, in their order."""
        wanted = self.num_points or stored
        if even_order and wanted > stored:
            raise ValueError(f"its shapes have {stored} points, fewer than num_points={wanted}")
        if even_order or wanted == stored:
            return np.arange(wanted)
        # A scanner writes line by line, so the first points would be a slice of the shape.
        if self.sampling == "stratified":
            return stratified_rows(stored, wanted)[0].numpy()
        return np.resize(np.random.default_rng(0).permutation(stored), wanted)

    def prepare(self, points: np.ndarray, *, even_order: bool, names: Sequence[str] = ()) -> np.ndarray:
        """Bring a cloud `(N, 3+F)` to its final form. With `even_order`, its first points cover the shape."""
        stratified = self.sampling == "stratified" and not even_order
        if not stratified and self.num_points not in (None, len(points)):
            points = points[self.rows(len(points), even_order=even_order)]
        if self.xyz_only:
            points = points[:, :3]
        if points.dtype != np.float32 and float(np.abs(points).max()) > float(np.finfo(np.float32).max):
            raise ValueError("it has values too large for float32")
        if stratified:
            scans, wanted = torch.from_numpy(as_exported(points))[None], self.num_points or len(points)
            return prepare_scans(scans, wanted, normalize=self.normalize, turned=self.turned)[0].numpy()
        points = (in_unit_ball(points) if self.normalize else points).astype(np.float32, copy=False)
        if self.z_up:
            points = z_up_to_y_up(points)
            if self.columns and (normals := normal_channels(names)):
                points[:, normals] = z_up_to_y_up(points[:, normals])
        return points


def channel_names(names: Sequence[str], found: Sequence[int]) -> list[str]:
    """What the columns at `found` mean, once the first three are taken for xyz."""
    known = meanings(tuple(names))
    return [*XYZ, *("" if known[column] in XYZ else known[column] for column in found[3:])]


def normal_channels(names: Sequence[str]) -> list[int]:
    return [names.index(name) for name in NORMALS] if {*NORMALS} <= {*names} else []
