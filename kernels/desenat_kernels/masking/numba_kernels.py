"""Selecting, gathering and warping points in numba, with no sort and one pass over the points; and noise."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.clouds import exact_dtype
from desenat_kernels.damage.spec import MIX_FIRST, MIX_SECOND, STEP
from desenat_kernels.simd import full, helper, kernel, load, total, where

_LANES = 32
# Taylor's series in x², from the last term: of sin(x) / x, of cos(x), and of ln((1 + x) / (1 - x)) / x.
_SINE = tuple(np.float32((-1) ** n / math.factorial(2 * n + 1)) for n in range(6, -1, -1))
_COSINE = tuple(np.float32((-1) ** n / math.factorial(2 * n)) for n in range(6, -1, -1))
_LOGARITHM = tuple(np.float32(2 / (2 * n + 1)) for n in range(4, -1, -1))
_EVERY_POINT = np.empty((0, 0), np.int64)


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
    batch, length = scores.shape
    values = _array(scores, exact_dtype(scores), batch, length)
    bits = values.view(f"i{values.itemsize}")
    limits = (
        np.full(batch, most) if given is None else _array(given, torch.int64, batch)
        for given, most in ((counts, size), (lengths, length))
    )
    indices, keys = np.empty((batch, size), np.int64), np.empty(length + _LANES, bits.dtype)
    _choose(values, bits, *limits, bool(keep_highest), keys, indices)
    return _take(points, indices, size, matrix, noise), torch.from_numpy(indices)


def warp(points: Tensor, matrix: Tensor, noise: Tensor | None) -> Tensor:
    return _take(points, _EVERY_POINT, points.shape[1], matrix, noise)


def draw_noise(seeds: Tensor, levels: Tensor, pairs: int) -> Tensor:
    batch = len(seeds)
    noise = levels.new_empty((batch, 2, pairs))
    _draw(_array(seeds, torch.int64, batch), _array(levels, torch.float32, batch), noise.numpy())
    return noise


def _take(points: Tensor, indices: NDArray, size: int, matrix: Tensor | None, noise: Tensor | None) -> Tensor:
    (batch, _, channels), dtype = points.shape, exact_dtype(points)
    out = points.new_empty((batch, size, channels), dtype=dtype)
    rows = out.numpy()
    if matrix is not None and channels < 3:
        raise ValueError(f"a matrix needs points with xyz, got {channels} channels")
    matrices = rows[:0] if matrix is None else _array(matrix, dtype, batch, 3, 3)
    offsets = rows[:0] if noise is None else _array(noise, dtype, batch, size, 3)
    _move(_array(points, dtype, *points.shape), indices, matrices, offsets, rows)
    return out.to(points.dtype)


def _array(tensor: Tensor, dtype: torch.dtype, *shape: int) -> NDArray:
    """Of this shape for certain, since the kernels check no index."""
    if tensor.shape != shape or tensor.dtype != dtype:
        tensor = tensor.to(dtype).expand(shape)
    return tensor.contiguous().numpy(force=True)


@kernel
def _choose(
    scores: NDArray,
    bits: NDArray,
    counts: NDArray,
    lengths: NDArray,
    keep_highest: bool,
    keys: NDArray,
    indices: NDArray,
) -> None:
    """`bits` is the integer view of `scores`, and `keys` has room for a cloud's and a vector more."""
    size, most = indices.shape[1], np.iinfo(keys.dtype).max
    for cloud in range(len(scores)):
        length = min(max(lengths[cloud], 1), scores.shape[1])
        count, row = min(max(counts[cloud], 1), length, size), indices[cloud]
        for i in range(np.uint64(length)):
            # Integers in the scores' order, with one zero, and NaN above infinity.
            magnitude = bits[cloud, i] & most
            key = most if np.isnan(scores[cloud, i]) else -magnitude if bits[cloud, i] < 0 else magnitude
            keys[i] = -key if keep_highest else key
        for i in range(length, length + _LANES):
            keys[i] = most
        cut, below = _kth_least(keys, length, count)
        ties, found, i = count - below, 0, 0
        while found < count:
            key = keys[np.uint64(i)]
            row[np.uint64(found)] = i
            found += (key < cut) | ((key == cut) & (ties > 0))
            ties, i = ties - (key == cut), i + 1
        for slot in range(count, size):
            row[slot] = row[slot - count]


