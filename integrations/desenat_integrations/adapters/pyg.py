"""PyTorch Geometric: its models on our clouds, and the filter and perturbation on its `Data` and `Batch`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from desenat_aug import ShapleyFilter, SpatialPerturb
from desenat_aug.functional import spatial_perturb
from desenat_aug.sampling import Sampler
from desenat_integrations._support.wrapper import ModelWrapper, ShowsSettings
from desenat_kernels.checks import check_points

try:
    from torch_geometric.data import Batch, Data
    from torch_geometric.utils import cumsum
except ModuleNotFoundError as error:
    raise ImportError("this needs PyTorch Geometric: pip install torch-geometric") from error

# They name points by number, and `Data.subgraph` would leave them pointing at other points.
_NOT_RENUMBERED = ("face", "adj", "adj_t")


class PyGModel(ModelWrapper):
    """Hand `(B, N, 3+F)` points to a model as a `Batch`, and return what it returns.

    `pos` is xyz, and `x` is the other channels, or None if there are none. A call with `(B,)`
    `categories` is one of a part model: they become `category`, as in PyG's `ShapeNet`, and the model's row
    of logits for each point comes back as `(B, P, N)`.

    Args:
        model: a PyTorch Geometric classifier or part model.
        inputs: call the model with these attributes, such as `("pos", "batch")`, instead of the `Batch`.
        transform: applied to each cloud's `Data` before batching, as a dataset's is. It is the place to build
            a graph, since the clouds that come here have lost points or gained some.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        inputs: Sequence[str] | None = None,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(model)
        if isinstance(inputs, str):
            raise TypeError(f'inputs must be a sequence of names, such as ("pos", "batch"), got {inputs!r}')
        self.inputs = None if inputs is None else tuple(inputs)
        self.transform = transform

    def forward(self, points: Tensor, categories: Tensor | None = None) -> Any:
        if len(check_points(points)) == 0:
            raise ValueError("points must hold at least one cloud: a Batch cannot be empty")
        clouds = [Data(pos=cloud[:, :3], x=cloud[:, 3:] if cloud.shape[1] > 3 else None) for cloud in points]
        if categories is None:
            return self._run(clouds)
        for cloud, category in zip(clouds, categories, strict=True):
            cloud.category = category.reshape(1)
        logits, total = self._run(clouds), points.shape[0] * points.shape[1]
        if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != total:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"a part model must return ({total}, P) logits, a row for each point, got {got}")
        return logits.unflatten(0, points.shape[:2]).mT

    def _run(self, clouds: list[Data]) -> Any:
        batch = Batch.from_data_list(clouds if self.transform is None else list(map(self.transform, clouds)))
        if self.inputs is None:
            return self.model(batch)
        # Models take `x=None` for clouds without features.
        if missing := [name for name in self.inputs if name != "x" and name not in batch]:
            raise ValueError(
                f"inputs names {missing}, but the Batch has only {sorted(batch.keys())}; "
                "a transform can add others"
            )
        return self.model(*(getattr(batch, name) for name in self.inputs))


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
        real = _real_points(data)
        if not self.filter.training:
            return data
        if stale := [name for name in _NOT_RENUMBERED if name in data]:
            raise ValueError(
                f"data.{stale[0]} cannot follow dropped points: remove it, or make it afterwards"
            )
        scores = None if self.filter.drop == "random" else _padded(_per_point(data, self.scores), real)
        _, indices = self.filter(
            _padded(data.pos, real), scores, lengths=real.sum(1), return_indices=True, generator=generator
        )
        stays = torch.zeros_like(real).scatter_(1, indices, True)
        return _subset(data, stays[real], stays.sum(1))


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
        real = _real_points(data)
        if not self.perturb.training:
            return data
        rows, normals = data.pos, None
        if self.normals is not None:
            rows, normals = torch.cat([rows, _per_point(data, self.normals, 3)], dim=1), slice(3, 6)
        matrix, noise = self.perturb._draw(len(real), real.shape[1], Sampler(real, generator))
        rows = spatial_perturb(_padded(rows, real), matrix, noise, normals=normals)[real]
        moved = copy.copy(data)
        moved.pos = rows[:, :3].to(data.pos.dtype).contiguous()
        if self.normals is not None:
            moved[self.normals] = rows[:, 3:].to(data[self.normals].dtype).contiguous()
        return moved


def _per_point(data: Data, name: str, *trailing: int) -> Tensor:
    """The attribute `name`, checked to have one row of shape `trailing` for each point."""
    if not isinstance(data, Data):
        raise TypeError(f"data must be a torch_geometric Data or a Batch of them, got {type(data).__name__}")
    if name not in data:
        raise ValueError(f"data has no attribute {name!r}, only {sorted(data.keys())}")
    value, shape = data[name], (data.num_nodes, *trailing)
    if not isinstance(value, Tensor) or value.shape != shape:
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise ValueError(f"data.{name} must be a tensor of shape {shape}, one row a point, got {found}")
    return value


def _real_points(data: Data) -> Tensor:
    """`(B, N)`, for the largest cloud's N: true where a padded cloud has a point of its own."""
    pos = _per_point(data, "pos", 3)
    if data.batch is None:
        return pos.new_ones((1, len(pos)), dtype=torch.bool)
    if (data.batch.diff() < 0).any():
        raise ValueError("data.batch must be sorted, as a DataLoader leaves it")
    lengths = data.batch.bincount(minlength=getattr(data, "num_graphs", 1))
    return torch.arange(int(lengths.max()), device=pos.device) < lengths[:, None]


def _padded(rows: Tensor, real: Tensor) -> Tensor:
    return rows.new_zeros((*real.shape, *rows.shape[1:])).index_put_((real,), rows)


def _subset(data: Data, stays: Tensor, counts: Tensor) -> Data:
    """`data` with the points where `stays` is true, of which the clouds have `(B,)` `counts`."""
    kept = data.subgraph(stays)
    if "ptr" not in data:
        return kept
    # `subgraph` leaves a Batch's bookkeeping as it was, so `batch[i]` would cut in the wrong places.
    kept.ptr = cumsum(counts)
    for key in data.node_attrs():
        if f"{key}_ptr" in data:
            kept[f"{key}_ptr"] = kept.ptr
    if hasattr(data, "_num_nodes"):
        kept._num_nodes = counts.tolist()
    if hasattr(data, "_slice_dict"):
        starts = kept.ptr.cpu()
        slices = dict.fromkeys(data.node_attrs(), starts)
        if "edge_index" in data._slice_dict:
            edge_starts = cumsum(kept.batch[kept.edge_index[0]].bincount(minlength=len(counts))).cpu()
            slices |= dict.fromkeys([*data.edge_attrs(), "edge_index"], edge_starts)
            kept._inc_dict = data._inc_dict | {"edge_index": starts[:-1]}
        kept._slice_dict = {key: slices.get(key, old) for key, old in data._slice_dict.items()}
    return kept
