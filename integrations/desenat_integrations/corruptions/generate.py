"""Corrupting a batch of clouds."""

import hashlib
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from desenat_integrations._support.names import check_name
from desenat_integrations.corruptions import loops
from desenat_integrations.corruptions.catalogue import CORRUPTIONS, NEEDS_MESHES, PROCEDURES, SEVERITIES
from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS, with_channels
from desenat_integrations.data.meshes import Mesh
from desenat_kernels.checks import check_count, check_points
from desenat_kernels.clouds import exact_dtype

# So many shapes are corrupted at a time, which keeps them in cache.
_BLOCK = 128
# With fewer, a thread costs more to start than it saves.
_BLOCKS_A_THREAD = 4
# The ten holes of `cutout` must leave something.
_FEWEST_POINTS = 16
# The corners of the cube [−1, 1]³ are within it.
_LARGEST_RADIUS = 2.0
# These start from up to so many times `num_points`, and are told how many to return.
_OVERSAMPLED = {"modelnet40_c/density_inc": 2, "viewpoint": 4}


def corrupt(
    points: Tensor,
    corruption: str,
    severity: int,
    *,
    seed: int = 0,
    num_points: int = OFFICIAL_POINTS,
    meshes: Sequence[Mesh] | None = None,
) -> Tensor:
    """Corrupt each cloud as PointCloud-C or ModelNet40-C does.

    A shape's result depends on the arguments and its position in the batch, never on the other shapes.

    Args:
        points: `(B, N, 3+F)`, in the unit ball. Other channels are carried along unchanged, and an added
            point copies those of its nearest source point.
        corruption: `"pointcloud_c/<name>"` or `"modelnet40_c/<name>"` (see `CORRUPTIONS`), or `"viewpoint"`.
        severity: 1 to 5.
        seed: Fixes every draw. Torch's generator is neither read nor advanced.
        num_points: How many of the N points to start from: the first for PointCloud-C, a random subset for
            ModelNet40-C. The benchmarks' counts of added and removed points scale with it.
        meshes: One mesh a cloud, as in `PointDataset.meshes`. Only `occlusion` and `lidar` need them.

    Returns:
        `(B, M, 3+F)` with the device and dtype of `points`, without gradients. M depends on the corruption.

    Example:
        >>> corrupt(torch.rand(2, 1024, 3) - 0.5, "pointcloud_c/dropout_local", severity=3).shape
        torch.Size([2, 724, 3])
    """
    check_name("corruption", corruption, PROCEDURES)
    if isinstance(severity, bool) or not isinstance(severity, Integral) or severity not in SEVERITIES:
        raise ValueError(f"severity must be an integer from 1 to 5, got {severity!r}")
    severity = int(severity)
    procedure = PROCEDURES[corruption]
    source = _Source(points, corruption, severity, seed, num_points)
    if corruption in _OVERSAMPLED:
        procedure = partial(procedure, num_points=num_points)
    if corruption.partition("/")[2] not in NEEDS_MESHES:
        return source.map(lambda clouds, draws: procedure(clouds, severity, draws))
    if meshes is None:
        raise ValueError(
            f"{corruption} scans meshes: pass meshes=dataset.meshes from a dataset of meshes, "
            "or use 'viewpoint', which needs only points"
        )
    if len(meshes) != len(points):
        raise ValueError(f"meshes must hold one mesh for each of {len(points)} clouds, got {len(meshes)}")

    def scan(clouds: np.ndarray, draws: Draws) -> np.ndarray:
        scans = []
        for index, rng in zip(draws.shapes, draws.generators(), strict=True):
            try:
                scans.append(procedure(meshes[index], severity, rng, num_points))
            except ValueError as error:
                raise ValueError(f"cannot scan mesh {index}: {error}") from error
        return with_channels(np.stack(scans), loops.to_cube(clouds))

    return source.map(scan)


def clean_points(
    points: Tensor, benchmark: str, *, seed: int = 0, num_points: int = OFFICIAL_POINTS
) -> Tensor:
    """The benchmark's clean set, `(B, num_points, 3+F)`: the points that its corruptions start from."""
    check_name("benchmark", benchmark, CORRUPTIONS)
    return _Source(points, f"{benchmark}/clean", 0, seed, num_points).map(lambda clouds, _: clouds)


class _Source:
    """The checked clouds of one set, handed out in blocks with that set's points and draws."""

    def __init__(self, points: Tensor, name: str, severity: int, seed: int, num_points: int) -> None:
        check_points(points)
        check_count("num_points", num_points)
        shapes, stored, _ = points.shape
        if shapes == 0:
            raise ValueError("points must hold at least one cloud")
        if num_points < _FEWEST_POINTS:
            raise ValueError(
                f"corruptions need at least {_FEWEST_POINTS} points, got num_points={num_points}"
            )
        if stored < num_points:
            raise ValueError(
                f"the clouds have {stored} points, fewer than the {num_points} to start from: "
                f"pass num_points={stored}"
            )
        if not isinstance(seed, Integral):
            raise ValueError(f"seed must be an integer, got {seed!r}")
        self._points: Tensor = points
        self._clouds: np.ndarray = points.detach().to("cpu", exact_dtype(points)).contiguous().numpy()
        digest = hashlib.sha256(f"{name} {severity} {int(seed)}".encode()).digest()
        self._key: int = int.from_bytes(digest[:8])
        subset = Draws(int.from_bytes(digest[8:16]), range(1)).subset
        self._count: int = min(stored, num_points * _OVERSAMPLED.get(name, 1))
        # ModelNet40-C draws one subset for all the shapes of a file.
        in_order = name.startswith("pointcloud_c/")
        if in_order and stored > num_points:
            _warn_of_slices(self._clouds[:4, :, :3], num_points)
        self._subset: np.ndarray | None = None if in_order else subset(stored, self._count)

    def map(self, change: Callable[[np.ndarray, Draws], np.ndarray]) -> Tensor:
        """Join `change(clouds, draws)` over all blocks, on as many threads as torch uses."""

        def changed(start: int) -> np.ndarray:
            clouds = self._block(start)
            return change(clouds, Draws(self._key, range(start, start + len(clouds))))

        first = changed(0)
        result = np.empty((len(self._clouds), *first.shape[1:]), first.dtype)
        result[:_BLOCK] = first

        def fill(start: int) -> None:
            result[start : start + _BLOCK] = changed(start)

        starts = range(_BLOCK, len(result), _BLOCK)
        threads = max(1, min(torch.get_num_threads(), len(starts) // _BLOCKS_A_THREAD))
        with ThreadPoolExecutor(threads) as pool:
            # Handing the blocks to a single other thread only costs time.
            list(pool.map(fill, starts) if threads > 1 else map(fill, starts))
        return torch.from_numpy(result).to(self._points)

    def _block(self, start: int) -> np.ndarray:
        block = self._clouds[start : start + _BLOCK]
        if self._subset is None:
            block = block[:, : self._count].copy()
        _check_radii(block, start)
        return block if self._subset is None else loops.take(block, self._subset)


def _check_radii(block: np.ndarray, start: int) -> None:
    # Nearly always a glance at the extremes is enough, and costs much less than the radii.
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
            f"PointCloud-C starts from the first {count} points, which here are a slice of the shape: "
            f"shuffle the points, or load them with num_points={count} (--num-points)",
            stacklevel=4,
        )
