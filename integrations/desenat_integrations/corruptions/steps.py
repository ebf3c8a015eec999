"""Steps that several corruptions share. Clouds are `(B, N, 3+F)` arrays."""

import numpy as np
import torch
from scipy.spatial import KDTree

from desenat_aug.functional import rotation_matrix
from desenat_integrations.corruptions import loops
from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.data.parts import UNLABELLED

OFFICIAL_POINTS = 1024
# The ten holes of `cutout` must leave something.
FEWEST_POINTS = 16


def scaled(count: int, total: int) -> int:
    """What `count` of the benchmarks' 1,024 points is among `total`."""
    return max(1, round(count * total / OFFICIAL_POINTS))


def rotations(degrees: np.ndarray) -> np.ndarray:
    """Rx · Ry · Rz, `(B, 3, 3)`, of angles `(B, 3)`."""
    return np.ascontiguousarray(rotation_matrix(torch.from_numpy(np.radians(degrees))).numpy())


def with_channels(xyz: np.ndarray, clouds: np.ndarray) -> np.ndarray:
    """Give new points `(B, M, 3)` the other channels of their nearest points in `clouds`."""
    if clouds.shape[2] == 3:
        return xyz.astype(clouds.dtype, copy=False)
    nearest = [KDTree(cloud[:, :3]).query(new)[1] for cloud, new in zip(clouds, xyz, strict=True)]
    points = loops.take(clouds, np.stack(nearest))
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
    """Remove patches of `sizes` `(B, P)` around random points, except for `keep` random points of each.

    Returns the results of `loops.remove_patches`. With `keep`, all patches must be of one size.
    """
    removed = sizes - keep
    remaining = clouds.shape[1] - (removed.cumsum(axis=1) - removed)
    centres = draws.integers(remaining, sizes.shape[1])
    kept = np.empty((*sizes.shape, keep), np.int64)
    for patch in range(sizes.shape[1] if keep else 0):
        kept[:, patch] = draws.subset(int(sizes[0, 0]), keep)
    return loops.remove_patches(clouds, centres, sizes, kept)


def take(clouds: np.ndarray, index: np.ndarray) -> np.ndarray:
    # A strided index would make numba compile the loop a second time.
    return loops.take(clouds, np.ascontiguousarray(index))
