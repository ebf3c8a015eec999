"""Knowing a shape by its content, whatever its name, format, order of points, origin or unit.

A hash would not survive the rounding of a text file. A signature is the number of points, the mean of any
further channels, and the cloud's Fourier transform at a few frequencies, in units of its sampling noise.
Rounding barely moves it, while another sample of the very same surface moves each value by about 1.
"""

import numpy as np
import scipy
import torch
from torch import Tensor

from desenat_integrations.data.clouds import Shape, rotate_upright

# In radians over the cloud's RMS radius. Stored signatures depend on them.
_FREQUENCIES = torch.tensor(
    [[7, 2, -3], [-2, 8, 1], [3, -1, 7], [5, 5, 4], [-5, 4, 5], [4, -6, 3]], device="cpu"
).T.float()
WIDTH = 2 + 2 * _FREQUENCIES.shape[1]
# Copies whose points have moved by a few thousandths of that radius lie within this distance.
_NEAR = 0.17
# Points beyond so many median distances are left out, or they would squeeze the rest into a dot.
_FAR = 10
# With fewer points, different shapes are too easily alike.
_FEWEST = 8
_BATCH = 64


def signatures(clouds: Tensor) -> Tensor:
    """The `(S, WIDTH)` signatures of the distinct points of `(S, N, 3+F)` clouds."""
    return torch.cat([_signatures(_distinct(batch.detach().cpu())) for batch in clouds.split(_BATCH)])


def file_signatures(shape: Shape, up: str) -> Tensor:
    """`(2, WIDTH)`, of all that a file holds: as it is stored, and upright without its repeats."""
    valid = np.isfinite(shape.points).all(axis=1)
    points = shape.points[valid if shape.withheld is None else valid & ~shape.withheld].astype(np.float64)
    stored = torch.from_numpy(points if len(points) else np.zeros((1, 3)))[None]
    return _signatures(torch.cat([stored, _distinct(rotate_upright(stored, shape.up or up, shape.names))]))


def _distinct(clouds: Tensor) -> Tensor:
    """With NaN in place of each repeat."""
    keys, order = (clouds[..., :3].double() @ torch.tensor([1, np.pi, np.e], device="cpu").double()).sort(1)
    repeats = torch.zeros_like(keys, dtype=torch.bool).scatter(1, order[:, 1:], keys.diff(dim=1) == 0)
    return clouds.masked_fill(repeats[..., None], torch.nan)


def _signatures(clouds: Tensor) -> Tensor:
    """Rows of NaN are left out."""
    xyz = (clouds[..., :3] - clouds[..., :3].nanmedian(1, keepdim=True).values).float()
    distances = xyz.norm(dim=2, keepdim=True)
    counted = distances <= _FAR * distances.nanmedian(1, keepdim=True).values
    count = counted.sum(1).clamp(min=1)

    def standardised(values: Tensor) -> tuple[Tensor, Tensor]:
        mean = values.where(counted, 0).sum(1) / count
        values = (values - mean[:, None]).where(counted, 0)
        spread = (values.square().sum((1, 2)) / count[:, 0]).sqrt()
        # What is constant but for rounding stays near 0.
        return values / (spread + 1e-3 * mean.norm(dim=1) + 1e-30)[:, None, None], mean

    weights = torch.arange(1, clouds.shape[2] - 2, device="cpu").sqrt()
    further, level = standardised((clouds[..., 3:].float() * weights).sum(2, keepdim=True))
    phases = standardised(xyz)[0] @ _FREQUENCIES + 2 * further
    sums = (torch.cat([phases.cos(), phases.sin()], 2) * counted).sum(1)
    return torch.cat([count.float(), sums / count.sqrt(), 20 * level.asinh()], 1).nan_to_num()


def are_among(shapes: Tensor, known: Tensor) -> np.ndarray:
    """Which shapes have one of their `(S, K, WIDTH)` signatures among the `(M, WIDTH)` that are `known`."""
    if not len(known):
        return np.zeros(len(shapes), bool)
    distances = scipy.spatial.KDTree(_places(known)).query(_places(shapes), distance_upper_bound=_NEAR)[0]
    return (np.isfinite(distances) & (shapes[..., 0] >= _FEWEST).numpy()).any(axis=1)


def copies(shapes: Tensor) -> np.ndarray:
    """The `(P, 2)` pairs of shapes, by their `(S, K, WIDTH)` signatures, that are copies of one another."""
    flat = shapes.flatten(0, 1)
    rows = np.flatnonzero(flat[:, 0] >= _FEWEST)
    pairs = scipy.spatial.KDTree(_places(flat)[rows]).query_pairs(_NEAR, output_type="ndarray")
    return rows[pairs] // shapes.shape[1]


def _places(values: Tensor) -> np.ndarray:
    """Counts are compared by their ratio, because rounding merges a few points of a dense cloud."""
    values = values.double()
    return torch.cat([10 * values[..., :1].log1p(), values[..., 1:]], -1).numpy()
