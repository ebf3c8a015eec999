# mypy: allow-untyped-defs
"""The searches in Triton. `ops` states what an engine takes.

Sizes are run-time arguments that are never specialised, so a cloud that shrinks at every step compiles
nothing new. Loops over them are `while` loops, which Triton 3.6's interpreter needs.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.triton_jit import kernel

# Farthest point sampling keeps clouds of up to this many points in registers.
_RESIDENT_POINTS = 8192
_EXACT = {"enable_fp_fusion": False}


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    batch, _, size = planes.shape
    sizes = (size, chosen.shape[1])
    if size <= _RESIDENT_POINTS:
        _sample_resident[(batch,)](planes, chosen, *sizes, **resident_settings(size), **_EXACT)
    else:
        nearest = torch.full_like(planes[:, 0], float("inf"))
        _sample_streamed[(batch,)](planes, chosen, nearest, *sizes, **STREAMED_SETTINGS, **_EXACT)


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    batch, count, k = found.shape
    grid = (batch * triton.cdiv(count, BALL_SETTINGS["ROWS"]),)
    _ball_query[grid](planes, centres, found, planes.shape[2], count, k, limit, **BALL_SETTINGS, **_EXACT)


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    batch, count, k = found.shape
    settings = knn_settings(k)
    grid = (batch * triton.cdiv(count, settings["ROWS"]),)
    _knn[grid](planes, queries, found, *planes.shape[1:], count, k, **settings, **_EXACT)


STREAMED_SETTINGS = {"BLOCK": 4096, "num_warps": 16}
BALL_SETTINGS = {"ROWS": 16, "BLOCK": 32, "num_warps": 1}


def resident_settings(size: int) -> dict[str, int]:
    block = max(1024, triton.next_power_of_2(size))
    return {"BLOCK": block, "num_warps": min(block // 256, 16)}


def knn_settings(k: int) -> dict[str, int]:
    slots = max(32, triton.next_power_of_2(k))
    # With one warp a program, no reduction goes through shared memory.
    return {
        "ROWS": max(1, 128 // slots),
        "BLOCK": 256,
        "SLOTS": slots,
        "num_warps": min(max(1, slots // 256), 16),
    }


@triton.jit
def _squared_length(x, y, z):
    return x * x + y * y + z * z


@triton.jit
def _load_xyz(planes, size, index, mask):
    at = planes + index
    return (
        tl.load(at, mask=mask, other=0.0),
        tl.load(at + size, mask=mask, other=0.0),
        tl.load(at + size + size, mask=mask, other=0.0),
    )


@triton.jit
def _update_nearest(nearest, xs, ys, zs, index, planes, size, latest):
    """Distances to the nearest chosen point once `latest` is chosen. A chosen point holds -1."""
    at = planes + latest
    distance = _squared_length(xs - tl.load(at), ys - tl.load(at + size), zs - tl.load(at + size + size))
    return tl.where(index == latest, -1.0, tl.where(distance < nearest, distance, nearest))


@kernel(do_not_specialize=["size", "count"])
def _sample_resident(planes, chosen, size, count, BLOCK: tl.constexpr):
    cloud = tl.program_id(0).to(tl.int64)
    planes += cloud * 3 * size
    chosen += cloud * count
    index = tl.arange(0, BLOCK)
    xs, ys, zs = _load_xyz(planes, size, index, index < size)
    nearest = tl.where(index < size, float("inf"), -1.0).to(xs.dtype)
    latest = tl.zeros((), tl.int32)
    step = 0
    while step < count:
        tl.store(chosen + step, latest.to(tl.int64))
        nearest = _update_nearest(nearest, xs, ys, zs, index, planes, size, latest)
        latest = tl.argmax(nearest, 0).to(tl.int32)
        step += 1


@kernel(do_not_specialize=["size", "count"])
def _sample_streamed(planes, chosen, scratch, size, count, BLOCK: tl.constexpr):
    cloud = tl.program_id(0).to(tl.int64)
    planes += cloud * 3 * size
    chosen += cloud * count
    scratch += cloud * size
    latest = tl.zeros((), tl.int32)
    step = 0
    while step < count:
        tl.store(chosen + step, latest.to(tl.int64))
        farthest = tl.full((BLOCK,), -1.0, planes.dtype.element_ty)
        winner = tl.zeros((BLOCK,), tl.int32)
        start = 0
        while start < size:
            index = start + tl.arange(0, BLOCK)
            xs, ys, zs = _load_xyz(planes, size, index, index < size)
            nearest = tl.load(scratch + index, mask=index < size, other=-1.0)
            nearest = _update_nearest(nearest, xs, ys, zs, index, planes, size, latest)
            tl.store(scratch + index, nearest, mask=index < size)
            winner = tl.where(nearest > farthest, index, winner)
            farthest = tl.maximum(nearest, farthest)
            start += BLOCK
        latest = tl.min(tl.where(farthest == tl.max(farthest, 0), winner, size), 0)
        # The thread that loads a distance in the next step need not be the one that stored it.
        tl.debug_barrier()
        step += 1


@triton.jit
def _own_rows(count, ROWS: tl.constexpr):
    """This program's cloud and its rows. The grid has one axis, since the others stop at 65,535."""
    programs = tl.cdiv(count, ROWS)
    return (tl.program_id(0) // programs).to(tl.int64), tl.program_id(0) % programs * ROWS + tl.arange(
        0, ROWS
    )


