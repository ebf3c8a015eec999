# mypy: allow-untyped-defs
"""The maximum over neighbours in Triton: a program takes a tile of centres and channels.

`op` states what an engine takes.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.clouds import exact_dtype
from desenat_kernels.pooling import reference
from desenat_kernels.triton_jit import kernel

WARPS = 4


def tile(channels: int) -> tuple[int, int]:
    """Centres and channels of one program."""
    width = min(triton.next_power_of_2(channels), 128)
    return min(1024 // width, 128), width


def forward(values: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    _, size, channels = values.shape
    batch, count, k = neighbours.shape
    maxima = values.new_empty((batch, count, channels))
    winners = torch.empty_like(maxima, dtype=torch.int32)
    arguments = values, neighbours, maxima, winners, size, count, channels, k, *tile(channels)
    # `debug` keeps the kernel's assertion.
    _forward[_grid(maxima)](*arguments, num_warps=WARPS, debug=True, sanitize_overflow=False)
    return maxima, winners


def backward(upstream: Tensor, winners: Tensor, size: int) -> Tensor:
    if upstream.is_cuda and torch.are_deterministic_algorithms_enabled():
        return reference.backward(upstream, winners, size)
    batch, count, channels = upstream.shape
    gradient = upstream.new_zeros((batch, size, channels), dtype=exact_dtype(upstream))
    arguments = upstream, winners, gradient, size, count, channels, *tile(channels)
    _backward[_grid(upstream)](*arguments, num_warps=WARPS)
    return gradient.to(upstream.dtype)


def _grid(pooled: Tensor) -> tuple[int]:
    batch, count, channels = pooled.shape
    rows, width = tile(channels)
    return (batch * triton.cdiv(count, rows) * triton.cdiv(channels, width),)


@triton.jit
def _own_tile(count, channels, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """This program's cloud, centres and channels. The grid has one axis, since the others stop at 65,535."""
    across, down = tl.cdiv(channels, WIDTH), tl.cdiv(count, ROWS)
    program = tl.program_id(0)
    centre = program // across % down * ROWS + tl.arange(0, ROWS)[:, None]
    channel = program % across * WIDTH + tl.arange(0, WIDTH)[None, :]
    return (program // across // down).to(tl.int64), centre, channel


@kernel
def _forward(
    values, neighbours, maxima, winners, size, count, channels, k, ROWS: tl.constexpr, WIDTH: tl.constexpr
):
    cloud, centre, channel = _own_tile(count, channels, ROWS, WIDTH)
    inside = (centre < count) & (channel < channels)
    real: tl.constexpr = tl.float64 if values.dtype.element_ty == tl.float64 else tl.float32
    best = tl.zeros((ROWS, WIDTH), real)
    winner = tl.zeros((ROWS, WIDTH), tl.int32)
    slot = 0
    while slot < k:
        row = tl.load(neighbours + (cloud * count + centre) * k + slot, centre < count, 0)
        valid = (row >= 0) & (row < size)
        tl.device_assert(valid, "neighbours must be from 0 to N - 1")
        row = tl.where(valid, row, 0)
        value = tl.load(values + (cloud * size + row) * channels + channel, inside, 0.0).to(real)
        wins = (slot == 0) | (((value > best) | (value != value)) & (best == best))
        best = tl.where(wins, value, best)
        winner = tl.where(wins, row.to(tl.int32), winner)
        slot += 1
    at = (cloud * count + centre) * channels + channel
    tl.store(maxima + at, best, inside)
    tl.store(winners + at, winner, inside)


@kernel
def _backward(upstream, winners, gradient, size, count, channels, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    cloud, centre, channel = _own_tile(count, channels, ROWS, WIDTH)
    inside = (centre < count) & (channel < channels)
    at = (cloud * count + centre) * channels + channel
    row = tl.load(winners + at, inside, 0)
    value = tl.load(upstream + at, inside, 0.0).to(gradient.dtype.element_ty)
    tl.atomic_add(gradient + (cloud * size + row) * channels + channel, value, inside, sem="relaxed")
