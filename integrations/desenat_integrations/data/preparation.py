"""The one way from a scan to a model's input, for training, evaluation, prediction and the ONNX graph."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations._support.files import PathLike
from desenat_integrations.data.clouds import (
    Shape,
    check_layout,
    check_range,
    check_values,
    in_unit_ball,
    rotate_upright,
)
from desenat_integrations.data.columns import (
    ADVICE,
    SOME_COLOR,
    color_channels,
    default_names,
    meanings,
    with_colors_named,
)
from desenat_integrations.data.shapes import SUFFIXES, read_columns, sample_surface
from desenat_integrations.data.stored import reading
from desenat_integrations.data.strata import count, stratified_places, stratified_rows
from desenat_integrations.data.strays import without_strays
from desenat_integrations.options.reading import ALL, AUTO, COLORS, XYZ, ScanOptions
from desenat_kernels.clouds import gather_points

Scan = PathLike | np.ndarray | Tensor

# So many scans are looked at to tell which way is up, prepared with these changes.
VOTERS = 32
AS_PRETRAINED: dict[str, Any] = {
    **dict.fromkeys(("normalize", "sampling", "drop_strays", "size")),
    **{"num_points": 1024, "up": AUTO},
}
_MESH_POINTS = 2048
# A scan that loses most of its points must keep so many.
_FEWEST = 16
# A scan is rounded to float32 if that moves no point by more than this share of its extent.
_HARMLESS = 1e-4


class Prepared(NamedTuple):
    """A scan on its way to the model.

    Attributes:
        cloud: The model's `(num_points, 3+F)` float32 input, and with `size` its radius as a further channel.
        shape: The chosen columns of every row of the file, or of a mesh's vertices.
        points: The `(N, 3+F)` rows that were sampled from: the file's, or points of a mesh's surface.
        kept: The numbers of those rows that are neither invalid nor strays.
        rows: The row of each point of `cloud`.
        invalid: How many rows were invalid.
        up: The axis that was taken to point up.
    """

    cloud: Tensor
    shape: Shape
    points: np.ndarray
    kept: np.ndarray
    rows: np.ndarray
    invalid: int
    up: str

    @property
    def strays(self) -> int:
        return len(self.points) - len(self.kept) - self.invalid

    @property
    def padding(self) -> np.ndarray:
        """The mask of the points of `cloud` that repeat an earlier one's row."""
        return ~np.isin(np.arange(len(self.rows)), np.unique(self.rows, return_index=True)[1])


class PreparedBatch(NamedTuple):
    """The clouds and the rows of their points. `once` is false for padding, `usable` for a refused scan."""

    clouds: Tensor
    rows: Tensor
    once: Tensor
    usable: Tensor


class _Cleaned(NamedTuple):
    """A scan that is ready to sample: its `points` are as in `Prepared`, and `valid` is their mask."""

    shape: Shape
    points: np.ndarray
    valid: np.ndarray
    invalid: int
    wanted: int