@helper
def _kth_least(keys: NDArray, length: int, k: int) -> tuple[int, int]:
    """That key, and how many are less. It is settled a bit at a time, with no branch to guess wrongly."""
    integer = keys.dtype.type
    cut, below = integer(np.iinfo(keys.dtype).min), 0
    for bit in range(np.iinfo(keys.dtype).bits - 1, -1, -1):
        trial, counted = integer(cut ^ (1 << bit)), full(integer(0), _LANES)
        for start in range(np.uint64(0), np.uint64(length), np.uint64(_LANES)):
            counted = where(load(keys, (start,), _LANES) < trial, counted + 1, counted)
        less = total(counted)
        cut, below = trial if less < k else cut, less if less < k else below
    return cut, below


@kernel
def _move(points: NDArray, indices: NDArray, matrices: NDArray, noise: NDArray, out: NDArray) -> None:
    """Each of `indices`, `matrices` and `noise` may be empty, to go without it."""
    batch, size, channels = out.shape
    for cloud in range(batch):
        for slot in range(np.uint64(size)):
            i = np.uint64(indices[cloud, slot]) if len(indices) else slot
            if len(matrices):
                x, y, z, m = points[cloud, i, 0], points[cloud, i, 1], points[cloud, i, 2], matrices[cloud]
                for axis in range(3):
                    moved = x * m[0, axis] + y * m[1, axis] + z * m[2, axis]
                    out[cloud, slot, axis] = moved + noise[cloud, slot, axis] if len(noise) else moved
            for channel in range(np.uint64(3 if len(matrices) else 0), np.uint64(channels)):
                out[cloud, slot, channel] = points[cloud, i, channel]


@kernel
def _draw(seeds: NDArray, levels: NDArray, noise: NDArray) -> None:
    """Only arithmetic in 32 bits, and no call to a library, so that the compiler vectorises the loop."""
    real = np.float32
    for cloud in range(len(seeds)):
        first, second, level = _mix(seeds[cloud]), _mix(seeds[cloud] + STEP), levels[cloud]
        for i in range(noise.shape[2]):
            uniform = real(np.int32((_mix(first + i * STEP) >> 8) + 1)) * real(2.0**-24)
            radius = level * np.sqrt(real(-2) * _log(uniform))
            half_angle = real(np.int32(_mix(second + i * STEP))) * real(math.pi * 2.0**-32)
            sin, cos = half_angle * _series(_SINE, half_angle), _series(_COSINE, half_angle)
            noise[cloud, 0, i] = radius * (cos * cos - sin * sin)
            noise[cloud, 1, i] = radius * (real(2) * sin * cos)


@helper
def _mix(value: int) -> np.uint32:
    word = np.uint32(value)
    word = np.uint32(np.uint32(word ^ (word >> 16)) * np.uint32(MIX_FIRST))
    word = np.uint32(np.uint32(word ^ (word >> 15)) * np.uint32(MIX_SECOND))
    return np.uint32(word ^ (word >> 15))


@helper
def _log(x: float) -> float:
    """Of a positive float32, as 2ⁿ·m with m between √½ and √2."""
    bits = np.float32(x).view(np.int32)
    n = np.int32(np.int32(bits - np.float32(0.5**0.5).view(np.int32)) >> 23)
    m = np.int32(bits - (n << 23)).view(np.float32)
    ratio = (m - np.float32(1)) / (m + np.float32(1))
    return np.float32(n) * np.float32(math.log(2)) + ratio * _series(_LOGARITHM, ratio)


@helper
def _series(terms: tuple[float, ...], x: float) -> float:
    value = terms[0]
    for term in terms[1:]:
        value = value * (x * x) + term
    return value
