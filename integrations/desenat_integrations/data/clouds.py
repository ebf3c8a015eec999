"""What every reader does to a cloud: check it, size it, turn it and normalise it."""

from dataclasses import dataclass

import numpy as np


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


def check_values(points: np.ndarray) -> None:
    """Check the values of one cloud `(N, 3+F)` or of many `(S, N, 3+F)`."""
    if points.dtype.kind not in "fiu":
        raise ValueError(f"points must be real numbers, got {points.dtype}")
    if points.size == 0:
        raise ValueError("it is empty: it holds no points")
    if points.shape[-1] < 3:
        raise ValueError(f"each point needs x, y and z, but the points have shape {points.shape}")
    if points.shape[-1] > 64 and points.shape[-2] <= 9:
        raise ValueError(f"shape {points.shape} looks transposed: store one point a row")
    finite = np.isfinite(points)
    if not finite.all():
        *shape, point, _ = np.unravel_index(finite.argmin(), finite.shape)
        where = f"point {point}" + "".join(f" of shape {index}" for index in shape)
        raise ValueError(f"{where} (counting from 0) has a non-finite value, NaN or infinity")


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load_dataset` that shape each cloud."""

    num_points: int | None
    normalize: bool
    z_up: bool
    xyz_only: bool
    max_bytes: int

    def prepare(self, points: np.ndarray, *, even_order: bool) -> np.ndarray:
        """Bring a cloud `(N, 3+F)` to its final form. With `even_order`, its first points cover the shape."""
        stored, wanted = len(points), self.num_points or len(points)
        if even_order:
            if wanted > stored:
                raise ValueError(f"its shapes have {stored} points, fewer than num_points={wanted}")
            points = points[:wanted]
        elif wanted != stored:
            # A scanner writes line by line, so the first points would be a slice of the shape.
            points = points[np.resize(np.random.default_rng(0).permutation(stored), wanted)]
        if self.xyz_only:
            points = points[:, :3]
        if self.normalize:
            points = in_unit_ball(points)
        if points.dtype != np.float32:
            if np.abs(points).max() > np.finfo(np.float32).max:
                raise ValueError("it has values too large for float32")
            points = points.astype(np.float32)
        return z_up_to_y_up(points) if self.z_up else points
