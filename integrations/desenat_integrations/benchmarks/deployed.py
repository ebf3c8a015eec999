"""The deployed protocol: a scan is corrupted as the scanner gave it, then prepared as in `predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from desenat_integrations._support.clouds import with_coordinates
from desenat_integrations.benchmarks.base import FAULTS, Benchmark
from desenat_integrations.benchmarks.layout import CLEAN
from desenat_integrations.corruptions import SEVERITIES
from desenat_integrations.corruptions.steps import FEWEST_POINTS
from desenat_integrations.data import PointDataset
from desenat_integrations.data.clouds import rotate_upright
from desenat_integrations.data.loading import read_selection
from desenat_integrations.data.parts import UNLABELLED
from desenat_integrations.data.preparation import Prepared
from desenat_integrations.data.selection import Selection
from desenat_integrations.data.strata import stratified_rows
from desenat_kernels.clouds import to_unit_ball

DEPLOYED = "deployed"
# A scan is held at up to so many times the model's points. The heaviest thinning then leaves enough.
_OVERSAMPLING = 4
_BATCH = 32


class _Scan(NamedTuple):
    """`points` `(N, 3+F)` are upright and in the unit ball, with any parts as one more channel."""

    points: Tensor
    centre: Tensor
    radius: Tensor


def deployed_sets(
    kind: type[Benchmark], selection: Selection, *, seed: int = 0, viewpoint: bool = False
) -> Benchmark:
    """A benchmark's corruptions and the `FAULTS`, sized by each scan's own radius and number of points."""
    scans: list[_Scan] = []
    parts: list[Tensor] = []

    def remembered() -> Iterator[Prepared]:
        for scan in selection.scans(progress=True):
            labels = kind.task.if_per_point(partial(getattr, scan.shape, "parts"))
            scans.append(_in_unit_ball(scan, scan.up, labels))
            if labels is not None:
                xyz = scan.points[:, :3].astype(np.float64)
                parts.append(_scored(*map(torch.tensor, (xyz, labels, scan.rows, ~scan.padding))))
            yield scan

    clean = read_selection(selection, remembered())
    framed = with_coordinates(clean.points, to_unit_ball(clean.points[..., :3]))
    sets = kind.generate(replace(clean, points=framed), seed=seed, viewpoint=viewpoint)
    sets.sets += [(name, k) for name in FAULTS if name not in kind.corruptions for k in SEVERITIES]
    sets.protocol, sets.read = DEPLOYED, partial(_read, kind, clean, parts, scans, seed)
    return sets


def _in_unit_ball(scan: Prepared, up: str, parts: np.ndarray | None) -> _Scan:
    count = min(max(len(scan.kept), FEWEST_POINTS), _OVERSAMPLING * len(scan.cloud))
    rows = scan.kept[stratified_rows(torch.ones(1, len(scan.kept), dtype=torch.bool), count)[0][0].numpy()]
    points = rotate_upright(torch.from_numpy(scan.points[rows].astype(np.float64)), up, scan.shape.names)
    if parts is not None:
        points = torch.cat([points, torch.from_numpy(parts[rows, None])], 1)
    centre = points[:, :3].mean(0)
    radius = (points[:, :3] - centre).norm(dim=1).max()
    return _Scan(with_coordinates(points, (points[:, :3] - centre) / radius).float(), centre, radius)


def _scored(xyz: Tensor, parts: Tensor, rows: Tensor, once: Tensor) -> Tensor:
    """`(M, 2)`: the part of each point of a scan, and the input point that answers for it, as in `predict`.

    The input's own points come first, with no part for its padding.
    """
    others = (parts >= 0) & xyz.isfinite().all(1)
    others[rows] = False
    nearest = KDTree(xyz[rows]).query(xyz[others].clamp(-1e150, 1e150))[1] if others.any() else []
    answering = torch.cat([torch.arange(len(rows)), torch.as_tensor(nearest, dtype=torch.int64)])
    return torch.stack([torch.cat([parts[rows].where(once, UNLABELLED), parts[others]]).long(), answering], 1)


def _read(
    kind: type[Benchmark],
    clean: PointDataset,
    clean_parts: Sequence[Tensor],
    scans: Sequence[_Scan],
    seed: int,
    name: str,
    severity: int,
) -> tuple[Tensor, Tensor | None]:
    """One set's clouds, and what `_scored` gives for each if the benchmark is of parts."""
    assert clean.preparation is not None
    clouds, parts, channels = clean.points.clone(), list(clean_parts), clean.channels
    # Rotating and scaling colours are done. Scans of unequal size are padded with NaN, which is dropped.
    preparation = replace(clean.preparation, up="y", scale_colors=False, drop_nan=True)
    by_size = sorted(range(len(scans)), key=lambda row: len(scans[row].points))
    for start in range(0, len(scans), _BATCH) if (name, severity) != CLEAN else ():
        rows = by_size[start : start + _BATCH]
        corrupted: list[Tensor] = []
        for size, alike in groupby(rows, key=lambda row: len(scans[row].points)):
            group = list(alike)
            points, centres, radii = map(torch.stack, zip(*(scans[row] for row in group), strict=True))
            meshes = None if clean.meshes is None else [clean.meshes[row] for row in group]
            shapes = PointDataset(points, clean.labels[group], clean.classes, meshes)
            points = kind.corrupted(shapes, (seed << 32) + group[0], size, name, severity).double()
            # A missing return has no part.
            points[..., channels:].masked_fill_(points[..., :1].isnan(), UNLABELLED)
            xyz = points[..., :3] * radii[:, None, None] + centres[:, None]
            corrupted += with_coordinates(points, xyz.nan_to_num(0)).unbind()
        batch = pad_sequence(corrupted, batch_first=True, padding_value=torch.nan)
        clouds[rows], sampled, once, _ = preparation.prepare_batch(batch[..., :channels])
        for place, (row, scan) in enumerate(zip(rows, corrupted, strict=True)) if parts else ():
            parts[row] = _scored(scan[:, :3], scan[:, -1], sampled[place], once[place])
    return clouds, pad_sequence(parts, True, UNLABELLED) if parts else None