@dataclass(frozen=True, init=False)
class Preparation(ScanOptions):
    """Chooses a scan's columns, drops invalid points and strays, samples, centres, scales and rotates it.

    Call it on a file or an `(N, 3+F)` array for the model's input. A loaded model's is its `.preparation`.
    """

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if self.size and self.normalize is False:
            raise ValueError(
                "size (--size) is for normalized clouds: with normalize=False they keep their own"
            )

    def __call__(self, scan: Scan) -> Tensor:
        return self.load(scan).cloud

    def load(self, scan: Scan) -> Prepared:
        """Read and prepare a file, or an array of the chosen columns."""
        if not isinstance(scan, str | os.PathLike):
            points = scan.detach().cpu().double().numpy() if isinstance(scan, Tensor) else np.asarray(scan)
            return self.prepare(self._from_array(points))
        shape = self.read(file := Path(scan))
        with reading(file):
            return self.prepare(shape)

    def read(self, file: Path) -> Shape:
        if file.suffix.lower() not in SUFFIXES:
            raise ValueError(f"{file} is not a shape's file, which ends in one of {', '.join(SUFFIXES)}")
        with reading(file):
            return read_columns(file, self)

    def prepare(self, shape: Shape, *, in_order: bool = False) -> Prepared:
        """With `in_order` the first points are taken, as the published datasets' protocols say."""
        return self.prepare_each([shape], in_order=in_order)[0]

    def prepare_each(self, shapes: Sequence[Shape], *, in_order: bool = False) -> list[Prepared]:
        """Small scans are quicker together, as torch's calls take longer than their arithmetic."""

        def kind(scan: _Cleaned) -> tuple[Any, ...]:
            return scan.wanted, scan.points.dtype, scan.points.shape[1], scan.shape.faces is None

        runs = groupby(map(self._cleaned, shapes), kind)
        return [scan for _, alike in runs for scan in self._prepare_alike([*alike], in_order)]

    def _cleaned(self, shape: Shape) -> _Cleaned:
        shape, valid = self._checked(shape)
        points, left = shape.points, int(np.count_nonzero(valid))
        invalid = len(valid) - left
        if self.scale_colors and points.shape[1] > 3:
            shape = shape._replace(names=with_colors_named(points[valid], shape.names))
        if self.scale_colors and color_channels(shape.names):
            scans, masks = torch.tensor(points[None], dtype=torch.float64), torch.from_numpy(valid[None])
            points = _scale_colors(scans, masks, shape.names)[0].numpy()
        if shape.faces is not None:
            points = sample_surface(shape._replace(points=points), left := self.num_points or _MESH_POINTS)
            valid = np.ones(len(points), bool)
        return _Cleaned(shape, points, valid, invalid, self.num_points or left)

    def _prepare_alike(self, scans: list[_Cleaned], in_order: bool) -> Iterator[Prepared]:
        wanted, is_mesh = scans[0].wanted, scans[0].shape.faces is not None
        masks = _padded([scan.valid for scan in scans], bool)
        if self._drops_strays:
            precision = np.result_type(scans[0].points, np.float32).type
            masks = without_strays(_padded([scan.points[:, :3] for scan in scans], precision), masks)
        kept = [mask.nonzero()[0] for mask in masks.numpy()]
        left = [self._usable_points(scan.points, rows) for scan, rows in zip(scans, kept, strict=True)]
        if self.sampling == "random" or in_order or is_mesh:
            orders = [_random_rows(len(points), wanted, in_order, is_mesh) for points in left]
            clouds = [self._frame_with_repeats(a[order]) for a, order in zip(left, orders, strict=True)]
        else:
            sizes = torch.tensor([[len(points)] for points in left])
            places, once = stratified_places(sizes, wanted)
            orders = [*places.numpy()]
            samples = [_as_exported(a).take(order, 0) for a, order in zip(left, orders, strict=True)]
            clouds = [*self._frame(_padded(samples, np.float64), once).contiguous()]
        for (shape, points, _, invalid, _), cloud, rows, order in zip(
            scans, clouds, kept, orders, strict=True
        ):
            up = shape.up or self.up
            yield Prepared(
                rotate_upright(cloud, up, shape.names), shape, points, rows, rows.take(order), invalid, up
            )

    def prepare_batch(self, scans: Tensor) -> PreparedBatch:
        """`prepare` for `(B, N, 3+F)` scans, in their own precision, in operations that export to ONNX."""
        assert self.num_points is not None
        names = default_names(scans.shape[2], self.channel_names)
        valid = (scans * 0).sum(2) == 0
        scans = _scale_colors(scans, valid, names) if self.scale_colors else scans
        kept = without_strays(scans[..., :3], valid) if self._drops_strays else valid
        rows, once = stratified_rows(kept, self.num_points)
        left, total = count(kept)[:, 0], scans.shape[1]
        # A scan with no point left would give NaN to the searches.
        samples = gather_points(scans, rows).where(left[:, None, None] > 0, 0.0)
        clouds = rotate_upright(self._frame(samples, once), self.up, names)
        has_extent = (clouds - clouds[:, :1])[..., :3].abs().amax((1, 2)) > 0
        usable = ((left >= _FEWEST) | (2 * left >= total)) & has_extent
        return PreparedBatch(
            clouds, rows, once, usable if self.drop_nan else usable & (count(valid)[:, 0] == total)
        )

    @property
    def _drops_strays(self) -> bool:
        # Scores that were stored for a random sample belong to all of its points.
        return self.sampling != "random" if self.drop_strays is None else self.drop_strays

    @property
    def channel_names(self) -> Sequence[str]:
        """What the channels mean, as far as training or `columns` has told."""
        return self.names or [*XYZ, *meanings(tuple(map(str, self.columns or XYZ)))[3:]]

    def _from_array(self, points: np.ndarray) -> Shape:
        if points.ndim != 2:
            raise ValueError(f"one scan must be (points, 3+F), got {points.shape}")
        check_layout(points.shape, points.dtype)
        # An array has no names, so its further columns can be dropped only if xyz is known to come first.
        if self.columns in (None, XYZ, (0, 1, 2)):
            points = points[:, :3]
        elif self.columns != ALL and points.shape[1] != len(self.columns or XYZ):
            raise ValueError(f"the scan must have the columns {self.columns}, got shape {points.shape}")
        return Shape(points, default_names(points.shape[1], self.channel_names))

    def _checked(self, shape: Shape) -> tuple[Shape, np.ndarray]:
        """The shape under the channels' names of training, and the mask of its valid rows."""
        if self.names is not None and self.names != tuple(shape.names):
            if len(self.names) != len(shape.names):
                raise ValueError(
                    f"it has {len(shape.names)} channels, but the model takes {len(self.names)}: {ADVICE}"
                )
            for ours, theirs in zip(self.names, shape.names, strict=True):
                if ours and theirs and ours != theirs and ours != SOME_COLOR:
                    raise ValueError(f"it gives {theirs!r} where the model takes {ours!r}: {ADVICE}")
            # Normals that had no name in training were not rotated, but colours are scaled either way.
            pairs = zip(self.names, shape.names, strict=True)
            shape = shape._replace(names=[ours or theirs * (theirs in COLORS) for ours, theirs in pairs])
        if not self.drop_nan:
            check_values(shape.points, advice=": drop_nan=True (--drop-nan) drops such points")
        finite = np.isfinite(shape.points)
        valid = np.ones(len(finite), bool) if finite.all() else finite.all(axis=1)
        return shape, valid if shape.withheld is None else valid & ~shape.withheld

    def _usable_points(self, points: np.ndarray, kept: np.ndarray) -> np.ndarray:
        left = points if len(kept) == len(points) else points.take(kept, 0)
        if len(left) < min(_FEWEST, len(points) / 2):
            raise ValueError(
                f"only {len(left)} of its {len(points):,} points are left without those that are NaN, "
                "infinite, withheld, at 0,0,0 or far outside"
            )
        check_range(left)
        # A few points that are neither sampled nor scaled are only being read, and need no extent.
        is_only_read = self.normalize is False and self.num_points is None and len(points) < _FEWEST
        if not is_only_read and left[0, 0] == left[-1, 0] and (left[:, :3] == left[0, :3]).all():
            raise ValueError(
                f"it has no extent: every point lies at {', '.join(f'{x:g}' for x in left[0, :3])}"
            )
        return left

    def _frame_with_repeats(self, points: np.ndarray) -> Tensor:
        """As the published protocols frame a sample, and as stored scores expect it."""
        cloud = torch.from_numpy(
            (points if self.normalize is False else in_unit_ball(points)).astype(np.float32)
        )
        if not self.size:
            return cloud
        xyz = points[:, :3].astype(np.float64)
        return F.pad(cloud, (0, 1), value=np.linalg.norm(xyz - xyz.mean(0), axis=1).max())

    def _frame(self, clouds: Tensor, once: Tensor) -> Tensor:
        if self.normalize is not False:
            xyz, weights = clouds[..., :3], once[..., None].to(clouds.dtype)
            if xyz.dtype != torch.float64:
                # Far from the origin, a sum in float32 would lose the shape.
                xyz = xyz - xyz[:, :1]
            # Repeats have no weight, so padding does not move the centre.
            # The layout decides how the sum rounds, and so a stored run's fingerprint of its data.
            xyz = xyz - (xyz * weights).contiguous().sum(1, keepdim=True) / weights.sum(
                1, keepdim=True
            ).clamp(min=1)
            radius = (xyz * xyz).sum(2, keepdim=True).amax(1, keepdim=True).sqrt()
            size = [radius.expand_as(weights)] if self.size else []
            clouds = torch.cat([xyz / radius.where(radius > 0, 1.0), clouds[..., 3:], *size], dim=2)
        return clouds.float()


