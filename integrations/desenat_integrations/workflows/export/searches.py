"""The kernels' ops in standard ONNX operators, for finite queries in clouds of a fixed size.

They give the indices of the reference: distances are summed in channel order, and ONNX's TopK and ArgMax
give a tie to the lowest index.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnxscript import FLOAT, INT64, ir, script
from onnxscript import opset18 as op

from desenat_integrations.models.layers import NARROW
from desenat_kernels.geometry.order import _MULTIPLIER

OPSET = op.version
_TYPES = ir.DataType
# Up to this size, a table of all distances costs less than the operators that each step would need.
_FEW_POINTS = 1024
# A search among so many times k points is worth pruning first.
_PRUNED = 8
# Tensors of any rank, as a script declares them.
Floats: Any = FLOAT[...]
Integers: Any = INT64[...]


def constant(value: Any, dtype: type = np.int64) -> Any:
    return op.Constant(value=ir.tensor(np.asarray(value, dtype)))


def _channels(points: Any, count: int, *axes: int) -> list[Any]:
    """The first `count` channels of `(B, N, C)` points, each `(B, N)` with new `axes`."""
    planes = [op.Gather(points, constant(channel), axis=2) for channel in range(count)]
    return [op.Unsqueeze(plane, constant(axes)) for plane in planes] if axes else planes


def _squared_distances(points: Any, queries: Any, channels: int) -> Any:
    pairs = zip(_channels(points, channels, 1), _channels(queries, channels, 2), strict=True)
    differences = [op.Sub(*pair) for pair in pairs]
    return reduce(op.Add, [op.Mul(each, each) for each in differences])


def _lowest(values: Any, k: int) -> Any:
    return op.TopK(values, constant([k]), largest=0)


def _cycled(indices: Any, found: int, count: int) -> Any:
    return indices if found == count else op.Gather(indices, constant(np.arange(count) % found), axis=-1)


def farthest_point_sample(points: Any, count: int, engine: str) -> Any:
    size = points.shape[1]
    found = min(count, size)
    if size > _FEW_POINTS:
        return _cycled(_farthest(*_channels(points, 3), constant(found - 1)), found, count)
    # A point is at -1 from itself, and so is chosen only once.
    rows = op.Sub(_squared_distances(points, points, 3), op.EyeLike(_zeros(size, size)))
    return _cycled(_farthest_in_table(rows, constant(found - 1)), found, count)


def _zeros(*shape: int) -> Any:
    return op.ConstantOfShape(constant(shape))


@script(default_opset=op)
def _farthest_in_table(rows: Floats, steps: Integers) -> Integers:
    nearest = op.Gather(rows, 0, axis=1)
    chosen = op.ArgMin(nearest, axis=1)
    for _ in range(steps):
        latest = op.ArgMax(nearest, axis=1)
        nearest = op.Min(nearest, op.GatherND(rows, latest, batch_dims=1))
        chosen = op.Concat(chosen, latest, axis=1)
    return chosen


@script(default_opset=op)
def _farthest(x: Floats, y: Floats, z: Floats, steps: Integers) -> Integers:
    nearest = op.Expand(op.Constant(value_float=np.inf), op.Shape(x))
    latest = op.ArgMax(nearest, axis=1)
    taken = op.Expand(op.Constant(value_float=-1.0), op.Shape(latest))
    chosen = op.Identity(latest)
    for _ in range(steps):
        dx = x - op.GatherElements(x, latest, axis=1)
        dy = y - op.GatherElements(y, latest, axis=1)
        dz = z - op.GatherElements(z, latest, axis=1)
        nearest = op.ScatterElements(op.Min(nearest, dx * dx + dy * dy + dz * dz), latest, taken, axis=1)
        latest = op.ArgMax(nearest, axis=1)
        chosen = op.Concat(chosen, latest, axis=1)
    return chosen


def knn(points: Any, queries: Any, k: int, engine: str) -> Any:
    _, size, channels = points.shape
    if channels <= NARROW:
        distances = _squared_distances(points, queries, channels)
    else:
        # A product rounds less near the origin. A point goes there, as a rounded mean would break ties.
        origin = op.Gather(points, constant([0]), axis=1)
        points, queries = op.Sub(points, origin), op.Sub(queries, origin)
        columns = op.Transpose(points, perm=[0, 2, 1])
        squares = op.ReduceSumSquare(columns, constant([1]))
        distances = op.Sub(squares, op.MatMul(op.Add(queries, queries), columns))
    if size >= _PRUNED * k:
        distances = _pruned(distances, size, k)
    return _cycled(_lowest(distances, min(k, size))[1], min(k, size), k)


def _pruned(distances: Any, size: int, k: int) -> Any:
    """Level the distances that cannot be among the `k` lowest, so that TopK's heap passes over them."""
    groups = op.Slice(distances, constant([0]), constant([size // k * k]), constant([2]))
    least = op.ReduceMin(op.Reshape(groups, constant([0, 0, size // k, k])), constant([2]), keepdims=0)
    # Each of k groups has a distance up to this one. The level lies above it, so as not to tie with it.
    # Only a positive bound is raised by a factor, and the product's distances can be negative.
    bound = op.Max(op.ReduceMax(least, constant([2])), constant(1e-30, np.float32))
    return op.Min(distances, op.Mul(bound, constant(1.001, np.float32)))


def ball_query(points: Any, centres: Any, radius: float, k: int, engine: str) -> Any:
    size = points.shape[1]
    distances = _squared_distances(points, centres, 3)
    inside = op.Less(distances, constant(radius * radius, np.float32))
    hits, _ = _lowest(
        op.Where(inside, constant(np.arange(size), np.float32), constant(size, np.float32)), min(k, size)
    )
    hits = op.Cast(hits, to=_TYPES.INT64)
    if k > size:
        hits = op.Pad(hits, constant([0, 0, 0, 0, 0, k - size]), constant(size))
    first = op.Gather(hits, constant([0]), axis=2)
    first = op.Where(op.Less(first, constant(size)), first, op.ArgMin(distances, axis=2))
    return op.Where(op.Less(hits, constant(size)), hits, first)


def neighbour_max(values: Any, neighbours: Any, engine: str) -> tuple[Any, Any]:
    grouped = op.GatherND(values, op.Unsqueeze(neighbours, constant([3])), batch_dims=1)
    winners = op.GatherElements(neighbours, op.ArgMax(grouped, axis=2, keepdims=0), axis=2)
    return op.ReduceMax(grouped, constant([2]), keepdims=0), op.Cast(winners, to=_TYPES.INT32)


def distinct_points(points: Any) -> tuple[Any, Any]:
    _, size, count = points.shape
    channels = _channels(points, count)
    order = _lowest(channels[-1], size)[1]
    for channel in reversed(channels[:-1]):
        order = op.GatherElements(order, _lowest(op.GatherElements(channel, order, axis=1), size)[1], axis=1)
    before = op.Gather(order, constant(np.arange(size) - 1), axis=1)
    same = [
        op.Equal(*(op.GatherElements(each, rows, axis=1) for rows in (order, before))) for each in channels
    ]
    differs = op.Cast(op.Not(reduce(op.And, same, constant(np.arange(size) > 0, bool))), to=_TYPES.INT64)
    places = op.CumSum(differs, constant(1))
    # Repeats add 0 to the place of their point.
    zeros = op.Mul(order, constant(0))
    listed = op.ScatterElements(
        zeros, op.Sub(places, constant(1)), op.Mul(order, differs), axis=1, reduction="add"
    )
    return listed, op.Gather(places, constant([-1]), axis=1)


def canonical_order(points: Any) -> Any:
    key = constant(1)
    for channel in _channels(points, points.shape[2]):
        key = op.BitwiseXor(key, _bits(channel))
        for _ in range(2):
            key = op.Mul(key, constant(_MULTIPLIER))
            high = op.BitShift(op.Cast(key, to=_TYPES.UINT64), constant(32, np.uint64), direction="RIGHT")
            key = op.BitwiseXor(key, op.Cast(high, to=_TYPES.INT64))
    return _lowest(key, points.shape[1])[1]


def _bits(values: Any) -> Any:
    """`(B, N)` float32 values, read as int32. This opset has no operator for it."""
    sizes = op.Abs(values)
    reached = op.GreaterOrEqual(
        op.Unsqueeze(sizes, constant([2])), constant(2.0 ** np.arange(-125, 128), np.float32)
    )
    exponents = op.ReduceSum(op.Cast(reached, to=_TYPES.INT64), constant([2]), keepdims=0)
    mantissas = op.Div(sizes, op.Gather(constant(2.0 ** np.arange(-126, 128), np.float32), exponents))
    steps = op.Mul(mantissas, constant(2**23, np.float32))
    bits = op.Add(op.Mul(exponents, constant(2**23)), op.Cast(steps, to=_TYPES.INT64))
    return op.Where(op.Less(values, constant(0, np.float32)), op.Sub(bits, constant(2**31)), bits)


def nearest_point(points: Any, queries: Any) -> Any:
    """`knn` with k = 1 in xyz, for any number of queries, of which it takes a block at a time."""
    return _nearest(*_channels(points, 3, 1), queries)


@script(default_opset=op)
def _nearest(x: Floats, y: Floats, z: Floats, queries: Floats) -> Integers:
    found = op.Cast(op.Slice(op.Gather(queries, 0, axis=2), [0], [0], [1]), to=7)
    blocks = (op.Gather(op.Shape(queries), 1) + 127) / 128
    for number in range(blocks):
        start = op.Unsqueeze(number * 128, [0])
        block = op.Slice(queries, start, start + 128, [1])
        dx = x - op.Gather(block, [0], axis=2)
        dy = y - op.Gather(block, [1], axis=2)
        dz = z - op.Gather(block, [2], axis=2)
        found = op.Concat(found, op.ArgMin(dx * dx + dy * dy + dz * dz, axis=2, keepdims=0), axis=1)
    return found


def translations(*functions: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    """The exporter's table: each of these functions, and of `functions`, stands for the op of its name."""
    kernels: tuple[Callable[..., Any], ...]
    kernels = (farthest_point_sample, knn, ball_query, neighbour_max, distinct_points, canonical_order)
    return {getattr(torch.ops.desenat, each.__name__).default: each for each in (*kernels, *functions)}
