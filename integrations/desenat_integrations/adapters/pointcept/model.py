"""A Pointcept segmentor, called on `(B, N, 3+F)` scenes."""

from typing import Any

import torch
from torch import Tensor, nn

from desenat_integrations._support.wrapper import ModelWrapper
from desenat_integrations.adapters.pointcept._voxels import voxelise
from desenat_kernels.checks import check_number, check_points


class PointceptModel(ModelWrapper):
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
        super().__init__(model)
        if not isinstance(features, slice):
            raise TypeError(f"features must be a slice of channels, such as slice(3, 6), got {features!r}")
        if grid_size is not None:
            check_number("grid_size", grid_size, 0, above=True)
        self.features = features
        self.grid_size = grid_size

    def forward(self, points: Tensor, **entries: Any) -> Tensor:
        scenes, total, channels = check_points(points).shape
        if not scenes:
            raise ValueError("points must hold at least one scene")
        if not range(channels)[self.features] or (self.features.stop or 0) > channels:
            raise ValueError(f"features is {self.features}, but points have {channels} channels")
        rows, counts, inverse = points.flatten(0, 1), [total] * scenes, None
        if self.grid_size is not None:
            firsts, cells, inverses = zip(
                *(voxelise(each[:, :3], self.grid_size) for each in points), strict=True
            )
            rows = torch.cat([each[first] for each, first in zip(points, firsts, strict=True)])
            counts, inverse = list(map(len, firsts)), torch.stack(inverses)
            entries["grid_coord"] = torch.cat(cells)
        sizes = torch.tensor(counts, device=points.device)
        coord, feat = rows[:, :3].contiguous(), rows[:, self.features].contiguous()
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