def _scale_colors(scans: Tensor, valid: Tensor, names: Sequence[str]) -> Tensor:
    """Bring each scan's 8-bit or 16-bit colours between 0 and 1."""
    if not (colors := color_channels(names)):
        return scans
    most = scans[..., colors].where(valid[..., None], 0.0).amax((1, 2), keepdim=True)
    top = torch.where(most > 255, 65535.0, torch.where(most > 1, 255.0, 1.0))
    return scans / top.where(torch.tensor([place in colors for place in range(len(names))]), 1.0)


def _padded(arrays: list[np.ndarray], dtype: type) -> Tensor:
    """`(B, N, ...)`, filled up with zeros. Its channels lie apart, as torch is slow over an axis of three."""
    batch: np.ndarray = np.zeros((len(arrays), *arrays[0].shape[1:], max(map(len, arrays))), dtype)
    for planes, array in zip(batch, arrays, strict=True):
        planes[..., : len(array)] = array.T
    return torch.from_numpy(batch).movedim(-1, 1)


def _random_rows(size: int, wanted: int, in_order: bool, is_mesh: bool) -> np.ndarray:
    if in_order and wanted > size:
        raise ValueError(f"it has {size} points, fewer than num_points={wanted}")
    # A scanner writes line by line, so the first points would be a slice of the shape.
    keeps_order = in_order or is_mesh or wanted == size
    return np.resize(np.arange(size) if keeps_order else np.random.default_rng(0).permutation(size), wanted)


def _as_exported(scan: np.ndarray) -> np.ndarray:
    """A scan `(N, 3+F)` in float32, as an exported model gets it, or in float64 if that would blur it."""
    rounded = scan.astype(np.float32)
    if scan.dtype == np.float32 or (rounded == scan).all():
        return rounded
    exact = scan.astype(np.float64)
    harmless = np.abs(rounded[:, :3] - exact[:, :3]).max() <= _HARMLESS * np.ptp(exact[:, :3], axis=0).max()
    return rounded if harmless else exact
