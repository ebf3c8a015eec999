"""The damage in Triton: `prepare`, torch's sort, then `fill`. `spec` states what an engine does."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.damage import spec
from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.triton_jit import kernel

BLOCK, WARPS = tl.constexpr(512), 16

_TAU = tl.constexpr(math.tau)
_LOW_BITS = tl.constexpr(2**31 - 1)
_INFINITY = tl.constexpr(math.inf)


@kernel(do_not_specialize=["total", "side"])
def prepare(
    tensors: tl.tuple,
    total: tl.tensor,
    side: tl.tensor,
    chances: tl.tuple,
    strengths: tl.tuple,
    CHANNELS: tl.constexpr,
    UP: tl.constexpr,
    NORMALS: tl.constexpr,
    NORMALIZED: tl.constexpr,
) -> None:
    """One program moves one cloud, and writes its centre and radius, its sort keys and its three counts."""
    points, seeds, moved, frames, keys, counts, depths = tensors
    real: tl.constexpr = points.dtype.element_ty
    cloud = tl.program_id(0).to(tl.int64)
    seed = tl.load(seeds + cloud).to(tl.uint32)
    points += cloud * total * CHANNELS
    moved += cloud * total * CHANNELS
    keys += cloud * total
    lane = tl.arange(0, BLOCK)

    one = tl.full((), 1, real)
    cx, cy, cz, radius = 0 * one, 0 * one, 0 * one, one
    if not NORMALIZED:
        cx, cy, cz, radius, _ = _frame(points, None, total, (one, one, one), CHANNELS)
    _store(frames + cloud * 4, cx, cy, cz, None)
    tl.store(frames + cloud * 4 + 3, radius)

    stretched = _applies(seed, spec.STRETCH, chances)
    ox, oy, oz, sx, sy, sz, fit = cx, cy, cz, one, one, one, one
    if stretched:
        sx, sy, sz = _signed_vector(seed, spec.STRETCH, tl.log(one * strengths[spec.STRETCH]))
        sx, sy, sz = tl.exp(sx), tl.exp(sy), tl.exp(sz)
        ox, oy, oz, reach, _count = _frame(points, None, total, (sx, sy, sz), CHANNELS)
        fit = radius / reach
    yawed = _applies(seed, spec.YAW, chances)
    rotated = _applies(seed, spec.ROTATE, chances)
    sheared = _applies(seed, spec.SHEAR, chances)
    warped = stretched | yawed | rotated | sheared
    heading = _signed_vector(seed, spec.YAW, one * yawed * strengths[spec.YAW] * spec.DEGREE)[0]
    angles = _signed_vector(seed, spec.ROTATE, one * rotated * strengths[spec.ROTATE] * spec.DEGREE)
    most_shear = one * sheared * strengths[spec.SHEAR]
    b, d, e = _signed_vector(seed, spec.SHEAR, most_shear)
    f = most_shear * (2 * _uniform(seed, spec.SHEAR, 3, real) - 1)
    sigma = _level(seed, spec.JITTER, chances, strengths, one)
    start = 0
    while start < total:
        i = start + lane
        inside, source, target = i < total, points + i * CHANNELS, moved + i * CHANNELS
        x, y, z = _load(source, inside)
        if warped:
            x, y, z = (x - ox) * sx * fit, (y - oy) * sy * fit, (z - oz) * sz * fit
            x, y, z = _rotate_about(x, y, z, UP, heading)
            x, y, z = _rotate(x, y, z, angles)
            x, y, z = x + f * z + cx, y + e * z + cy, b * x + d * y + z + cz
        if sigma > 0:
            # The literal goes first: Triton 3.3 cannot add one to a module's constant.
            first = sigma * tl.sqrt(-2 * tl.log(1 - _uniform(seed, spec.NOISE, i, real)))
            second = sigma * tl.sqrt(-2 * tl.log(1 - _uniform(seed, 1 + spec.NOISE, i, real)))
            cos, sin = _cos_sin(_uniform(seed, 2 + spec.NOISE, i, real) * _TAU)
            x, y = x + first * cos, y + first * sin
            cos, sin = _cos_sin(_uniform(seed, 3 + spec.NOISE, i, real) * _TAU)
            z += second * cos
        _store(target, x, y, z, inside)
        _carry(source, target, inside, CHANNELS, NORMALS)
        if NORMALS:
            x, y, z = _load(source + NORMALS, inside)
            if warped:
                # Normals take each step's inverse transpose: for the shear, its cofactors.
                x, y, z = _rotate_about(x / sx, y / sy, z / sz, UP, heading)
                x, y, z = _rotate(x, y, z, angles)
                u, v = (1 - d * e) * x + b * (e * y - z), (1 - b * f) * y + d * (f * x - z)
                x, y, z = u, v, z - f * x - e * y
                length = tl.maximum(tl.sqrt(x * x + y * y + z * z), 1e-12)
                x, y, z = x / length, y / length, z / length
            _store(target + NORMALS, x, y, z, inside)
        start += BLOCK
    tl.debug_barrier()  # other threads moved the points that this one reads

    hidden = _applies(seed, spec.ONE_SIDED, chances)
    depths += cloud * side * side
    left, bottom, scale = one, one, one
    if hidden:
        left, bottom, scale = _render(moved, depths, total, side, seed, CHANNELS)
    swept = _applies(seed, spec.SWEEP, chances)
    px, py, pz = _signed_vector(seed, spec.SWEEP, one * strengths[spec.SWEEP])
    flip = tl.where(_uniform(seed, spec.SWEEP, 3, real) < spec.FAR_FIRST, _LOW_BITS, 0)
    in_holes = _level(seed, spec.HOLES, chances, strengths, one)
    thinning = _level(seed, spec.THIN, chances, strengths, one)
    survivors = 0
    start = 0
    while start < total:
        i = start + lane
        inside = i < total
        x, y, z = _load(moved + i * CHANNELS, inside)
        dropped = _uniform(seed, spec.POINT_DROPPED, i, real) < thinning
        if in_holes > 0:
            least, nearest = tl.full((BLOCK,), _INFINITY, real), tl.zeros((BLOCK,), tl.int32)
            for cell in range(spec.CELLS):
                hx, hy, hz = _load(moved + _integer(seed, spec.CELL_CENTRE, cell, total) * CHANNELS, None)
                distance = (x - hx) * (x - hx) + (y - hy) * (y - hy) + (z - hz) * (z - hz)
                least, nearest = tl.minimum(least, distance), tl.where(distance < least, cell, nearest)
            dropped |= _uniform(seed, spec.CELL_DROPPED, nearest, real) < in_holes
        if hidden:
            u, v, depth = _view(x, y, z, seed)
            pixel = _pixel((u - left) * scale, (v - bottom) * scale, side)
            # Volatile: the atomics went past this processor's cache.
            dropped |= depth - tl.load(depths + pixel, volatile=True) > strengths[spec.ONE_SIDED]
        x, y, z = x - cx - px, y - cy - py, z - cz - pz
        # Floats of at least zero sort as their bits do.
        ranges = (x * x + y * y + z * z).to(tl.float32).to(tl.int32, bitcast=True) & _LOW_BITS
        key = tl.where(swept, ranges ^ flip, (_bits(seed, spec.ORDER, i) >> 1).to(tl.int32))
        # The keys are signed, so it is the survivors that take the top bit.
        tl.store(keys + i, tl.where(dropped, key, key - _LOW_BITS - 1), inside)
        survivors += tl.sum(tl.where(dropped, 0, inside.to(tl.int32)))
        start += BLOCK

    scattered = _level(seed, spec.SCATTER, chances, strengths, one)
    added = scattered + _level(seed, spec.CLUMPS, chances, strengths, one)
    survivors = tl.maximum(tl.maximum(survivors, total // spec.MAX_THINNING), 1)
    counts += cloud * 3
    _store(counts, survivors, (scattered * total).to(tl.int32), (added * total).to(tl.int32), None)


@kernel(do_not_specialize=["batch", "total"])
def fill(
    tensors: tl.tuple, batch: tl.tensor, total: tl.tensor, CHANNELS: tl.constexpr, NORMALS: tl.constexpr
) -> None:
    """One program fills one block of a row, with survivors or with clutter."""
    moved, seeds, frames, order, counts, damaged, sources = tensors
    real: tl.constexpr = moved.dtype.element_ty
    blocks = (total + BLOCK - 1) // BLOCK
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    slot = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside, row = slot < total, cloud * total
    seed = tl.load(seeds + cloud).to(tl.uint32)
    survivors, scattered, added = _load(counts + cloud * 3, None)
    is_added, is_scattered = slot >= total - added, slot >= total - scattered

    survivor = tl.load(order + row + slot % survivors)
    tl.store(sources + row + slot, tl.where(is_added, -1, survivor), inside)
    donor = _integer(seed, spec.DONOR_CLOUD, slot, batch)
    borrowed = donor * total + _integer(seed, spec.DONOR_POINT, slot, total)
    source = moved + tl.where(is_added, borrowed, row + survivor) * CHANNELS
    target = damaged + (row + slot) * CHANNELS
    x, y, z = _load(source, None)
    ax, ay, az = _uniform_vector(seed, spec.CLUTTER_ANGLE, 0, real)
    angles = ax * _TAU, ay * _TAU, az * _TAU
    if added > 0:
        clump = _integer(seed, spec.CLUMP, slot, 1 + _integer(seed, spec.CLUMPS, 1, spec.MAX_CLUMPS))
        anchor = moved + (row + _integer(seed, spec.CLUMP_CENTRE, clump, total)) * CHANNELS
        size = _uniform(seed, spec.CLUMP_SIZE, clump, real)
        size = spec.MIN_CLUMP + (spec.MAX_CLUMP - spec.MIN_CLUMP) * size
        size = tl.where(is_scattered, tl.full((), spec.SCATTER_SPREAD, real), size)
        size *= tl.load(frames + cloud * 4 + 3) / tl.load(frames + donor * 4 + 3)
        u, v, w = _load(frames + donor * 4, None)
        u, v, w = _rotate(x - u, y - v, z - w, angles)
        cx, cy, cz = _load(tl.where(is_scattered, frames + cloud * 4, anchor), None)
        x, y, z = _choose(is_added, (cx + size * u, cy + size * v, cz + size * w), (x, y, z))
    _store(target, x, y, z, inside)
    _carry(source, target, inside, CHANNELS, NORMALS)
    if NORMALS:
        x, y, z = _load(source + NORMALS, None)
        x, y, z = _choose(is_added, _rotate(x, y, z, angles), (x, y, z))
        _store(target + NORMALS, x, y, z, inside)


@triton.jit
def _bits(seed: tl.tensor, stream: tl.tensor, counter: tl.tensor) -> tl.tensor:
    word = seed
    for turn in tl.static_range(2):
        word += tl.cast(counter if turn else stream, tl.uint32) * spec.STEP
        word = (word ^ word >> 16) * spec.MIX_FIRST
        word = (word ^ word >> 15) * spec.MIX_SECOND
        word ^= word >> 15
    return word


@triton.jit
def _uniform(seed: tl.tensor, stream: tl.tensor, counter: tl.tensor, real: tl.constexpr) -> tl.tensor:
    return (_bits(seed, stream, counter) >> 8).to(real) * (1 / 16777216)


@triton.jit
def _integer(seed: tl.tensor, stream: tl.tensor, counter: tl.tensor, limit: tl.tensor) -> tl.tensor:
    return _bits(seed, stream, counter).to(tl.int64) * limit >> 32


@triton.jit
def _uniform_vector(seed: tl.tensor, stream: tl.tensor, first: tl.tensor, real: tl.constexpr) -> tuple:
    x, y = _uniform(seed, stream, first, real), _uniform(seed, stream, 1 + first, real)
    return x, y, _uniform(seed, stream, 2 + first, real)


@triton.jit
def _signed_vector(seed: tl.tensor, stream: tl.tensor, limit: tl.tensor) -> tuple:
    x, y, z = _uniform_vector(seed, stream, 0, limit.dtype)
    return limit * (2 * x - 1), limit * (2 * y - 1), limit * (2 * z - 1)


@triton.jit
def _applies(seed: tl.tensor, KIND: tl.constexpr, chances: tl.tuple) -> tl.tensor:
    return _uniform(seed, spec.APPLIED, KIND, tl.float32) < chances[KIND]


@triton.jit
def _level(
    seed: tl.tensor, KIND: tl.constexpr, chances: tl.tuple, strengths: tl.tuple, one: tl.tensor
) -> tl.tensor:
    return one * _applies(seed, KIND, chances) * strengths[KIND] * _uniform(seed, KIND, 0, one.dtype)


@triton.jit
def _choose(first: tl.tensor, a: tl.tuple, b: tl.tuple) -> tuple:
    return tl.where(first, a[0], b[0]), tl.where(first, a[1], b[1]), tl.where(first, a[2], b[2])


@triton.jit
def _widen(low: tl.tensor, high: tl.tensor, values: tl.tensor) -> tuple:
    return tl.minimum(low, tl.min(values)), tl.maximum(high, tl.max(values))


@triton.jit
def _load(start: tl.tensor, mask: tl.tensor) -> tuple:
    return tl.load(start, mask), tl.load(start + 1, mask), tl.load(start + 2, mask)


@triton.jit
def _store(start: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, mask: tl.tensor) -> None:
    tl.store(start, x, mask)
    tl.store(start + 1, y, mask)
    tl.store(start + 2, z, mask)


@triton.jit
def _carry(
    source: tl.tensor, target: tl.tensor, mask: tl.tensor, CHANNELS: tl.constexpr, NORMALS: tl.constexpr
) -> None:
    """Copy the channels that are neither xyz nor normals."""
    for channel in range(3, CHANNELS):
        if channel < NORMALS or channel >= NORMALS + 3:
            tl.store(target + channel, tl.load(source + channel, mask), mask)


@triton.jit
def _load_block(points: tl.tensor, start: tl.tensor, total: tl.tensor, CHANNELS: tl.constexpr) -> tuple:
    """Padded with the last point, which changes no minimum or maximum."""
    return _load(points + tl.minimum(start + tl.arange(0, BLOCK), total - 1) * CHANNELS, None)


@triton.jit
def _frame(
    points: tl.tensor, counted: tl.tensor, total: tl.tensor, factors: tl.tuple, CHANNELS: tl.constexpr
) -> tuple:
    """The mean of the counted points or of all, the radius with each axis times its factor, and the count."""
    zero = 0 * factors[0]
    cx, cy, cz, count, squared = zero, zero, zero, zero, zero + 1e-12
    start = 0
    while start < total:
        i = start + tl.arange(0, BLOCK)
        weight = (i < total if counted is None else tl.load(counted + i, i < total, 0)).to(zero.dtype)
        x, y, z = _load_block(points, start, total, CHANNELS)
        cx, cy, cz = cx + tl.sum(weight * x), cy + tl.sum(weight * y), cz + tl.sum(weight * z)
        count += tl.sum(weight)
        start += BLOCK
    cx, cy, cz = cx / count, cy / count, cz / count
    start = 0
    while start < total:
        x, y, z = _load_block(points, start, total, CHANNELS)
        x, y, z = (x - cx) * factors[0], (y - cy) * factors[1], (z - cz) * factors[2]
        squared = tl.maximum(squared, tl.max(x * x + y * y + z * z))
        start += BLOCK
    return cx, cy, cz, tl.sqrt(squared), count


@triton.jit
def _cos_sin(angle: tl.tensor) -> tuple:
    """Of an angle from -π to 2π, by Taylor's series. `tl.sin` takes any angle, but needs a stack for it."""
    half = tl.where(angle * 2 > _TAU, angle - _TAU, angle) / 2
    square, cos, sinc = half * half, 1.0, 1.0
    for power in tl.static_range(20 if angle.dtype == tl.float64 else 12, 0, -2):
        cos = 1 - square * cos * (1 / (power * (power - 1)))
        sinc = 1 - square * sinc * (1 / (power * (power + 1)))
    return 1 - 2 * square * sinc * sinc, 2 * half * sinc * cos


