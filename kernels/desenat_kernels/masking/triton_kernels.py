"""Batched masking in Triton.

In `mask`, one program selects, compacts and warps one cloud. A large cloud is split into parts, with a
program each: `count_digits` runs once for each byte of the scores, then `compact`, then `gather`. No launch
reads what another of its programs writes, so nothing needs atomics or zeroed memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.triton_jit import kernel

# One program a cloud would leave most of a GPU idle on a few clouds larger than this.
MOST_POINTS_A_PROGRAM = 16384
# The most parts of a larger cloud, their scores a block, output numbers a block, and warps.
PARTS, PART_BLOCK, GATHER_BLOCK, PART_WARPS = 64, 2048, 1024, 8


def blocks(total: int) -> tuple[int, int, int]:
    """For one program a cloud: scores a block, output numbers a block, and warps."""
    block = min(max(triton.next_power_of_2(total), 256), 4096)
    warps = max(block // 256, 4)
    return block, 256 * warps, warps


def select(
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
    out = points.new_empty(batch, size, channels)
    indices = points.new_empty(batch, size, dtype=torch.int64)
    ranked = [None if x is None else x.contiguous() for x in (scores, counts, lengths)]
    copied = [None if x is None else x.contiguous() for x in (points, matrix, noise)]
    if total <= MOST_POINTS_A_PROGRAM:
        block, copy_block, warps = blocks(total)
        constants = channels, keep_highest, total <= block, block, copy_block
        mask[(batch,)](*ranked, indices, *copied, out, size, total, *constants, num_warps=warps)
        return out, indices

    span = PART_BLOCK * triton.cdiv(total, PARTS * PART_BLOCK)
    parts, digits = triton.cdiv(total, span), 8 if scores.dtype == torch.float64 else 4
    histograms = scores.new_empty(batch * digits * parts * 256, dtype=torch.int32)
    split = total, parts, span, keep_highest, digits, PARTS, PART_BLOCK
    for known in range(digits):
        count_digits[(batch * parts,)](*ranked, histograms, size, known, *split, num_warps=PART_WARPS)
    compact[(batch * parts,)](*ranked, histograms, indices, size, *split, num_warps=PART_WARPS)
    grid = (batch * triton.cdiv(total * channels, GATHER_BLOCK),)
    gather[grid](indices, *ranked[1:], *copied, out, size, total, channels, GATHER_BLOCK, num_warps=4)
    return out, indices


@kernel(do_not_specialize=["size"])
def mask(
    scores: tl.tensor,
    counts: tl.tensor,
    lengths: tl.tensor,
    indices: tl.tensor,
    points: tl.tensor,
    matrix: tl.tensor,
    noise: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    total: tl.tensor,
    CHANNELS: tl.constexpr,
    KEEP_HIGHEST: tl.constexpr,
    ONE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
    COPY_BLOCK: tl.constexpr,
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    length, count = _sizes(counts, lengths, cloud, size, total)
    _select(scores + cloud * total, indices + cloud * size, length, count, KEEP_HIGHEST, ONE_BLOCK, BLOCK)
    tl.debug_barrier()  # other threads wrote the indices that this one reads
    REPEATS: tl.constexpr = counts is not None or lengths is not None
    start = 0
    while start < size * CHANNELS:
        entry = start + tl.arange(0, COPY_BLOCK)
        _copy(indices, points, matrix, noise, out, cloud, entry, count, size, total, CHANNELS, REPEATS)
        start += COPY_BLOCK


@kernel(do_not_specialize=["size", "known"])
def count_digits(
    scores: tl.tensor,
    counts: tl.tensor,
    lengths: tl.tensor,
    histograms: tl.tensor,
    size: tl.tensor,
    known: tl.tensor,
    total: tl.tensor,
    parts: tl.tensor,
    span: tl.tensor,
    KEEP_HIGHEST: tl.constexpr,
    DIGITS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Among a part's keys that share the cut's `known` bytes, count each value of the next byte.

    `histograms` is `(B, DIGITS, parts, 256)`.
    """
    cloud, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    length, count = _sizes(counts, lengths, cloud, size, total)
    histograms += cloud * parts * (DIGITS * 256)
    cut, _, _, _ = _narrow(histograms, count, known, part, parts, DIGITS, PARTS)
    shift = tl.cast(8 * (DIGITS - 1 - known), cut.dtype)
    value = tl.arange(0, 256)
    found = tl.zeros((256,), tl.int32)
    start = part * span
    while start < tl.minimum((part + 1) * span, length):
        keys = _keys(scores + cloud * total, start + tl.arange(0, BLOCK), length, KEEP_HIGHEST)
        digits = (keys ^ cut) >> shift
        # Triton 3.3 has no mask for a histogram: the other keys go in bin 0, and are taken out again.
        found += tl.histogram(tl.where(digits < 256, digits, 0).to(tl.int32), 256)
        found -= tl.where(value == 0, tl.sum((digits >= 256).to(tl.int32)), 0)
        start += BLOCK
    # Without a cast, Triton 3.3's interpreter would store a histogram as 64-bit numbers.
    tl.store(histograms + (known * parts + part) * 256 + value, found.to(tl.uint32))


