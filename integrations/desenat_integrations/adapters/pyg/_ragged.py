"""Between a `Data` or a ragged `Batch`, and padded clouds."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import cumsum


def per_point(data: Data, name: str, *trailing: int) -> Tensor:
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


def real_points(data: Data) -> Tensor:
    """`(B, N)`, for the largest cloud's N: true where a padded cloud has a point of its own."""
    pos = per_point(data, "pos", 3)
    if data.batch is None:
        return pos.new_ones((1, len(pos)), dtype=torch.bool)
    if (data.batch.diff() < 0).any():
        raise ValueError("data.batch must be sorted, as a DataLoader leaves it")
    lengths = data.batch.bincount(minlength=getattr(data, "num_graphs", 1))
    return torch.arange(int(lengths.max()), device=pos.device) < lengths[:, None]


def padded(rows: Tensor, real: Tensor) -> Tensor:
    return rows.new_zeros((*real.shape, *rows.shape[1:])).index_put_((real,), rows)


def subset(data: Data, stays: Tensor, counts: Tensor) -> Data:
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
