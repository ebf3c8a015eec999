"""From raw scans to a model's input, in operations that export to ONNX for any number of points."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

# A scan is rounded to float32 if that moves no point by more than this share of its extent.
_HARMLESS = 1e-4


@lru_cache(maxsize=8)
def _draws(count: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of `count` strata, and a number for each. They come from a hash, which no library changes."""
    keys, numbers = np.frombuffer(hashlib.shake_128(b"desenat").digest(8 * count), "<u4").reshape(-1, 2).T
    return keys.argsort(kind="stable").astype(np.int64), numbers.astype(np.int64)


def stratified_rows(stored: int, wanted: int) -> tuple[Tensor, Tensor]:
    """`(wanted,)` rows of a scan of `stored` points, and a mask that holds each of those points once.

    One row is drawn from each of `wanted` equal stretches of the scan, and the rows are shuffled. A fixed
    stride would fall in step with a scanner's lines. A scan of the wanted size stays as it is.
    """
    strata, numbers = (torch.tensor(values, device="cpu") for values in _draws(wanted))
    size = torch.full_like(strata, stored)
    starts = strata * size // wanted
    widths = (strata + 1) * size // wanted - starts
    rows = starts + numbers % widths.clamp(min=1)
    return rows.where(size != wanted, torch.arange(wanted, device="cpu")), widths > 0


def prepare_scans(
    scans: Tensor, num_points: int, *, normalize: bool, turned: Sequence[Sequence[int]]
) -> Tensor:
    """`(B, N, 3+F)` scans to `(B, num_points, 3+F)` float32. `turned` lists the vectors that are z up."""
    # Repeats have no weight, so padding does not move the centre.
    rows, once = stratified_rows(scans.shape[1], num_points)
    return prepare_points(scans.index_select(1, rows), once, normalize=normalize, turned=turned)


def prepare_points(
    points: Tensor, counted: Tensor, *, normalize: bool, turned: Sequence[Sequence[int]]
) -> Tensor:
    """Centre the chosen `points` of scans on those that the `(N,)` mask `counted` holds; scale; and turn."""
    # Survey coordinates are so far from the origin that float32 would lose the shape.
    points = points.double()
    if normalize:
        weights, xyz = counted.double()[:, None], points[..., :3]
        xyz = xyz - (xyz * weights).sum(1, keepdim=True) / weights.sum()
        radius = (xyz * xyz).sum(2, keepdim=True).amax(1, keepdim=True).sqrt()
        points = torch.cat([xyz / (radius + (radius == 0).double()), points[..., 3:]], dim=2)
    channels = list(points.float().unbind(2))
    for x, y, z in turned:
        channels[x], channels[y], channels[z] = -channels[x], channels[z], channels[y]
    return torch.stack(channels, dim=2)


def as_exported(scan: np.ndarray) -> np.ndarray:
    """A scan `(N, 3+F)` in float32, as an exported model gets it, or in float64 if that would blur it."""
    rounded = scan.astype(np.float32)
    if scan.dtype == np.float32:
        return rounded
    exact = scan.astype(np.float64)
    harmless = np.abs(rounded[:, :3] - exact[:, :3]).max() <= _HARMLESS * np.ptp(exact[:, :3], axis=0).max()
    return rounded if harmless else exact
