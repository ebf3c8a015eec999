"""Batched masking in Triton: one program selects, compacts and warps one cloud."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.launching import Launcher, power_of_two


@triton.jit(do_not_specialize=["size"])
def mask(
    points: tl.tensor,
    scores: tl.tensor,
    counts: tl.tensor,
    lengths: tl.tensor,
    matrix: tl.tensor,
    noise: tl.tensor,
    out: tl.tensor,
    indices: tl.tensor,
    total: tl.tensor,
    size: tl.tensor,
    CHANNELS: tl.constexpr,
    KEEP_HIGHEST: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    COPY_BLOCK: tl.constexpr,
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    scores += cloud * total
    indices += cloud * size
    length = tl.cast(total, tl.int32)
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + cloud), 1), total).to(tl.int32)
    count = tl.minimum(size, length)
    if counts is not None:
        count = tl.minimum(tl.maximum(tl.load(counts + cloud), 1), count).to(tl.int32)
    _select(scores, indices, length, count, KEEP_HIGHEST, ONE_BLOCK, BLOCK)
    tl.debug_barrier()  # other threads wrote the indices that this one reads

    # Each thread takes one number of the output, not one point, so that stores are contiguous.
    points += cloud * total * CHANNELS
    out += cloud * size * CHANNELS
    real: tl.constexpr = tl.float64 if points.dtype.element_ty == tl.float64 else tl.float32
    start = 0
    while start < size * CHANNELS:
        entry = start + tl.arange(0, COPY_BLOCK)
        slot, channel = entry // CHANNELS, entry % CHANNELS
        inside = slot < size
        if counts is None and lengths is None:
            source = tl.load(indices + slot, inside, 0).to(tl.int32)
        else:
            source = tl.load(indices + slot % count).to(tl.int32)
            tl.store(indices + slot, source, inside & (slot >= count) & (channel == 0))
        point = points + source * CHANNELS
        if matrix is None:
            tl.store(out + entry, tl.load(point + channel), inside)
        else:
            column = matrix + cloud * 9 + tl.minimum(channel, 2)
            value = tl.load(point).to(real) * tl.load(column).to(real)
            value += tl.load(point + 1).to(real) * tl.load(column + 3).to(real)
            value += tl.load(point + 2).to(real) * tl.load(column + 6).to(real)
            if noise is not None:
                value += tl.load(
                    noise + cloud * size * 3 + (slot * 3 + channel), inside & (channel < 3), 0.0
                ).to(real)
            if CHANNELS > 3:
                value = tl.where(channel < 3, value, tl.load(point + channel).to(real))
            tl.store(out + entry, value, inside)
        start += COPY_BLOCK


@triton.jit
def _select(
    scores: tl.tensor,
    indices: tl.tensor,
    length: tl.tensor,
    count: tl.tensor,
    KEEP_HIGHEST: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the indices of the `count` smallest keys, in order."""
    lane = tl.arange(0, BLOCK)
    first_keys = _keys(scores, lane, length, KEEP_HIGHEST)

    # Bit by bit, find the largest cut with at most `count` keys below it. No sort is needed.
    cut = tl.cast(0, first_keys.dtype)
    WIDTH: tl.constexpr = first_keys.dtype.primitive_bitwidth
    bit = tl.cast(1, first_keys.dtype) << (WIDTH - 1)
    below_cut = 0
    while (bit != 0) & (below_cut < count):
        below = (first_keys < (cut | bit)).to(tl.int32)
        if not ONE_BLOCK:
            start = BLOCK
            while start < length:
                below += (_keys(scores, start + lane, length, KEEP_HIGHEST) < (cut | bit)).to(tl.int32)
                start += BLOCK
        below_trial = tl.sum(below)
        cut = tl.where(below_trial <= count, cut | bit, cut)
        below_cut = tl.where(below_trial <= count, below_trial, below_cut)
        bit = bit >> 1

    # The first keys that equal the cut make up the rest.
    places = count - below_cut
    written = 0
    ties = 0
    start = 0
    while start < length:
        keys = first_keys if ONE_BLOCK else _keys(scores, start + lane, length, KEEP_HIGHEST)
        # One scan counts both kinds: a block has fewer than 2¹⁵ keys.
        kinds = (keys < cut).to(tl.int32) + ((keys == cut).to(tl.int32) << 16)
        seen = tl.cumsum(kinds)
        tie_rank = ties + (seen >> 16)
        slot = written + (seen & 0xFFFF) + tl.minimum(tie_rank, places) - 1
        tl.store(indices + slot, start + lane, (keys < cut) | ((keys == cut) & (tie_rank <= places)))
        if not ONE_BLOCK:
            both = tl.sum(kinds)
            written += both & 0xFFFF
            ties += both >> 16
        start += BLOCK


@triton.jit
def _keys(scores: tl.tensor, index: tl.tensor, length: tl.tensor, KEEP_HIGHEST: tl.constexpr) -> tl.tensor:
    """Unsigned integers that order the scores as they are to be kept. Padding comes after every score."""
    values = tl.load(scores + index, index < length, 0.0)
    if values.dtype == tl.float64:
        bits = values.to(tl.int64, bitcast=True)
        unsigned: tl.constexpr = tl.uint64
        INFINITY: tl.constexpr = 0x7FF0000000000000
        LARGEST: tl.constexpr = 0x7FFFFFFFFFFFFFFF
    else:
        bits = values.to(tl.float32).to(tl.int32, bitcast=True)
        unsigned: tl.constexpr = tl.uint32  # type: ignore[no-redef]
        INFINITY: tl.constexpr = 0x7F800000  # type: ignore[no-redef]
        LARGEST: tl.constexpr = 0x7FFFFFFF  # type: ignore[no-redef]
    magnitude = bits & LARGEST
    # Negating the magnitude makes −0 equal to 0. NaN, of either sign, comes just after infinity.
    keys = tl.where(magnitude > INFINITY, INFINITY + 1, tl.where(bits < 0, -magnitude, magnitude))
    if KEEP_HIGHEST:
        keys = -keys
    keys = tl.where(index < length, keys, LARGEST)
    return (keys ^ (-LARGEST - 1)).to(unsigned, bitcast=True)


_mask = Launcher(mask)


@lru_cache(maxsize=256)
def blocks(batch: int, total: int) -> tuple[int, int, int]:
    """Scores a block, output numbers a block, and warps."""
    block = min(max(power_of_two(total), 256), 4096)
    warps = max(block // 256, 4)
    return block, 256 * warps, warps


def launch(
    points: Tensor,
    scores: Tensor,
    size: int,
    counts: Tensor | None,
    lengths: Tensor | None,
    keep_highest: bool,
    matrix: Tensor | None,
    noise: Tensor | None,
) -> tuple[Tensor, Tensor]:
    batch, total, channels = points.shape
    if total * channels > 2**30:
        raise ValueError(
            f"Triton takes clouds of up to 2³⁰ numbers, got {total} points of {channels} channels"
        )
    out = points.new_empty((batch, size, channels))
    indices = points.new_empty((batch, size), dtype=torch.int64)
    block, copy_block, warps = blocks(batch, total)
    inputs = [x if x is None else x.contiguous() for x in (points, scores, counts, lengths, matrix, noise)]
    constants = (channels, keep_highest, total <= block, block, copy_block)
    _mask(batch, warps, (*inputs, out, indices), (total, size), constants)
    return out, indices
