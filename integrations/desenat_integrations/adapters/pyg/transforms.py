"""The filter and the perturbation as transforms."""

import copy

import torch
from torch_geometric.data import Data

from desenat_aug import ShapleyFilter, SpatialPerturb
from desenat_aug.functional import spatial_perturb
from desenat_aug.sampling import Sampler
from desenat_integrations._support.wrapper import ShowsSettings
from desenat_integrations.adapters.pyg._ragged import padded, per_point, real_points, subset

# They name points by number, and `Data.subgraph` would leave them pointing at other points.
_NOT_RENUMBERED = ("face", "adj", "adj_t")


class PyGFilter(ShowsSettings):
    """A `ShapleyFilter` for a `Data` or a ragged `Batch`, which it returns with fewer points.

    One ratio is drawn for a call, and each cloud keeps that share of its own points. Every per-point
    attribute follows its points, and edges go with either end. In eval mode the input is returned.

    - Scores follow `FixedPoints` and batching. `SamplePoints` draws new points, so apply it once, as a
      `pre_transform`, and score what it gives.
    - Edges are not recomputed: if they depend on positions, build them after this and `PyGPerturb`. A
      `Data` with `face`, `adj` or `adj_t` is refused, as their indices cannot be renumbered.
    - Both transforms read the clouds' sizes on the host, and pad a batch while they work. PyG's `Compose`
      has no `eval()`, but `nn.Sequential` does.

    Args:
        filter: None gives the default.
        scores: the attribute that holds one score a point.

    >>> data = Data(pos=torch.eye(3), scores=torch.tensor([0.1, 0.9, 0.2]))
    >>> PyGFilter(ShapleyFilter(keep=0.7))(data).scores
    tensor([0.1000, 0.2000])
    """

    def __init__(self, filter: ShapleyFilter | None = None, *, scores: str = "scores") -> None:
        super().__init__()
        self.filter = ShapleyFilter() if filter is None else filter
        if not isinstance(self.filter, ShapleyFilter):
            raise TypeError(f"filter must be a ShapleyFilter, got {type(filter).__name__}")
        if self.filter.channels_first or self.filter.mode != "shrink":
            raise ValueError('filter must have mode="shrink" and channels_first=False to work on a Data')
        self.scores = scores

    def forward(self, data: Data, *, generator: torch.Generator | None = None) -> Data:
        real = real_points(data)
        if not self.filter.training:
            return data
        if stale := [name for name in _NOT_RENUMBERED if name in data]:
            raise ValueError(
                f"data.{stale[0]} cannot follow dropped points: remove it, or make it afterwards"
            )
        scores = None if self.filter.drop == "random" else padded(per_point(data, self.scores), real)
        _, indices = self.filter(
            padded(data.pos, real), scores, lengths=real.sum(1), return_indices=True, generator=generator
        )
        stays = torch.zeros_like(real).scatter_(1, indices, True)
        return subset(data, stays[real], stays.sum(1))


class PyGPerturb(ShowsSettings):
    """A `SpatialPerturb` for a `Data` or a ragged `Batch`, which it returns with a new `pos`.

    Each cloud has its own shear and noise level. In eval mode the input is returned.

    Args:
        perturb: None gives the default.
        normals: an attribute, such as `"normal"`, that stays unit normals of the sheared surface.

    >>> PyGPerturb(SpatialPerturb(shear=0, noise=0, scale=2))(Data(pos=torch.ones(1, 3))).pos
    tensor([[2., 2., 2.]])
    """

    def __init__(self, perturb: SpatialPerturb | None = None, *, normals: str | None = None) -> None:
        super().__init__()
        self.perturb = SpatialPerturb() if perturb is None else perturb
        if not isinstance(self.perturb, SpatialPerturb):
            raise TypeError(f"perturb must be a SpatialPerturb, got {type(perturb).__name__}")
        if self.perturb.channels_first or self.perturb.normals is not None:
            raise ValueError(
                "perturb must have channels_first=False and normals=None to work on a Data; "
                'name the attribute instead, as in PyGPerturb(normals="normal")'
            )
        self.normals = normals

    def forward(self, data: Data, *, generator: torch.Generator | None = None) -> Data:
        real = real_points(data)
        if not self.perturb.training:
            return data
        rows, normals = data.pos, None
        if self.normals is not None:
            rows, normals = torch.cat([rows, per_point(data, self.normals, 3)], dim=1), slice(3, 6)
        matrix, noise = self.perturb._draw(len(real), real.shape[1], Sampler(real, generator))
        rows = spatial_perturb(padded(rows, real), matrix, noise, normals=normals)[real]
        moved = copy.copy(data)
        moved.pos = rows[:, :3].to(data.pos.dtype).contiguous()
        if self.normals is not None:
            moved[self.normals] = rows[:, 3:].to(data[self.normals].dtype).contiguous()
        return moved