@triton.jit
def _distances_from(x, y, z, planes, size, index):
    """`(ROWS, BLOCK)` squared distances. NaN, and whatever lies past the cloud, is infinitely far."""
    xs, ys, zs = _load_xyz(planes, size, index, index < size)
    distance = _squared_length(xs - x[:, None], ys - y[:, None], zs - z[:, None])
    return tl.where((index < size) & (distance == distance), distance, float("inf"))


@kernel(do_not_specialize=["size", "count", "k"])
def _ball_query(planes, centres, found, size, count, k, limit, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    cloud, row = _own_rows(count, ROWS)
    planes += cloud * 3 * size
    found += (cloud * count + row[:, None]) * k
    x, y, z = _load_xyz(centres + cloud * 3 * count, count, row, row < count)
    column = tl.arange(0, BLOCK)[None, :]

    # Rows past the end start full, so nothing is stored for them.
    hits = tl.where(row < count, 0, k)
    earliest = tl.zeros((ROWS, BLOCK), tl.int32) + size
    start = 0
    while (start < size) & (tl.min(hits, 0) < k):
        inside = _distances_from(x, y, z, planes, size, start + column) < limit
        slot = hits[:, None] + tl.cumsum(inside.to(tl.int32), 1) - 1
        index = tl.broadcast_to(start + column, (ROWS, BLOCK))
        tl.store(found + slot, index.to(tl.int64), mask=inside & (slot < k))
        earliest = tl.where(inside, tl.minimum(earliest, index), earliest)
        hits += tl.sum(inside.to(tl.int32), 1)
        start += BLOCK
    first = tl.min(earliest, 1)

    if tl.min(hits, 0) == 0:
        least = tl.full((ROWS,), float("inf"), x.dtype)
        first = tl.where(hits == 0, 0, first)
        start = 0
        while start < size:
            distance = _distances_from(x, y, z, planes, size, start + column)
            closest, where = tl.min(distance, 1, return_indices=True)
            first = tl.where((hits == 0) & (closest < least), start + where.to(tl.int32), first)
            least = tl.minimum(least, closest)
            start += BLOCK

    padding = tl.broadcast_to(first[:, None], (ROWS, BLOCK)).to(tl.int64)
    start = 0
    while start < k:
        tl.store(
            found + start + column, padding, mask=(start + column >= hits[:, None]) & (start + column < k)
        )
        start += BLOCK


@triton.jit
def _first_by_distance(distance, index, NONE: tl.constexpr):
    """Each row's least distance, and the lowest index that has it."""
    least = tl.min(distance, 1)[:, None]
    return least, tl.min(tl.where(distance == least, index, NONE), 1)[:, None]


@kernel(do_not_specialize=["channels", "size", "count", "k"])
def _knn(
    planes,
    queries,
    found,
    channels,
    size,
    count,
    k,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    SLOTS: tl.constexpr,
):
    NONE: tl.constexpr = 2**31 - 1
    cloud, row = _own_rows(count, ROWS)
    row = row[:, None]
    planes += cloud * channels * size
    queries += cloud * channels * count + tl.minimum(row, count - 1)
    slot = tl.arange(0, SLOTS)[None, :]

    # The best k so far, unsorted. Empty slots rank after every point, each under an index of its own;
    # those beyond k hold -1, and are never the worst.
    kept = tl.broadcast_to(tl.where(slot < k, float("inf"), -1.0), (ROWS, SLOTS)).to(planes.dtype.element_ty)
    kept_index = tl.broadcast_to(NONE - 1 - slot, (ROWS, SLOTS))
    start = 0
    while start < size:
        index = start + tl.arange(0, BLOCK)[None, :]
        distance = tl.zeros((ROWS, BLOCK), planes.dtype.element_ty)
        plane, query = planes, queries
        channel = 0
        while channel < channels:
            difference = tl.load(plane + index, mask=index < size, other=0.0) - tl.load(query)
            distance += difference * difference
            plane += size
            query += count
            channel += 1
        distance = tl.where((index < size) & (distance == distance), distance, float("inf"))
        candidates = tl.broadcast_to(tl.where(index < size, index, NONE), (ROWS, BLOCK))

        # Each round, the block's best point takes the place of the worst one kept.
        swaps = tl.full((), 1, tl.int32)
        while swaps > 0:
            best, best_index = _first_by_distance(distance, candidates, NONE)
            worst = tl.max(kept, 1)[:, None]
            worst_index = tl.max(tl.where(kept == worst, kept_index, -1), 1)[:, None]
            better = (best < worst) | ((best == worst) & (best_index < worst_index))
            replaced = better & (kept_index == worst_index)
            kept = tl.where(replaced, best, kept)
            kept_index = tl.where(replaced, best_index, kept_index)
            distance = tl.where(candidates == best_index, float("inf"), distance)
            candidates = tl.where(candidates == best_index, NONE, candidates)
            swaps = tl.max(tl.max(better.to(tl.int32), 1), 0)
        start += BLOCK

    kept = tl.where(slot < k, kept, float("inf"))
    kept_index = tl.where(slot < k, kept_index, NONE)
    found += (cloud * count + row) * k
    rank = 0
    while rank < k:
        _, next_index = _first_by_distance(kept, kept_index, NONE)
        tl.store(found + rank, next_index.to(tl.int64), mask=row < count)
        kept = tl.where(kept_index == next_index, float("inf"), kept)
        kept_index = tl.where(kept_index == next_index, NONE, kept_index)
        rank += 1
