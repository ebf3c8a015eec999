"""Knowing a shape by its content, whatever its name, format, order of points, origin or unit.

A hash would not survive the rounding of a text file. A signature is the number of points, and the cloud's
Fourier transform at a few frequencies, in units of its sampling noise. Rounding barely moves it, while
another sample of the very same surface moves each value by about 1.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from desenat_integrations.data.clouds import Shape

# In radians over the cloud's RMS radius. Stored signatures depend on them.
_FREQUENCIES = torch.tensor(
    [[7, 2, -3], [-2, 8, 1], [3, -1, 7], [5, 5, 4], [-5, 4, 5], [4, -6, 3], [6, 3, -6], [1, 6, -5]],
    device="cpu",
).T.float()
WIDTH = 1 + 2 * _FREQUENCIES.shape[1]
# Copies whose points have moved by under a hundredth of that radius lie within this distance.
_NEAR = 0.2
# Points beyond so many median distances are left out, or they would squeeze the rest into a dot.
_FAR = 10
# With fewer points, different shapes are too easily alike.
_FEWEST = 8
_BATCH = 64


def signatures(clouds: Tensor) -> Tensor:
    """The `(S, WIDTH)` signatures of `(S, N, 3+F)` clouds."""
    return torch.cat([_signatures(batch[..., :3].detach().cpu()) for batch in clouds.split(_BATCH)])


def file_signature(shape: Shape) -> Tensor:
    """Of all that a file holds, which a prepared cloud may be only a sample of."""
    xyz = shape.points[:, :3].astype(np.float64)
    xyz = xyz[np.isfinite(xyz).all(axis=1) if shape.withheld is None else ~shape.withheld]
    if shape.faces is not None:
        # Formats differ in how often they repeat a vertex.
        xyz = np.unique(xyz, axis=0)
    return _signatures(torch.from_numpy(xyz if len(xyz) else np.zeros((1, 3)))[None])[0]


def _signatures(xyz: Tensor) -> Tensor:
    xyz = (xyz - xyz.median(1, keepdim=True).values).float().nan_to_num()
    distances = xyz.norm(dim=2, keepdim=True)
    usual = distances.median(1, keepdim=True).values
    counted = (distances <= _FAR * usual) | (usual == 0)
    count = counted.sum(1)
    xyz = (xyz - (xyz.where(counted, 0).sum(1) / count)[:, None]).where(counted, 0)
    radius = (xyz.square().sum((1, 2)) / count[:, 0]).sqrt().clamp(min=1e-30)
    phases = xyz / radius[:, None, None] @ _FREQUENCIES
    sums = (torch.cat([phases.cos(), phases.sin()], 2) * counted).sum(1)
    return torch.cat([count.float(), sums / count.sqrt()], 1)


def are_among(shapes: Tensor, known: Tensor) -> np.ndarray:
    """Which shapes have one of their `(S, K, WIDTH)` signatures among the `(M, WIDTH)` that are `known`."""
    if not len(known):
        return np.zeros(len(shapes), bool)
    distances = KDTree(known.double().numpy()).query(shapes.double().numpy(), distance_upper_bound=_NEAR)[0]
    return (np.isfinite(distances) & (shapes[..., 0] >= _FEWEST).numpy()).any(axis=1)


def copies(shapes: Tensor) -> np.ndarray:
    """The `(P, 2)` pairs of rows among `(S, WIDTH)` signatures that are copies of one shape."""
    rows = np.flatnonzero(shapes[:, 0].numpy() >= _FEWEST)
    return rows[KDTree(shapes.double().numpy()[rows]).query_pairs(_NEAR, output_type="ndarray")]
