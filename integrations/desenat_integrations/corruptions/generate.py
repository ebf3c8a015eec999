"""Making one test set from a batch of clouds."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import FEWEST_POINTS, take, to_cube, with_channels
from desenat_integrations.data.clouds import Mesh
from desenat_kernels.checks import check_count, check_points
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.scanner import first_copies

SEVERITIES = (1, 2, 3, 4, 5)

# So many shapes are corrupted at a time, which keeps them in cache.
_BLOCK = 128
# The corners of the cube [−1, 1]³ are within it.
_LARGEST_RADIUS = 2.0
# A scanner's rounding makes a few points coincide, which is not padding.
_MOST_REPEATS = 0.02


@dataclass(frozen=True)
class Corruption:
    """One of a benchmark's corruptions.

    Attributes:
        apply: maps NumPy clouds `(B, N, 3+F)`, which it may overwrite, a severity and `Draws` to new clouds.
        description: one line, for the report.
        appends: it stores new points after the shape's own.
        thins: it drops points at random, so it must not see the repeats of a padded scan.
        oversample: it starts from up to so many times `num_points`, and takes `num_points=` to return.
        needs_meshes: `apply` takes one mesh, a severity, a NumPy generator and `num_points` instead.
    """

    apply: Callable[..., np.ndarray]
    description: str
    _: KW_ONLY
    appends: bool = False
    thins: bool = False
    oversample: int = 1
    needs_meshes: bool = False


def generator_version(points: Tensor) -> int:
    """The version in which the sets of these clouds last changed. Version 2 changed only padded scans'."""
    return 2 if _is_padded(_to_numpy(points)).any() else 1


def generate_set(
    points: Tensor,
    corruption: Corruption,
    name: str,
    severity: int,
    *,
    seed: int,
    num_points: int,
    random_subset: bool,
    meshes: Sequence[Mesh] | None = None,
) -> Tensor:
    """Corrupt `num_points` of each cloud: the first, or one `random_subset` for all. `name` seeds the set."""
    _check_source(points, seed, num_points)
    source, stored = _to_numpy(points), points.shape[1]
    digest = hashlib.sha256(f"{name} {severity} {int(seed)}".encode()).digest()
    count = min(stored, num_points * corruption.oversample)
    subset = Draws(int.from_bytes(digest[8:16]), range(1)).subset(stored, count) if random_subset else None
    if subset is None and stored > count:
        _warn_of_slices(source[:4, :, :3], count)
        source = source[:, :count]
    if corruption.needs_meshes and len(meshes or ()) != len(points):
        raise ValueError(
            f"{name} scans one mesh for each of {len(points)} clouds, got {len(meshes or ())}: pass meshes="
            "dataset.meshes from a dataset of meshes, or use 'viewpoint', which needs only points"
        )

    def change(clouds: np.ndarray, draws: Draws) -> np.ndarray:
        if corruption.needs_meshes and meshes is not None:
            scan = partial(corruption.apply, num_points=num_points)
            pairs = zip(draws.shapes, draws.generators(), strict=True)
            scans = [_scan(scan, index, meshes[index], severity, rng) for index, rng in pairs]
            return with_channels(np.stack(scans), to_cube(clouds))
        options = {"num_points": num_points} if corruption.oversample > 1 else {}
        return corruption.apply(clouds, severity, draws, **options)

    def block(start: int) -> np.ndarray:
        whole = source[start : start + _BLOCK] if random_subset else source[start : start + _BLOCK].copy()
        _check_radii(whole, start)
        clouds = whole if subset is None else take(whole, subset)
        draws = Draws(int.from_bytes(digest[:8]), range(start, start + len(clouds)))
        if corruption.thins:
            return _thin_distinct_points(change, clouds, draws, _is_padded(whole))
        return change(clouds, draws)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.from_numpy(np.concatenate([*pool.map(block, range(0, len(source), _BLOCK))])).to(points)


def _to_numpy(points: Tensor) -> np.ndarray:
    return points.detach().to("cpu", exact_dtype(points)).contiguous().numpy()


def _scan(scan: Callable[..., np.ndarray], index: int, *arguments: Any) -> np.ndarray:
    try:
        return scan(*arguments)
    except ValueError as error:
        raise ValueError(f"cannot scan mesh {index}: {error}") from error


def _check_source(points: Tensor, seed: int, num_points: int) -> None:
    check_points(points)
    check_count("num_points", num_points)
    shapes, stored, _ = points.shape
    if shapes == 0:
        raise ValueError("points must hold at least one cloud")
    if num_points < FEWEST_POINTS:
        raise ValueError(f"corruptions need at least {FEWEST_POINTS} points, got num_points={num_points}")
    if stored < num_points:
        raise ValueError(
            f"the clouds have {stored} points, fewer than the {num_points} to start from: "
            f"pass num_points={stored}"
        )
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be an integer, got {seed!r}")


def _check_radii(block: np.ndarray, start: int) -> None:
    # Nearly always checking the extremes is enough, and costs much less than the radii.
    if max(block.max(), -block.min()) <= _LARGEST_RADIUS / 3**0.5:
        return
    xyz = block[..., :3].astype(np.float64)
    radii = np.sqrt(np.einsum("bni,bni->bn", xyz, xyz).max(axis=1))
    worst = int(radii.argmax())
    if not np.isfinite(radii[worst]):
        raise ValueError(f"cloud {start + worst} has a non-finite coordinate, NaN or infinity")
    if radii[worst] > _LARGEST_RADIUS:
        raise ValueError(
            f"cloud {start + worst} reaches {radii[worst]:.3g} from the origin, but the corruptions are "
            "sized for the unit ball: centre and scale it, as load_dataset(..., normalize=True) does"
        )


def _warn_of_slices(xyz: np.ndarray, count: int) -> None:
    """Warn if the first `count` points of each cloud lie apart from the rest, as in a scanner's order."""
    if not np.isfinite(xyz).all():
        return
    rows = np.ascontiguousarray(xyz.swapaxes(1, 2), np.float64)
    first, rest = rows[..., :count], rows[..., count:]
    gap = np.square(first.mean(axis=2) - rest.mean(axis=2)).sum(axis=1)
    by_chance = rows.var(axis=2).sum(axis=1) * (1 / count + 1 / rest.shape[2])
    if (gap > 25 * by_chance).any():
        warnings.warn(
            f"the benchmark starts from the first {count} points, which here are a slice of the shape: "
            f"shuffle the points, or load them with num_points={count} (--num-points)",
            stacklevel=5,
        )


def _is_padded(clouds: np.ndarray) -> np.ndarray:
    """Whether each of `(B, N, 3+F)` clouds was brought to size by repeating its points."""
    return np.count_nonzero(_first_copies(clouds), axis=1) < (1 - _MOST_REPEATS) * clouds.shape[1]


def _first_copies(clouds: np.ndarray) -> np.ndarray:
    return first_copies(torch.from_numpy(clouds)).numpy()


def _thin_distinct_points(
    thin: Callable[[np.ndarray, Draws], np.ndarray], clouds: np.ndarray, draws: Draws, padded: np.ndarray
) -> np.ndarray:
    """Thin each `padded` cloud without its repeats, which would outlive a dropped point, and pad it again."""
    distinct = {row: clouds[row, _first_copies(clouds[row : row + 1])[0]] for row in np.flatnonzero(padded)}
    thinned = thin(clouds, draws)
    for row, cloud in distinct.items():
        if len(cloud) >= FEWEST_POINTS:
            thinned[row] = np.resize(thin(cloud[None], draws.for_row(int(row)))[0], thinned.shape[1:])
    return thinned
