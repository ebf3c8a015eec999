"""The seven corruptions of PointCloud-C (Ren et al., ICML 2022).

Each takes clouds `(B, N, 3+F)` that it may overwrite, a severity from 1 to 5 and a source of random numbers.
"""

from collections.abc import Callable

import numpy as np
import torch

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import append, remove_patches, rotations, scaled, take, transform
from desenat_kernels.clouds import to_unit_ball

Append = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOST_CLUSTERS = 7


def scale(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    largest = 1.5 + 0.1 * severity
    stretched = clouds[..., :3] * draws.uniform(1 / largest, largest, 1, 3)
    clouds[..., :3] = to_unit_ball(torch.from_numpy(stretched)).numpy()
    return clouds


def jitter(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    clouds[..., :3] += draws.normal(0.01 * severity, clouds.shape[1], 3)
    return clouds


def rotate(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    angles = draws.uniform(-6 * severity, 6 * severity, 3)
    # Rz · Ry · Rx is the transpose of Rx · Ry · Rz at the opposite angles.
    return transform(clouds, rotations(-angles).transpose(0, 2, 1).copy())


def dropout_global(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    total = clouds.shape[1]
    return take(clouds, draws.subset(total, scaled(896 - 128 * severity, total)))


def dropout_local(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    count = scaled(100 * severity, clouds.shape[1])
    order, distances = remove_patches(clouds, draws.multinomial(count, _MOST_CLUSTERS), draws)
    left = order[:, count:]
    farthest_first = np.take_along_axis(-distances, left, axis=1).argsort(kind="stable")
    return take(clouds, np.take_along_axis(left, farthest_first, axis=1))


def add_global(clouds: np.ndarray, severity: int, draws: Draws, append: Append = append) -> np.ndarray:
    count = scaled(10 * severity, clouds.shape[1])
    directions = draws.normal(1, count, 3)
    radii = np.cbrt(draws.uniform(0, 1, count))
    return append(clouds, directions * (radii / np.sqrt(_squared_norms(directions)))[..., None])


def add_local(clouds: np.ndarray, severity: int, draws: Draws, append: Append = append) -> np.ndarray:
    shapes, total, _ = clouds.shape
    count = scaled(100 * severity, total)
    clouds = take(clouds, draws.subset(total, total))
    sizes = draws.multinomial(count, _MOST_CLUSTERS).ravel()
    added = draws.normal(1, count, 3).reshape(-1, 3)
    added *= draws.uniform(0.075, 0.125, _MOST_CLUSTERS).repeat(3 * sizes).reshape(-1, 3)
    added += clouds[:, :_MOST_CLUSTERS, :3].reshape(-1, 3).repeat(sizes, axis=0)
    squared = _squared_norms(added)
    outside = np.flatnonzero(squared > 1)
    # The benchmark divides by the squared norm, which puts a stray point inside the ball rather than on it.
    added[outside] /= squared[outside, None]
    return append(clouds, added.reshape(shapes, count, 3))


def _squared_norms(xyz: np.ndarray) -> np.ndarray:
    return xyz[..., 0] ** 2 + xyz[..., 1] ** 2 + xyz[..., 2] ** 2
