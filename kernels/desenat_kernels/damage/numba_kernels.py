"""The damage in numba. `spec` states what an engine does.

A cloud pays only for the kinds that it gets. The kernel is serial: numba's parallel layers break forked
DataLoader workers.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.damage import spec
from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.simd import cached_jit, helper

_WORD, _LOW_BITS = 2**32 - 1, 2**31 - 1
_WARPS = np.array([spec.STRETCH, spec.YAW, spec.ROTATE, spec.SHEAR])

Vector = tuple[float, float, float]


def damage(points: Tensor, seeds: Tensor, options: DamageOptions) -> tuple[Tensor, ...]:
    side = spec.depth_buffer_side(points.shape[1])
    return tuple(map(torch.from_numpy, _damage(points.numpy(), seeds.numpy(), _with_arrays(options), side)))


def _with_arrays(options: DamageOptions) -> DamageOptions:
    return DamageOptions(np.array(options.chances), np.array(options.strengths), *options[2:])


@cached_jit
def _damage(points: NDArray, seeds: NDArray, options: DamageOptions, side: int) -> tuple[NDArray, NDArray]:
    (batch, total, channels), chances = points.shape, options.chances
    moved, damaged, sources = points.copy(), np.empty_like(points), np.empty((batch, total), np.int64)
    frames = np.zeros((batch, 5))  # as `_measure` writes them
    # NaN marks a kind that spares the cloud, and fails every comparison.
    drawn = np.empty((batch, len(chances)))
    for cloud in range(batch):
        seed, frame = seeds[cloud], frames[cloud]
        for kind in range(len(chances)):
            applies = _uniform(seed, spec.APPLIED, kind) < chances[kind]
            drawn[cloud, kind] = options.strengths[kind] if applies else np.nan
        frame[3] = 1
        if not options.normalized:
            _measure(moved[cloud], np.ones(total, np.bool_), frame)
        _warp(moved[cloud], seed, drawn[cloud], frame, options)
        _jitter(moved[cloud], seed, _level(seed, drawn[cloud], spec.JITTER))

    for cloud in range(batch):
        seed, own = seeds[cloud], moved[cloud]
        keys = _order_keys(own, seed, drawn[cloud, spec.SWEEP], frames[cloud])
        _drop_cells(own, seed, _level(seed, drawn[cloud], spec.HOLES), keys)
        _drop_hidden(own, seed, drawn[cloud, spec.ONE_SIDED], side, keys)
        thinning, survivors = _level(seed, drawn[cloud], spec.THIN), 0
        for i in range(total):
            if thinning > 0:
                keys[i] |= np.int64(_uniform(seed, spec.POINT_DROPPED, i) < thinning) << 31
            survivors += 1 - (keys[i] >> 31)
        survivors = max(survivors, total // spec.MAX_THINNING, 1)
        order, rank = _argsort(keys), 0
        for slot in range(total):
            sources[cloud, slot] = source = order[rank]
            for channel in range(channels):
                damaged[cloud, slot, channel] = own[source, channel]
            rank = rank + 1 if rank + 1 < survivors else 0
        added = _add_clutter(damaged[cloud], moved, cloud, seed, drawn[cloud], frames, options.normals)
        sources[cloud, max(total - added, 0) :] = -1
    return damaged, sources


@cached_jit
def _mix(word: int) -> int:
    word &= _WORD
    word = (word ^ word >> 16) * spec.MIX_FIRST & _WORD
    word = (word ^ word >> 15) * spec.MIX_SECOND & _WORD
    return word ^ word >> 15


@cached_jit
def _bits(seed: int, stream: int, counter: int) -> int:
    return _mix(_mix(seed + stream * spec.STEP) + counter * spec.STEP)


@cached_jit
def _uniform(seed: int, stream: int, counter: int) -> float:
    return (_bits(seed, stream, counter) >> 8) / 2**24


@cached_jit
def _signed(seed: int, stream: int, counter: int) -> float:
    return 2 * _uniform(seed, stream, counter) - 1


@cached_jit
def _signed_vector(seed: int, stream: int, limit: float, first: int = 0) -> Vector:
    x, y, z = _signed(seed, stream, first), _signed(seed, stream, first + 1), _signed(seed, stream, first + 2)
    return limit * x, limit * y, limit * z


@cached_jit
def _integer(seed: int, stream: int, counter: int, limit: int) -> int:
    return _bits(seed, stream, counter) * limit >> 32


@cached_jit
def _strength(drawn: NDArray, kind: int) -> float:
    return drawn[kind] if drawn[kind] > 0 else 0.0


@cached_jit
def _level(seed: int, drawn: NDArray, kind: int) -> float:
    return _strength(drawn, kind) * _uniform(seed, kind, 0)


@helper
def _put(rows: NDArray, i: int, vector: Vector, start: int = 0) -> None:
    rows[i, start], rows[i, start + 1], rows[i, start + 2] = vector


@helper
def _offset(cloud: NDArray, i: int, origin: Vector | NDArray) -> Vector:
    return cloud[i, 0] - origin[0], cloud[i, 1] - origin[1], cloud[i, 2] - origin[2]


@helper
def _measure(cloud: NDArray, counted: NDArray, frame: NDArray, factors: Vector = (1.0, 1.0, 1.0)) -> None:
    """Write the mean of the counted points, the radius with each axis times its factor, and their number."""
    x = y = z = count = 0.0
    for i in range(len(cloud)):
        weight = np.float64(counted[i])
        x, y, z = x + weight * cloud[i, 0], y + weight * cloud[i, 1], z + weight * cloud[i, 2]
        count += weight
    mean, squared = (x / count, y / count, z / count), 1e-12
    for i in range(len(cloud)):
        x, y, z = _offset(cloud, i, mean)
        squared = max(squared, (x * factors[0]) ** 2 + (y * factors[1]) ** 2 + (z * factors[2]) ** 2)
    frame[0], frame[1], frame[2], frame[3], frame[4] = (*mean, math.sqrt(squared), count)


@cached_jit
def _rotate_about(matrix: NDArray, axis: int, angle: float) -> None:
    cos, sin, first, second = math.cos(angle), math.sin(angle), (axis + 1) % 3, (axis + 2) % 3
    for row in range(3):
        u, v = matrix[row, first], matrix[row, second]
        matrix[row, first], matrix[row, second] = u * cos + v * sin, v * cos - u * sin


@cached_jit
def _times(x: float, y: float, z: float, matrix: NDArray) -> Vector:
    return (
        x * matrix[0, 0] + y * matrix[1, 0] + z * matrix[2, 0],
        x * matrix[0, 1] + y * matrix[1, 1] + z * matrix[2, 1],
        x * matrix[0, 2] + y * matrix[1, 2] + z * matrix[2, 2],
    )


@cached_jit
def _warp(cloud: NDArray, seed: int, drawn: NDArray, frame: NDArray, options: DamageOptions) -> None:
    if np.isnan(drawn[_WARPS]).all():
        return
    matrix, origin, fit = np.eye(3), frame.copy(), 1.0
    if drawn[spec.STRETCH] >= 0:
        for axis in range(3):
            matrix[axis, axis] = drawn[spec.STRETCH] ** _signed(seed, spec.STRETCH, axis)
        _measure(cloud, np.ones(len(cloud), np.bool_), origin, (matrix[0, 0], matrix[1, 1], matrix[2, 2]))
        fit = frame[3] / origin[3]
    _rotate_about(matrix, options.up, _strength(drawn, spec.YAW) * spec.DEGREE * _signed(seed, spec.YAW, 0))
    for axis in range(3):
        angle = _strength(drawn, spec.ROTATE) * spec.DEGREE * _signed(seed, spec.ROTATE, axis)
        _rotate_about(matrix, axis, angle)
    shear = _strength(drawn, spec.SHEAR)
    (b, d, e), f = _signed_vector(seed, spec.SHEAR, shear), shear * _signed(seed, spec.SHEAR, 3)
    for row in range(3):
        x, y, z = matrix[row, 0], matrix[row, 1], matrix[row, 2]
        matrix[row, 0], matrix[row, 1], matrix[row, 2] = x + f * z, y + e * z, b * x + d * y + z
    for i in range(len(cloud)):
        x, y, z = _offset(cloud, i, origin)
        x, y, z = _times(x * fit, y * fit, z * fit, matrix)
        cloud[i, 0], cloud[i, 1], cloud[i, 2] = x + frame[0], y + frame[1], z + frame[2]
    if options.normals:
        _turn_normals(cloud, options.normals, matrix)


@cached_jit
def _turn_normals(cloud: NDArray, start: int, matrix: NDArray) -> None:
    # The cofactors are the inverse transpose times the determinant, which is positive.
    cofactors = np.empty((3, 3))
    for row in range(3):
        (a, b, c), (d, e, f) = matrix[row - 2], matrix[row - 1]
        _put(cofactors, row, (b * f - c * e, c * d - a * f, a * e - b * d))
    for i in range(len(cloud)):
        x, y, z = _times(cloud[i, start], cloud[i, start + 1], cloud[i, start + 2], cofactors)
        scale = 1 / max(math.sqrt(x * x + y * y + z * z), 1e-12)
        _put(cloud, i, (x * scale, y * scale, z * scale), start)


@cached_jit
def _jitter(cloud: NDArray, seed: int, sigma: float) -> None:
    if sigma == 0:
        return
    # Drawn first, in loops that vectorise, and in the cloud's dtype, whose logarithm and cosine are quicker.
    draws = np.empty((4, len(cloud)), cloud.dtype)
    for i in range(len(cloud)):
        draws[0, i], draws[1, i] = 1 - _uniform(seed, spec.NOISE, i), 1 - _uniform(seed, spec.NOISE + 1, i)
        draws[2, i] = 2 * math.pi * _uniform(seed, spec.NOISE + 2, i)
        draws[3, i] = 2 * math.pi * _uniform(seed, spec.NOISE + 3, i)
    sigma *= math.sqrt(2)
    for i in range(len(cloud)):
        first = sigma * math.sqrt(-math.log(draws[0, i]))
        cloud[i, 0] += first * math.cos(draws[2, i])
        cloud[i, 1] += first * math.sin(draws[2, i])
        cloud[i, 2] += sigma * math.sqrt(-math.log(draws[1, i])) * math.cos(draws[3, i])


@cached_jit
def _order_keys(cloud: NDArray, seed: int, reach: float, frame: NDArray) -> NDArray:
    keys = np.empty(len(cloud), np.uint32)
    if not reach >= 0:
        for i in range(len(cloud)):
            keys[i] = _bits(seed, spec.ORDER, i) >> 1
        return keys
    x, y, z = _signed_vector(seed, spec.SWEEP, reach)
    scanner = frame[0] + x, frame[1] + y, frame[2] + z
    flip = _LOW_BITS if _uniform(seed, spec.SWEEP, 3) < spec.FAR_FIRST else 0
    # Floats of at least zero sort as their bits do.
    ranges = keys.view(np.float32)
    for i in range(len(cloud)):
        x, y, z = _offset(cloud, i, scanner)
        ranges[i] = x * x + y * y + z * z
    for i in range(len(cloud)):
        keys[i] = keys[i] & _LOW_BITS ^ flip
    return keys


@cached_jit
def _drop_cells(cloud: NDArray, seed: int, share: float, keys: NDArray) -> None:
    if share == 0:
        return
    total = len(cloud)
    least, dropped = np.full(total, np.inf, cloud.dtype), np.zeros(total, np.uint32)
    xs, ys, zs = cloud[:, 0].copy(), cloud[:, 1].copy(), cloud[:, 2].copy()  # so that the loop vectorises
    for cell in range(spec.CELLS):
        anchor = _integer(seed, spec.CELL_CENTRE, cell, total)
        cx, cy, cz = xs[anchor], ys[anchor], zs[anchor]
        mark = np.uint32(np.int64(_uniform(seed, spec.CELL_DROPPED, cell) < share) << 31)
        for i in range(total):
            x, y, z = xs[i] - cx, ys[i] - cy, zs[i] - cz
            distance, before, marked = x * x + y * y + z * z, least[i], dropped[i]
            dropped[i] = mark if distance < before else marked
            least[i] = distance if distance < before else before
    for i in range(total):
        keys[i] |= dropped[i]


@cached_jit
def _drop_hidden(cloud: NDArray, seed: int, thickness: float, side: int, keys: NDArray) -> None:
    if not thickness >= 0:
        return
    view, total = np.eye(3), len(cloud)
    _rotate_about(view, 2, 2 * math.pi * _uniform(seed, spec.ONE_SIDED, 0))
    _rotate_about(view, 0, math.acos(_signed(seed, spec.ONE_SIDED, 1)))
    seen = np.empty((total, 3))
    for i in range(total):
        _put(seen, i, _times(cloud[i, 0], cloud[i, 1], cloud[i, 2], view))
    low, high = _box(seen)
    scale = side / max(high[0] - low[0], high[1] - low[1], 1e-6)
    pixels, nearest = np.empty(total, np.int64), np.full(side * side, np.inf)
    for i in range(total):
        u, v, _ = _offset(seen, i, low)
        pixels[i] = _pixel(u * scale, side) * side + _pixel(v * scale, side)
        nearest[pixels[i]] = min(nearest[pixels[i]], seen[i, 2])
    for i in range(total):
        keys[i] |= np.int64(seen[i, 2] - nearest[pixels[i]] > thickness) << 31


@helper
def _box(rows: NDArray) -> tuple[Vector, Vector]:
    low = high = (rows[0, 0], rows[0, 1], rows[0, 2])
    for i in range(len(rows)):
        low = min(low[0], rows[i, 0]), min(low[1], rows[i, 1]), min(low[2], rows[i, 2])
        high = max(high[0], rows[i, 0]), max(high[1], rows[i, 1]), max(high[2], rows[i, 2])
    return low, high


@cached_jit
def _pixel(position: float, side: int) -> int:
    # Compared before the cast, which is undefined for NaN.
    return int(position) if 0 <= position < side else side - 1


@cached_jit
def _argsort(keys: NDArray) -> NDArray:
    """A stable radix sort, a byte at a time: in linear time, and with no branch to mispredict."""
    total = len(keys)
    order, spare = np.arange(total, dtype=np.uint32), np.empty(total, np.uint32)
    starts = np.zeros((4, 257), np.uint32)
    for i in range(total):
        for byte in range(4):
            starts[byte, (keys[i] >> 8 * byte & 255) + 1] += 1
    for byte in range(4):
        for digit in range(256):
            starts[byte, digit + 1] += starts[byte, digit]
        for i in range(total):
            digit = keys[order[i]] >> 8 * byte & 255
            spare[starts[byte, digit]] = order[i]
            starts[byte, digit] += 1
        order, spare = spare, order
    return order


@cached_jit
def _add_clutter(
    row: NDArray, moved: NDArray, cloud: int, seed: int, drawn: NDArray, frames: NDArray, normals: int
) -> int:
    """Overwrite the end of the row, and return how many points that took."""
    batch, total, channels = moved.shape
    share = _level(seed, drawn, spec.SCATTER)
    scattered, added = int(share * total), int((share + _level(seed, drawn, spec.CLUMPS)) * total)
    rotation = np.eye(3)
    for axis in range(3):
        _rotate_about(rotation, axis, 2 * math.pi * _uniform(seed, spec.CLUTTER_ANGLE, axis))
    clumps = 1 + _integer(seed, spec.CLUMPS, 1, spec.MAX_CLUMPS)
    for slot in range(max(total - added, 0), total):
        donor = _integer(seed, spec.DONOR_CLOUD, slot, batch)
        point = _integer(seed, spec.DONOR_POINT, slot, total)
        clump = _integer(seed, spec.CLUMP, slot, clumps)
        anchor = _integer(seed, spec.CLUMP_CENTRE, clump, total)
        size = spec.MIN_CLUMP + (spec.MAX_CLUMP - spec.MIN_CLUMP) * _uniform(seed, spec.CLUMP_SIZE, clump)
        in_clump = slot < total - scattered
        size = (size if in_clump else spec.SCATTER_SPREAD) * frames[cloud, 3] / frames[donor, 3]
        x, y, z = _offset(moved[donor], point, frames[donor])
        offset = _times(x, y, z, rotation)
        for axis in range(3):
            centre = moved[cloud, anchor, axis] if in_clump else frames[cloud, axis]
            row[slot, axis] = centre + size * offset[axis]
        for channel in range(3, channels):
            row[slot, channel] = moved[donor, point, channel]
        if normals:
            x, y, z = row[slot, normals : normals + 3]
            _put(row, slot, _times(x, y, z, rotation), normals)
    return added
