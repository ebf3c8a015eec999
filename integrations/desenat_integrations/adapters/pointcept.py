"""Pointcept's flat batches: `coord` `(P, 3)`, `feat` `(P, C)`, and `offset` `(B,)`, the end of each scene.

Pointcept is not imported. These are tested on models with its interface, as its own need CUDA extensions.
Its sparse convolutions need one point a voxel, which moved or repeated points would break.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug import RandomDamage, ShapleyFilter, SpatialPerturb
from desenat_integrations._support.wrapper import ShowsSettings
from desenat_integrations.adapters.wrappers import FeatureWrapper
from desenat_kernels.checks import check_floating, check_integer, check_number, check_points


class PointceptModel(FeatureWrapper):
    """Hand `(B, N, 3+F)` points to a model as a flat batch, and return `(B, C, N)` logits.

    Keyword arguments of a call, such as `condition`, join the batch.

    Args:
        model: maps a dictionary of `coord`, `feat` and `offset` to a row of logits for each point, as the
            `backbone` of a `DefaultSegmentor` does. The segmentor itself gives only a loss in train mode.
        features: the channels that make up `feat`. By default all, xyz included.
        grid_size: give the model `grid_coord` too, and only the first point of each voxel of this side.
            The others share that point's logits.

    >>> class Net(nn.Linear):
    ...     def forward(self, batch):
    ...         return super().forward(batch["feat"])
    >>> PointceptModel(Net(4, 19), grid_size=0.05)(torch.rand(2, 100, 4)).shape
    torch.Size([2, 19, 100])
    """

    def __init__(
        self, model: nn.Module, *, features: slice = slice(None), grid_size: float | None = None
    ) -> None:
        super().__init__(model, features=features)
        if grid_size is not None:
            check_number("grid_size", grid_size, 0, above=True)
        self.grid_size = grid_size

    def forward(self, points: Tensor, **entries: Any) -> Tensor:
        scenes, total, _ = check_points(points).shape
        if not scenes:
            raise ValueError("points must hold at least one scene")
        rows, counts, inverse = points.flatten(0, 1), [total] * scenes, None
        if self.grid_size is not None:
            voxels = [_voxelise(each[:, :3], self.grid_size) for each in points]
            firsts, cells, inverses = zip(*voxels, strict=True)
            rows = torch.cat([each[first] for each, first in zip(points, firsts, strict=True)])
            counts, inverse = list(map(len, firsts)), torch.stack(inverses)
            entries["grid_coord"] = torch.cat(cells)
        sizes = torch.tensor(counts, device=points.device)
        coord, feat = rows[:, :3].contiguous(), self._features(rows).contiguous()
        logits = self.model({**entries, "coord": coord, "feat": feat, "offset": sizes.cumsum(0)})
        if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != len(rows):
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(
                f"the model must return ({len(rows)}, C) logits, a row for each point, got {got}. "
                "Of a Pointcept segmentor, give the backbone and its head, without the criteria"
            )
        if inverse is not None:
            logits = logits.index_select(0, (inverse + (sizes.cumsum(0) - sizes)[:, None]).flatten())
        return logits.unflatten(0, (scenes, total)).mT


class PointceptView(ShowsSettings):
    """Make a damaged view of a flat batch, scene by scene, with neither padding nor repeats.

    The view has its own `coord`, `feat`, `offset` and `segment`, and `source`: each point's row in the
    batch, or -1 if it was added. It keeps the entries that are not per point, such as `condition`, and leaves
    out the others, which `source` can fetch. In eval mode the augmentations do nothing.

    A `feat` whose first three channels equal `coord`, as in the outdoor configurations, moves with it.
    An augmentation sees `coord` and then the other channels of `feat`, and counts its `normals` so.

    Args:
        augmentations: `RandomDamage`, `ShapleyFilter` or `SpatialPerturb`, applied in turn. A filter reads
            the batch's `(P,)` `scores`.
        grid_size: keep one point in each voxel of this side, and give the view its `grid_coord`. A batch
            that has `grid_coord` needs it, and a point that does not move then keeps its voxel.
        ignore_index: the `segment` of an added point.

    >>> batch = {"coord": torch.rand(10, 3), "feat": torch.rand(10, 1), "offset": torch.tensor([4, 10])}
    >>> PointceptView(ShapleyFilter(0.5, drop="random"))(batch)["offset"]
    tensor([2, 5])
    """

    def __init__(
        self, *augmentations: nn.Module, grid_size: float | None = None, ignore_index: int = -1
    ) -> None:
        super().__init__()
        for each in augmentations:
            if not isinstance(each, RandomDamage | ShapleyFilter | SpatialPerturb):
                raise TypeError(
                    f"expected RandomDamage, ShapleyFilter or SpatialPerturb, got {type(each).__name__}"
                )
            if each.channels_first:
                raise ValueError(f"a flat batch has its channels last, but {each} has channels_first=True")
        if grid_size is not None:
            check_number("grid_size", grid_size, 0, above=True)
        self.augmentations = nn.ModuleList(augmentations)
        self.grid_size = grid_size
        self.ignore_index = ignore_index

    def forward(
        self, batch: Mapping[str, Any], *, generator: torch.Generator | None = None
    ) -> dict[str, Any]:
        bounds = _check_batch(batch)
        if "grid_coord" in batch and self.grid_size is None:
            raise ValueError(
                "the batch has grid_coord, which moved points outdate: give the view its grid_size"
            )
        coord, feat = batch["coord"], batch["feat"]
        has_xyz = torch.equal(feat[:, :3], coord.to(feat.dtype))
        points = torch.cat([coord, feat[:, 3:] if has_xyz else feat], 1)
        rows, scenes, sources, cells = torch.arange(len(coord), device=coord.device), [], [], []
        for start, end in pairwise(bounds):
            scene, source = self._augment(points[start:end], rows[start:end], batch.get("scores"), generator)
            if self.grid_size is not None:
                grid = batch["grid_coord"][start:end] if "grid_coord" in batch else None
                first, voxels = _revoxelise(
                    scene[:, :3], source - start, coord[start:end], grid, self.grid_size
                )
                scene, source = scene[first], source[first]
                cells.append(voxels)
            scenes.append(scene)
            sources.append(source)

        points, source = torch.cat(scenes), torch.cat(sources)
        view = {key: value for key, value in batch.items() if not _has_rows(value, len(coord))}
        view["coord"] = points[:, :3].to(coord.dtype).contiguous()
        view["feat"] = (points if has_xyz else points[:, 3:]).to(feat.dtype).contiguous()
        view["offset"] = torch.tensor(list(map(len, scenes))).cumsum(0).to(batch["offset"])
        view["source"] = source
        if "segment" in batch:
            view["segment"] = batch["segment"].long()[source].masked_fill(source < 0, self.ignore_index)
        if cells:
            view["grid_coord"] = torch.cat(cells)
        return view

    def _augment(
        self, scene: Tensor, source: Tensor, scores: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        for each in self.augmentations:
            if isinstance(each, SpatialPerturb):
                scene = each(scene[None], generator=generator)[0]
                continue
            given = [scores[source][None]] if isinstance(each, ShapleyFilter) and scores is not None else []
            (scene,), (index,) = each(scene[None], *given, return_indices=True, generator=generator)
            # Repeats share an index. Each added point gets a key of its own.
            added = index < 0
            first, _ = _first_of_each(index.where(~added, -added.cumsum(0)))
            scene, source = scene[first], source[index].masked_fill(added, -1)[first]
        return scene, source


def _has_rows(value: object, total: int) -> bool:
    return isinstance(value, Tensor) and value.shape[:1] == (total,)


def _check_batch(batch: Mapping[str, Any]) -> list[int]:
    """Return 0 and the end of each scene."""
    if not isinstance(batch, Mapping):
        raise TypeError(f"batch must be a dictionary, got {type(batch).__name__}")
    if missing := [key for key in ("coord", "feat", "offset") if key not in batch]:
        raise ValueError(f"the batch lacks {', '.join(missing)}: it has {list(batch)}")
    coord, offset = batch["coord"], batch["offset"]
    check_floating("coord", coord)
    check_floating("feat", batch["feat"])
    check_integer("offset", offset)
    if coord.dim() != 2 or coord.shape[1] != 3:
        raise ValueError(f"coord must be (P, 3), got {tuple(coord.shape)}")
    for key, axes in (("feat", 2), ("grid_coord", 2), ("segment", 1), ("scores", 1)):
        if key in batch and not (_has_rows(batch[key], len(coord)) and batch[key].dim() == axes):
            raise ValueError(
                f"{key} must be a tensor of {axes} axes, with a row for each of {len(coord)} points"
            )
    bounds = [0, *offset.flatten().tolist()]
    if len(bounds) == 1 or bounds[-1] != len(coord) or any(start >= end for start, end in pairwise(bounds)):
        raise ValueError(
            f"offset must hold the end of each scene, rising from above 0 to {len(coord)}, got {offset}"
        )
    return bounds


def _first_of_each(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The increasing places where each of `(N,)` keys first occurs, and each key's rank among those."""
    distinct, inverse = keys.unique(return_inverse=True)
    places = torch.arange(len(keys), device=keys.device)
    first = places.new_full(distinct.shape, len(keys)).scatter_reduce_(0, inverse, places, "amin")
    first, order = first.sort()
    return first, order.argsort()[inverse]