@triton.jit
def _spin(u: tl.tensor, v: tl.tensor, cos: tl.tensor, sin: tl.tensor) -> tuple:
    return u * cos + v * sin, v * cos - u * sin


@triton.jit
def _rotate_about(x: tl.tensor, y: tl.tensor, z: tl.tensor, AXIS: tl.constexpr, angle: tl.tensor) -> tuple:
    cos, sin = _cos_sin(angle)
    if AXIS == 0:
        y, z = _spin(y, z, cos, sin)
    elif AXIS == 1:
        z, x = _spin(z, x, cos, sin)
    else:
        x, y = _spin(x, y, cos, sin)
    return x, y, z


@triton.jit
def _rotate(x: tl.tensor, y: tl.tensor, z: tl.tensor, angles: tl.tuple) -> tuple:
    for axis in tl.static_range(3):
        x, y, z = _rotate_about(x, y, z, axis, angles[axis])
    return x, y, z


@triton.jit
def _view(x: tl.tensor, y: tl.tensor, z: tl.tensor, seed: tl.tensor) -> tuple:
    """Two coordinates in the scanner's image, and the depth."""
    x, y, z = _rotate_about(x, y, z, 2, _uniform(seed, spec.ONE_SIDED, 0, x.dtype) * _TAU)
    cos = 2 * _uniform(seed, spec.ONE_SIDED, 1, x.dtype) - 1
    y, z = _spin(y, z, cos, tl.sqrt(1 - cos * cos))
    return x, y, z


