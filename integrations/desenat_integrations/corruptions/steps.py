"""Steps that several corruptions share. Clouds are `(B, N, 3+F)` arrays."""

import numpy as np
import torch
from scipy.spatial import KDTree

from desenat_aug.functional import rotation_matrix
from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.data.parts import UNLABELLED

OFFICIAL_POINTS = 1024
# The ten holes of `cutout` must leave something.
FEWEST_POINTS = 16


def scaled(count: int, total: int) -> int:
    """What `count` of the benchmarks' 1,024 points is among `total`."""
    return max(1, round(count * total / OFFICIAL_POINTS))


def take(clouds: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The points of each cloud at its row of `index` `(B, M)`, or at the only row."""
    shapes, total, channels = clouds.shape
    return clouds.reshape(-1, channels).take(index + total * np.arange(shapes)[:, None], axis=0)


def transform(clouds: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply each cloud's xyz by its `(3, 3)` matrix, in place."""
    clouds[..., :3] = np.ascontiguousarray(clouds[..., :3]) @ matrices
    return clouds


def to_cube(clouds: np.ndarray) -> np.ndarray:
    """Centre each cloud's bounding box and scale its longest side to 2, in place."""
    # NumPy is slow over an innermost axis of three.
    rows = clouds[..., :3].swapaxes(1, 2).copy()
    low, high = rows.min(axis=2, keepdims=True), rows.max(axis=2, keepdims=True)
    size = (high - low).max(axis=1, keepdims=True) / 2
    rows -= (low + high) / 2
    np.divide(rows, np.where(size > 0, size, 1), out=clouds[..., :3].swapaxes(1, 2))
    return clouds


def rotations(degrees: np.ndarray) -> np.ndarray:
    """Rx · Ry · Rz, `(B, 3, 3)`, of angles `(B, 3)`."""
    return np.ascontiguousarray(rotation_matrix(torch.from_numpy(np.radians(degrees))).numpy())


def with_channels(xyz: np.ndarray, clouds: np.ndarray) -> np.ndarray:
    """Give new points `(B, M, 3)` the other channels of their nearest points in `clouds`."""
    if clouds.shape[2] == 3:
        return xyz.astype(clouds.dtype, copy=False)
    nearest = [KDTree(cloud[:, :3]).query(new)[1] for cloud, new in zip(clouds, xyz, strict=True)]
    points = take(clouds, np.stack(nearest))
    points[..., :3] = xyz
    return points


def append(clouds: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    return np.concatenate([clouds, with_channels(xyz, clouds)], axis=1)


def append_unlabelled(clouds: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """`append` for clouds whose last channel is the part, which is not worth a search for neighbours."""
    added = np.pad(with_channels(xyz, np.ascontiguousarray(clouds[..., :-1])), ((0, 0), (0, 0), (0, 1)))
    added[..., -1] = UNLABELLED
    return np.concatenate([clouds, added], axis=1)


def remove_patches(
    clouds: np.ndarray, sizes: np.ndarray, draws: Draws, *, keep: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Remove in turn patches of `sizes` `(B, P)` around random points, but `keep` random points of each.

    Returns `(B, N)` indices, first of the removed points patch by patch and then of the others in their
    order, and each point's squared distance from the last centre. With `keep`, patches must be of one size.
    """
    (shapes, total, _), patches, removed = clouds.shape, sizes.shape[1], sizes - keep
    centres = draws.integers(total - (removed.cumsum(axis=1) - removed), patches)
    axes, rows = np.ascontiguousarray(clouds[..., :3].transpose(2, 0, 1), np.float32), np.arange(shapes)
    removed_by, distances = np.full((shapes, total), patches, np.uint8), np.zeros_like(axes[0])
    for patch, size in enumerate(sizes.T):
        left = removed_by == patches
        centre = np.flatnonzero(left)[left.sum(axis=1).cumsum() - left.sum(axis=1) + centres[:, patch]]
        squared = np.square(axes - axes.reshape(3, -1)[:, centre, None]).sum(axis=0)
        # Positive floats sort as their bits do, and the index in the low bits settles ties.
        keys = np.where(left, squared, np.inf).view(np.int32).astype(np.int64) << 32 | np.arange(total)
        inside = keys < np.sort(keys)[rows, size, None]
        if keep:
            members = inside.nonzero()[1].reshape(shapes, -1)
            inside[rows[:, None], members[rows[:, None], draws.subset(int(size[0]), keep)]] = False
        removed_by[inside], distances[size > 0] = patch, squared[size > 0]
    return removed_by.argsort(kind="stable"), distances