def _voxelise(xyz: Tensor, grid_size: float) -> tuple[Tensor, Tensor, Tensor]:
    """Of `(N, 3)` points: the first in each voxel, those voxels counted from 0, and each point's voxel."""
    cells = (xyz.detach().to(torch.promote_types(xyz.dtype, torch.float32)) / grid_size).floor()
    cells = cells - cells.amin(0)
    sides = (cells.amax(0) + 1).tolist()
    if not math.prod(sides) < 2**62:
        raise ValueError(f"a scene has non-finite points, or too many voxels of grid_size={grid_size}")
    cells = cells.long()
    first, inverse = _first_of_each((cells[:, 0] * int(sides[1]) + cells[:, 1]) * int(sides[2]) + cells[:, 2])
    return first, cells[first], inverse


def _revoxelise(
    xyz: Tensor, source: Tensor, coord: Tensor, grid_coord: Tensor | None, grid_size: float
) -> tuple[Tensor, Tensor]:
    """The first of `xyz` in each voxel of a scene's own grid, and those voxels.

    `source` is each point's row in the scene's `coord` and `grid_coord`, or negative if it was added.
    """
    if grid_coord is None:
        return _voxelise(xyz, grid_size)[:2]
    dtype = torch.promote_types(xyz.dtype, torch.float32)
    xyz, coord = xyz.detach().to(dtype), coord.detach().to(dtype)
    # Pointcept shifts `coord` after it has drawn the grid, and may clip some of it.
    offsets = coord / grid_size - grid_coord
    origin = offsets.median(0).values - 0.5
    within = offsets - origin
    if (within - 0.5).abs().median(0).values.max() > 1:
        # The scene was rotated or scaled since, or its grid has another size.
        return _voxelise(xyz, grid_size)[:2]
    # The margin keeps rounding from taking a point out of its voxel.
    before, rows = grid_coord + within.clamp(0.01, 0.99), source.clamp(min=0)
    places = torch.where(
        source[:, None] < 0, xyz / grid_size - origin, before[rows] + (xyz - coord[rows]) / grid_size
    )
    first, cells, _ = _voxelise(places, 1.0)
    return first, cells + places.amin(0).clamp(min=0).long()
