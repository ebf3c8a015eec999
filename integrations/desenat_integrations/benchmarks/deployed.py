"""The deployed protocol: a scan is corrupted as the scanner gave it, then prepared as in `predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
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
from desenat_integrations.data.strata import stratified_rows, take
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

    def remembered() -> Iterator[Prepared]:
        for scan in selection.scans(progress=True):
            scans.append(_in_unit_ball(scan, selection.preparation.up, kind.scores_points))
            yield scan

    clean = read_selection(selection, remembered())
    framed = with_coordinates(clean.points, to_unit_ball(clean.points[..., :3]))
    sets = kind.generate(replace(clean, points=framed), seed=seed, viewpoint=viewpoint)
    sets.sets += [(name, k) for name in FAULTS if name not in kind.corruptions for k in SEVERITIES]
    sets.protocol, sets.read = DEPLOYED, partial(_read, kind, clean, scans, seed)
    return sets


def _in_unit_ball(scan: Prepared, up: str, with_parts: bool) -> _Scan:
    count = min(max(len(scan.kept), FEWEST_POINTS), _OVERSAMPLING * len(scan.cloud))
    rows = scan.kept[stratified_rows(torch.ones(1, len(scan.kept), dtype=torch.bool), count)[0][0].numpy()]
    points = rotate_upright(torch.from_numpy(scan.points[rows].astype(np.float64)), up, scan.shape.names)
    if with_parts and scan.shape.parts is not None:
        points = torch.cat([points, torch.from_numpy(scan.shape.parts[rows, None])], 1)
    centre = points[:, :3].mean(0)
    radius = (points[:, :3] - centre).norm(dim=1).max()
    return _Scan(with_coordinates(points, (points[:, :3] - centre) / radius).float(), centre, radius)


def _read(
    kind: type[Benchmark], clean: PointDataset, scans: Sequence[_Scan], seed: int, name: str, severity: int
) -> Tensor:
    assert clean.preparation is not None
    channels = clean.points.shape[2]
    clouds = clean.points.clone()
    if kind.scores_points and clean.parts is not None:
        clouds = torch.cat([clouds, clean.parts[..., None]], 2)
    if (name, severity) == CLEAN:
        return clouds
    # Rotating and scaling colours are done. Scans of unequal size are padded with NaN, which is dropped.
    preparation = replace(clean.preparation, up="y", scale_colors=False, drop_nan=True)
    by_size = sorted(range(len(scans)), key=lambda row: len(scans[row].points))
    for start in range(0, len(scans), _BATCH):
        rows = by_size[start : start + _BATCH]
        corrupted: list[Tensor] = []
        for size, alike in groupby(rows, key=lambda row: len(scans[row].points)):
            group = list(alike)
            points, centres, radii = map(torch.stack, zip(*(scans[row] for row in group), strict=True))
            meshes = None if clean.meshes is None else [clean.meshes[row] for row in group]
            shapes = PointDataset(points, clean.labels[group], clean.classes, meshes)
            points = kind.corrupted(shapes, (seed << 32) + group[0], size, name, severity).double()
            xyz = points[..., :3] * radii[:, None, None] + centres[:, None]
            corrupted += with_coordinates(points, xyz.nan_to_num(0)).unbind()
        batch = pad_sequence(corrupted, batch_first=True, padding_value=torch.nan)
        prepared = preparation.prepare_batch(batch[..., :channels])
        parts = take(batch[..., channels:], prepared.rows).where(prepared.once[..., None], UNLABELLED)
        clouds[rows] = torch.cat([prepared.clouds, parts.float()], 2)
    return clouds
