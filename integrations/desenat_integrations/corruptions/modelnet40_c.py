"""The 13 corruptions of ModelNet40-C (Sun et al., 2022) that start from points. The other two are scans.

Each takes clouds `(B, N, 3+F)` that it may overwrite, a severity from 1 to 5 and a source of random numbers.
"""

from functools import cache, partial
from itertools import product
from math import comb, prod

import numpy as np
from scipy.spatial.distance import cdist

from desenat_integrations.corruptions import steps
from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import append, remove_patches, scaled, take, to_cube

_TICKS = np.linspace(-1, 1, 5, dtype=np.float32)
_NODES = np.array(list(product(_TICKS, repeat=3)))


def rotation(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    middle = (2.5, 5, 7.5, 10, 15)[severity - 1]
    angles = draws.uniform(middle - 2.5, middle + 2.5, 3) * draws.signs(3)
    return to_cube(steps.transform(clouds, steps.rotations(angles)))


def shear(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    matrices = np.tile(np.eye(3, dtype=np.float32), (len(clouds), 1, 1))
    amounts = draws.uniform(0.05 * (severity - 1), 0.05 * (severity + 1), 4) * draws.signs(4)
    matrices[:, [0, 1, 1, 2], [2, 0, 2, 0]] = amounts
    return to_cube(steps.transform(clouds, matrices))


def distortion(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    # The benchmark gives its shifts as shares of the lattice's side, which is 2.
    shifts = 2 * draws.uniform(-0.1 * severity, 0.1 * severity, 5, 5, 5, 3)
    for xyz, own in zip(clouds[..., :3], shifts, strict=True):
        rows = xyz.T.astype(np.float32, order="C")
        t, s = 0.5 + 0.5 * rows, 0.5 - 0.5 * rows
        # Bernstein's polynomials along each axis. A point outside the lattice stays.
        x, y, z = np.stack([comb(4, i) * prod([t] * i + [s] * (4 - i)) for i in range(5)], axis=1)
        columns = own.reshape(25, 15).T @ (x[:, None] * y).reshape(25, -1)
        xyz += ((columns.reshape(5, 3, -1) * z[:, None]).sum(axis=0) * (np.abs(rows) <= 1).all(axis=0)).T
    return to_cube(clouds)


def distortion_rbf(clouds: np.ndarray, severity: int, draws: Draws, *, inverse: bool = False) -> np.ndarray:
    """Interpolate a shift of each node by multiquadrics, or by their `inverse`."""
    alpha, gamma = draws.uniform(-np.pi, np.pi, 2, len(_NODES)).swapaxes(0, 1)
    shifts = np.stack([np.cos(alpha) * np.sin(gamma), np.sin(alpha) * np.sin(gamma), np.cos(gamma)], axis=2)
    weights = _shifts_to_weights(inverse) @ (0.025 * severity * shifts.astype(np.float64))
    # A cloud at a time, as its field fills the cache. The last weights are a constant and a linear map.
    for xyz, own in zip(clouds[..., :3], weights.astype(np.float32), strict=True):
        x, y, z = np.square(xyz.T.astype(np.float32, order="C")[:, None] - _TICKS[:, None])
        field = np.sqrt((x[:, None] + y)[:, :, None] + (z + 0.25)).reshape(len(_NODES), -1)
        xyz += (1 / field if inverse else field).T @ own[:-4] + own[-4] + xyz @ own[-3:]
    return to_cube(clouds)


distortion_rbf_inv = partial(distortion_rbf, inverse=True)


@cache
def _shifts_to_weights(inverse: bool) -> np.ndarray:
    """The interpolation system is the same for every shape, so it is inverted once."""
    field = (cdist(_NODES, _NODES, "sqeuclidean") + 0.25) ** (-0.5 if inverse else 0.5)
    affine = np.column_stack([np.ones(len(_NODES)), _NODES])
    system = np.block([[field, affine], [affine.T, np.zeros((4, 4))]])
    return np.linalg.inv(system)[:, : len(_NODES)].copy()


def uniform(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    clouds[..., :3] += draws.uniform(-0.01 * severity, 0.01 * severity, clouds.shape[1], 3)
    return to_cube(clouds)


def upsampling(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    total = clouds.shape[1]
    count = scaled(1024 // (6 - severity), total)
    copies = take(clouds, draws.subset(total, count))[..., :3]
    return to_cube(append(clouds, copies + draws.uniform(-0.05, 0.05, count, 3)))


def gaussian(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    xyz = clouds[..., :3]
    xyz += draws.normal(0.005 * (severity + 1), clouds.shape[1], 3)
    xyz.clip(-1, 1, out=xyz)
    return clouds


def impulse(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    shapes, total, _ = clouds.shape
    count = scaled((34, 40, 51, 68, 102)[severity - 1], total)
    clouds[np.arange(shapes)[:, None], draws.subset(total, count), :3] += 0.1 * draws.signs(count, 3)
    return to_cube(clouds)


def background(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    count = scaled((22, 25, 29, 34, 51)[severity - 1], clouds.shape[1])
    return to_cube(append(clouds, draws.uniform(-1, 1, count, 3)))


def density_inc(clouds: np.ndarray, severity: int, draws: Draws, *, num_points: int) -> np.ndarray:
    """Unlike the others, this starts from up to twice the `num_points` that it returns."""
    size = scaled(100, num_points)
    order, _ = remove_patches(clouds, np.full((len(clouds), severity), size), draws)
    dense = severity * size
    others = dense + draws.integers(clouds.shape[1] - dense, num_points - dense)
    return take(clouds, np.hstack([order[:, :dense], np.take_along_axis(order, others, axis=1)]))


def density(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    size, dropped = scaled(100, clouds.shape[1]), scaled(75, clouds.shape[1])
    order, _ = remove_patches(clouds, np.full((len(clouds), severity), size), draws, keep=size - dropped)
    return take(clouds, order[:, severity * dropped :])


def cutout(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    holes, size = (2, 3, 5, 7, 10)[severity - 1], scaled(30, clouds.shape[1])
    order, _ = remove_patches(clouds, np.full((len(clouds), holes), size), draws)
    return take(clouds, order[:, holes * size :])