@triton.jit
def _pixel(u: tl.tensor, v: tl.tensor, side: tl.tensor) -> tl.tensor:
    # Clamped as integers, so that NaN too stays inside the buffer.
    row, column = tl.maximum(u.to(tl.int32), 0), tl.maximum(v.to(tl.int32), 0)
    return tl.minimum(row, side - 1) * side + tl.minimum(column, side - 1)


@triton.jit
def _render(
    moved: tl.tensor,
    depths: tl.tensor,
    total: tl.tensor,
    side: tl.tensor,
    seed: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple:
    """Fill the depth buffer, and return the image's corner and its pixels per unit of length."""
    far = tl.full((), _INFINITY, moved.dtype.element_ty)
    left, right, bottom, top = far, -far, far, -far
    start = 0
    while start < total:
        x, y, z = _load_block(moved, start, total, CHANNELS)
        u, v, depth = _view(x, y, z, seed)
        left, right = _widen(left, right, u)
        bottom, top = _widen(bottom, top, v)
        # There are no more pixels than points, so this loop also clears them all.
        pixel = start + tl.arange(0, BLOCK)
        tl.store(depths + pixel, far, pixel < side * side)
        start += BLOCK
    scale = side / tl.maximum(tl.maximum(right - left, top - bottom), 1e-6)
    tl.debug_barrier()
    start = 0
    while start < total:
        x, y, z = _load_block(moved, start, total, CHANNELS)
        u, v, depth = _view(x, y, z, seed)
        tl.atomic_min(depths + _pixel((u - left) * scale, (v - bottom) * scale, side), depth, scope="cta")
        start += BLOCK
    tl.debug_barrier()
    return left, bottom, scale


def damage(points: Tensor, seeds: Tensor, options: DamageOptions) -> tuple[Tensor, Tensor]:
    batch, total, channels = points.shape
    if total * channels > 2**30:
        raise ValueError(
            f"Triton takes clouds of up to 2³⁰ numbers, got {total} points of {channels} channels"
        )
    side = spec.depth_buffer_side(total)
    moved, frames = torch.empty_like(points), points.new_empty((batch, 4))
    keys, counts = (points.new_empty((batch, size), dtype=torch.int32) for size in (total, 3))
    depths = points.new_empty((batch, side * side))
    settings = {"CHANNELS": channels, "NORMALS": options.normals, "num_warps": WARPS}
    tensors = points, seeds, moved, frames, keys, counts, depths
    numbers = total, side, tuple(options.chances), tuple(options.strengths)
    prepare[(batch,)](tensors, *numbers, UP=options.up, NORMALIZED=options.normalized, **settings)
    order = keys.argsort(dim=1, stable=True)
    damaged, sources = torch.empty_like(points), torch.empty_like(order)
    grid = (batch * triton.cdiv(total, BLOCK.value),)
    fill[grid]((moved, seeds, frames, order, counts, damaged, sources), batch, total, **settings)
    return damaged, sources
