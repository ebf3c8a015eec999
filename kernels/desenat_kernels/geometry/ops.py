"""The public ops: checks, and their registration with torch.

An engine is a module with the three searches. It takes clouds as contiguous `(B, C, N)` planes of float32
or float64, is never asked for more than N indices, and sums squared differences in channel order, without
fused multiply-add. That is what makes the engines agree to the last bit.
"""

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, check_backend, define_op, dispatch
from desenat_kernels.checks import check_choice, check_count, check_floating, check_points, check_same_device
from desenat_kernels.geometry.order import canonical_order


def farthest_point_sample(points: Tensor, count: int, *, backend: Backend = "auto") -> Tensor:
    """Choose `count` points of each cloud, each the farthest in xyz from those chosen before it.

    The first is point 0, and the lowest index wins a tie. No index comes twice until all have come once;
    then they repeat in a cycle.

    These hold for `ball_query` and `knn` too:

    - Points with NaN or infinite coordinates count as infinitely far, and all indices stay in range.
    - float16 and bfloat16 give the indices of the float32 copy, under autocast too. float64 stays float64.
    - Input may be strided, and B may be 0, but N may not. With `dynamic=True`, one compiled graph serves
      every N.
    - Beyond a copy of the input, Triton keeps at most one distance a point, numba about nine numbers a point
      in a k-d tree, and torch about four million distances at a time.

    Shapes: `points` `(B, N, 3+F)` to `(B, count)` indices.

    >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]]])
    >>> farthest_point_sample(points, 3)
    tensor([[0, 2, 3]])
    """
    check_points(points)
    check_count("count", count)
    check_backend(backend)
    return _farthest_point_sample(points.detach(), count, backend)


def ball_query(
    points: Tensor,
    centres: Tensor,
    radius: float,
    k: int,
    *,
    order_independent: bool = False,
    backend: Backend = "auto",
) -> Tensor:
    """Find the first `k` points, by index, that lie less than `radius` from each centre in xyz.

    A ball with fewer is padded with its first point, and an empty ball gives the nearest point.
    `order_independent=True` ranks points by a hash of their xyz instead of their index: a ball then gives
    the same uniform sample of its points however the cloud is ordered.

    The squared radius is rounded to float32. Here and in sampling, at most 9 points of over 64 channels are
    refused as a transposed cloud.

    Shapes: `points` `(B, N, 3+F)` and `centres` `(B, M, 3+F)` to `(B, M, k)` indices.

    >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]]])
    >>> ball_query(points, points[:, 2:], 2.5, 3)
    tensor([[[2, 3, 2],
             [1, 2, 3]]])
    """
    check_points(points)
    check_points(centres, name="centres")
    _check_pair(points, "centres", centres)
    check_count("k", k)
    check_choice("order_independent", order_independent, (False, True))
    if not radius > 0:
        raise ValueError(f"radius must be above 0, got {radius!r}")
    check_backend(backend)
    xyz, centres = points.detach()[..., :3], centres.detach()
    if not order_independent:
        return _ball_query(xyz, centres, radius, k, backend)
    order = canonical_order(xyz)
    ranks = _ball_query(xyz.gather(1, order[..., None].expand_as(xyz)), centres, radius, k, backend)
    return order.gather(1, ranks.flatten(1)).view_as(ranks)


def knn(points: Tensor, queries: Tensor, k: int, *, backend: Backend = "auto") -> Tensor:
    """Find the `k` nearest points to each query, over every channel, nearest first.

    The lowest index wins a tie, and a query that is one of the points finds itself. With `k` above N the
    indices repeat in a cycle.

    Shapes: `points` `(B, N, C)` and `queries` `(B, M, C)` to `(B, M, k)` indices.

    >>> points = torch.tensor([[[0.0, 0, 0], [1, 0, 0], [5, 0, 0], [3, 0, 0]]])
    >>> knn(points, points[:, 2:], 2)
    tensor([[[2, 3],
             [3, 1]]])
    """
    # Not `check_points`: few points with many channels are ordinary in feature space.
    for name, value in (("points", points), ("queries", queries)):
        check_floating(name, value)
        if value.dim() != 3 or value.shape[1] == 0 or value.shape[2] == 0:
            raise ValueError(
                f"{name} must be (B, N, C) with at least one point and one channel, got {tuple(value.shape)}"
            )
    _check_pair(points, "queries", queries)
    if points.shape[2] != queries.shape[2]:
        raise ValueError(
            f"points and queries must have the same channels, got {tuple(points.shape)} "
            f"and {tuple(queries.shape)}"
        )
    check_count("k", k)
    check_backend(backend)
    return _knn(points.detach(), queries.detach(), k, backend)


def _check_pair(points: Tensor, name: str, other: Tensor) -> None:
    check_same_device("points", points, name, other)
    if points.shape[0] != other.shape[0]:
        raise ValueError(
            f"points and {name} must hold as many clouds, got {points.shape[0]} and {other.shape[0]}"
        )


def _planes(*clouds: Tensor) -> list[Tensor]:
    dtype = torch.float64 if any(cloud.dtype == torch.float64 for cloud in clouds) else torch.float32
    return [cloud.transpose(1, 2).to(dtype).contiguous() for cloud in clouds]


def _cycled(indices: Tensor, count: int) -> Tensor:
    found = indices.shape[-1]
    if found == count:
        return indices
    return indices.index_select(-1, torch.arange(count, device=indices.device) % found)


@define_op("farthest_point_sample")
def _farthest_point_sample(points: Tensor, count: int, backend: str) -> Tensor:
    batch, size, _ = points.shape
    chosen = points.new_empty((batch, min(count, size)), dtype=torch.int64)
    if batch:
        dispatch(__package__, "farthest_point_sample", backend, *_planes(points[..., :3]), chosen)
    return _cycled(chosen, count)


@define_op("ball_query")
def _ball_query(points: Tensor, centres: Tensor, radius: float, k: int, backend: str) -> Tensor:
    batch, size, _ = points.shape
    found = points.new_empty((batch, centres.shape[1], min(k, size)), dtype=torch.int64)
    # Triton takes a Python float as float32, so every engine gets one that is exact in float32.
    limit = torch.tensor(radius * radius, dtype=torch.float32, device="cpu").item()
    if batch:
        planes = _planes(points[..., :3], centres[..., :3])
        dispatch(__package__, "ball_query", backend, *planes, found, limit)
    return found if k <= size else torch.cat([found, found[..., :1].expand(-1, -1, k - size)], dim=-1)


@define_op("knn")
def _knn(points: Tensor, queries: Tensor, k: int, backend: str) -> Tensor:
    batch, size, _ = points.shape
    found = points.new_empty((batch, queries.shape[1], min(k, size)), dtype=torch.int64)
    if batch:
        dispatch(__package__, "knn", backend, *_planes(points, queries), found)
    return _cycled(found, k)


@torch.library.register_fake("desenat::farthest_point_sample")
def _(points: Tensor, count: int, backend: str) -> Tensor:
    return points.new_empty((points.shape[0], count), dtype=torch.int64)


@torch.library.register_fake("desenat::ball_query")
def _(points: Tensor, centres: Tensor, radius: float, k: int, backend: str) -> Tensor:
    return points.new_empty((*centres.shape[:2], k), dtype=torch.int64)


@torch.library.register_fake("desenat::knn")
def _(points: Tensor, queries: Tensor, k: int, backend: str) -> Tensor:
    return points.new_empty((*queries.shape[:2], k), dtype=torch.int64)