@kernel(do_not_specialize=["size"])
def compact(
    scores: tl.tensor,
    counts: tl.tensor,
    lengths: tl.tensor,
    histograms: tl.tensor,
    indices: tl.tensor,
    size: tl.tensor,
    total: tl.tensor,
    parts: tl.tensor,
    span: tl.tensor,
    KEEP_HIGHEST: tl.constexpr,
    DIGITS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the indices of a part's survivors after those of the parts before it."""
    cloud, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    length, count = _sizes(counts, lengths, cloud, size, total)
    histograms += cloud * parts * (DIGITS * 256)
    cut, places, written, ties = _narrow(histograms, count, DIGITS, part, parts, DIGITS, PARTS)
    start = part * span
    while start < tl.minimum((part + 1) * span, length):
        index = start + tl.arange(0, BLOCK)
        keys = _keys(scores + cloud * total, index, length, KEEP_HIGHEST)
        written, ties = _write(indices + cloud * size, index, keys, cut, places, written, ties)
        start += BLOCK


@kernel(do_not_specialize=["size"])
def gather(
    indices: tl.tensor,
    counts: tl.tensor,
    lengths: tl.tensor,
    points: tl.tensor,
    matrix: tl.tensor,
    noise: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    total: tl.tensor,
    CHANNELS: tl.constexpr,
    COPY_BLOCK: tl.constexpr,
) -> None:
    """There are programs for all of a cloud, so that their number does not depend on `size`."""
    blocks = (total * CHANNELS + COPY_BLOCK - 1) // COPY_BLOCK
    cloud, start = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * COPY_BLOCK
    REPEATS: tl.constexpr = counts is not None or lengths is not None
    if start < size * CHANNELS:
        _, count = _sizes(counts, lengths, cloud, size, total)
        entry = start + tl.arange(0, COPY_BLOCK)
        _copy(indices, points, matrix, noise, out, cloud, entry, count, size, total, CHANNELS, REPEATS)


@triton.jit
def _sizes(
    counts: tl.tensor, lengths: tl.tensor, cloud: tl.tensor, size: tl.tensor, total: tl.tensor
) -> tl.tensor:
    """A cloud's real points, and how many of them stay."""
    length = tl.cast(total, tl.int32)
    if lengths is not None:
        length = tl.minimum(tl.maximum(tl.load(lengths + cloud), 1), total).to(tl.int32)
    count = tl.minimum(size, length)
    if counts is not None:
        count = tl.minimum(tl.maximum(tl.load(counts + cloud), 1), count).to(tl.int32)
    return length, count


@triton.jit
def _narrow(
    histograms: tl.tensor,
    count: tl.tensor,
    known: tl.tensor,
    part: tl.tensor,
    parts: tl.tensor,
    DIGITS: tl.constexpr,
    PARTS: tl.constexpr,
) -> tl.tensor:
    """The first `known` bytes of the cut, which is the `count`-th smallest key.

    Also how many keys with those bytes stay, and how many in earlier parts have lower bytes, and equal ones.
    """
    cut = tl.cast(0, tl.uint64 if DIGITS == 8 else tl.uint32)
    other, value = tl.arange(0, PARTS)[:, None], tl.arange(0, 256)
    below = 0
    ties = 0
    digit = 0
    while digit < known:
        found = tl.load(histograms + (digit * parts + other) * 256 + value[None, :], other < parts, 0)
        everywhere, earlier = tl.sum(found, 0), tl.sum(tl.where(other < part, found, 0), 0)
        chosen = tl.sum((tl.cumsum(everywhere) < count).to(tl.int32))
        count -= tl.sum(tl.where(value < chosen, everywhere, 0))
        below += tl.sum(tl.where(value < chosen, earlier, 0))
        ties = tl.sum(tl.where(value == chosen, earlier, 0))
        cut |= chosen.to(cut.dtype) << tl.cast(8 * (DIGITS - 1 - digit), cut.dtype)
        digit += 1
    return cut, count, below, ties


@triton.jit
def _copy(
    indices: tl.tensor,
    points: tl.tensor,
    matrix: tl.tensor,
    noise: tl.tensor,
    out: tl.tensor,
    cloud: tl.tensor,
    entry: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    total: tl.tensor,
    CHANNELS: tl.constexpr,
    REPEATS: tl.constexpr,
) -> None:
    """Each thread takes one number of the output, not one point, so that stores are contiguous."""
    indices += cloud * size
    out += cloud * size * CHANNELS
    real: tl.constexpr = tl.float64 if points.dtype.element_ty == tl.float64 else tl.float32
    slot, channel = entry // CHANNELS, entry % CHANNELS
    inside = slot < size
    if REPEATS:
        source = tl.load(indices + slot % count).to(tl.int32)
        tl.store(indices + slot, source, inside & (slot >= count) & (channel == 0))
    else:
        source = tl.load(indices + slot, inside, 0).to(tl.int32)
    point = points + cloud * total * CHANNELS + source * CHANNELS
    if matrix is None:
        tl.store(out + entry, tl.load(point + channel), inside)
    else:
        column = matrix + cloud * 9 + tl.minimum(channel, 2)
        value = tl.load(point).to(real) * tl.load(column).to(real)
        value += tl.load(point + 1).to(real) * tl.load(column + 3).to(real)
        value += tl.load(point + 2).to(real) * tl.load(column + 6).to(real)
        if noise is not None:
            offset = noise + cloud * size * 3 + (slot * 3 + channel)
            value += tl.load(offset, inside & (channel < 3), 0.0).to(real)
        if CHANNELS > 3:
            value = tl.where(channel < 3, value, tl.load(point + channel).to(real))
        tl.store(out + entry, value, inside)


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

    written = 0
    ties = 0
    start = 0
    while start < length:
        keys = first_keys if ONE_BLOCK else _keys(scores, start + lane, length, KEEP_HIGHEST)
        next_written, next_ties = _write(indices, start + lane, keys, cut, count - below_cut, written, ties)
        if not ONE_BLOCK:
            written, ties = next_written, next_ties
        start += BLOCK


@triton.jit
def _write(
    indices: tl.tensor,
    index: tl.tensor,
    keys: tl.tensor,
    cut: tl.tensor,
    places: tl.tensor,
    written: tl.tensor,
    ties: tl.tensor,
) -> tl.tensor:
    """Keep the keys below the cut, and the first `places` that equal it. Return both tallies, carried on."""
    # One scan counts both kinds: a block has fewer than 2¹⁵ keys.
    kinds = (keys < cut).to(tl.int32) + ((keys == cut).to(tl.int32) << 16)
    seen = tl.cumsum(kinds)
    tie_rank = ties + (seen >> 16)
    slot = written + (seen & 0xFFFF) + tl.minimum(tie_rank, places) - 1
    tl.store(indices + slot, index, (keys < cut) | ((keys == cut) & (tie_rank <= places)))
    both = tl.sum(kinds)
    return written + (both & 0xFFFF), ties + (both >> 16)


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
