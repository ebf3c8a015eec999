"""Block sizes and launches of the masking's Triton kernels."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from desenat_kernels.launching import Launch, Launcher, power_of_two
from desenat_kernels.masking import triton_kernels as kernels

# One program a cloud would leave most of a GPU idle on a few clouds larger than this.
MOST_POINTS_A_PROGRAM = 16384
# The most parts of a larger cloud, their scores a block, output numbers a block, and warps.
PARTS, PART_BLOCK, GATHER_BLOCK, PART_WARPS = 64, 2048, 1024, 8

_mask, _count_digits = Launcher(kernels.mask), Launcher(kernels.count_digits)
_compact, _gather = Launcher(kernels.compact), Launcher(kernels.gather)


def blocks(total: int) -> tuple[int, int, int]:
    """For one program a cloud: scores a block, output numbers a block, and warps."""
    block = min(max(power_of_two(total), 256), 4096)
    warps = max(block // 256, 4)
    return block, 256 * warps, warps


@lru_cache(maxsize=256)
def _plan(shape: torch.Size, keep_highest: bool, device: int, *dtypes: Any) -> Launch:
    """What launches `kernels.mask`, or stands for it, on tensors of this shape, device and dtypes."""
    batch, total, channels = shape
    if total <= MOST_POINTS_A_PROGRAM:
        block, copy_block, warps = blocks(total)
        return _mask.bind(batch, warps, (total,), (channels, keep_highest, total <= block, block, copy_block))

    span = PART_BLOCK * -(-total // (PARTS * PART_BLOCK))
    parts, digits = -(-total // span), 8 if dtypes[0] == torch.float64 else 4
    split = batch * parts, PART_WARPS, (total, parts, span), (keep_highest, digits, PARTS, PART_BLOCK)
    count_digits, compact = _count_digits.bind(*split), _compact.bind(*split)
    programs = batch * -(-total * channels // GATHER_BLOCK)
    gather = _gather.bind(programs, 4, (total,), (channels, GATHER_BLOCK))

    def in_parts(pointers: tuple[Any, ...], size: tuple[int]) -> None:
        scores, counts, lengths, indices = pointers[:4]
        counted = scores, counts, lengths, scores.new_empty(batch * digits * parts * 256, dtype=torch.int32)
        for known in range(digits):
            count_digits(counted, (*size, known))
        compact((*counted, indices), size)
        gather((indices, counts, lengths, *pointers[4:]), size)

    return in_parts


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
    shape = points.shape
    run = _plan(
        shape,
        keep_highest,
        points.get_device(),
        scores.dtype,
        points.dtype,
        None if counts is None else counts.dtype,
        None if lengths is None else lengths.dtype,
        None if matrix is None else matrix.dtype,
        None if noise is None else noise.dtype,
    )
    batch, _, channels = shape
    out = points.new_empty(batch, size, channels)
    indices = points.new_empty(batch, size, dtype=torch.int64)
    pointers = (
        scores.contiguous(),
        None if counts is None else counts.contiguous(),
        None if lengths is None else lengths.contiguous(),
        indices,
        points.contiguous(),
        None if matrix is None else matrix.contiguous(),
        None if noise is None else noise.contiguous(),
        out,
    )
    run(pointers, (size,))
    return out, indices
