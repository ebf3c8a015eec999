"""The damage in Triton: `prepare`, torch's sort, then `fill`. `spec` states what an engine does."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.damage import spec
from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.triton_jit import kernel

BLOCK, WARPS = 512, 16

_TAU = tl.constexpr(math.tau)
_LOW_BITS = tl.constexpr(2**31 - 1)
_INFINITY = tl.constexpr(math.inf)


@kernel(do_not_specialize=["total", "side"])
def prepare(
    points: tl.tensor,
    seeds: tl.tensor,
    moved: tl.tensor,
    frames: tl.tensor,
    keys: tl.tensor,
    counts: tl.tensor,
    depths: tl.tensor,
    total: tl.tensor,
    side: tl.tensor,
    stretch_chance: tl.tensor,
    rotate_chance: tl.tensor,
    shear_chance: tl.tensor,
    jitter_chance: tl.tensor,
    sweep_chance: tl.tensor,
    holes_chance: tl.tensor,
    thin_chance: tl.tensor,
    clumps_chance: tl.tensor,
    scatter_chance: tl.tensor,
    yaw_chance: tl.tensor,
    one_sided_chance: tl.tensor,
    stretch: tl.tensor,
    rotate: tl.tensor,
    shear: tl.tensor,
    jitter: tl.tensor,
    sweep: tl.tensor,
    holes: tl.tensor,
    thin: tl.tensor,
    clumps: tl.tensor,
    scatter: tl.tensor,
    yaw: tl.tensor,
    one_sided: tl.tensor,
    CHANNELS: tl.constexpr,
    UP: tl.constexpr,
    NORMALS: tl.constexpr,
    NORMALIZED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program moves one cloud, and writes its centre and radius, its sort keys and its three counts."""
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
        cx, cy, cz = _mean(points, total, CHANNELS, BLOCK)
        radius = _radius(points, total, cx, cy, cz, one, one, one, CHANNELS, BLOCK)
    _store(frames + cloud * 4, cx, cy, cz, None)
    tl.store(frames + cloud * 4 + 3, radius)

    stretched = _applies(seed, spec.STRETCH, stretch_chance)
    ox, oy, oz, sx, sy, sz, fit = cx, cy, cz, one, one, one, one
    if stretched:
        sx, sy, sz = _signed_vector(seed, spec.STRETCH, tl.log(one * stretch))
        sx, sy, sz = tl.exp(sx), tl.exp(sy), tl.exp(sz)
        ox, oy, oz = _mean(points, total, CHANNELS, BLOCK)
        fit = radius / _radius(points, total, ox, oy, oz, sx, sy, sz, CHANNELS, BLOCK)
    yawed = _applies(seed, spec.YAW, yaw_chance)
    rotated = _applies(seed, spec.ROTATE, rotate_chance)
    sheared = _applies(seed, spec.SHEAR, shear_chance)
    warped = stretched | yawed | rotated | sheared
    heading, _, _ = _signed_vector(seed, spec.YAW, tl.where(yawed, one * yaw * spec.DEGREE, 0))
    ax, ay, az = _signed_vector(seed, spec.ROTATE, tl.where(rotated, one * rotate * spec.DEGREE, 0))
    most_shear = tl.where(sheared, one * shear, 0)
    b, d, e = _signed_vector(seed, spec.SHEAR, most_shear)
    f = most_shear * (2 * _uniform(seed, spec.SHEAR, 3, real) - 1)
    sigma = _level(seed, spec.JITTER, jitter_chance, one * jitter)
    start = 0
    while start < total:
        i = start + lane
        inside, source, target = i < total, points + i * CHANNELS, moved + i * CHANNELS
        x, y, z = _load(source, inside)
        if warped:
            x, y, z = _rotate_about(
                (x - ox) * sx * fit, (y - oy) * sy * fit, (z - oz) * sz * fit, UP, heading
            )
            x, y, z = _rotate(x, y, z, ax, ay, az)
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
                x, y, z = _rotate(x, y, z, ax, ay, az)
                x, y, z = (
                    (1 - d * e) * x + b * (e * y - z),
                    (1 - b * f) * y + d * (f * x - z),
                    z - f * x - e * y,
                )
                length = tl.maximum(tl.sqrt(x * x + y * y + z * z), 1e-12)
                x, y, z = x / length, y / length, z / length
            _store(target + NORMALS, x, y, z, inside)
        start += BLOCK
    tl.debug_barrier()  # other threads moved the points that this one reads

    hidden = _applies(seed, spec.ONE_SIDED, one_sided_chance)
    depths += cloud * side * side
    left, bottom, scale = one, one, one
    if hidden:
        left, bottom, scale = _render(moved, depths, total, side, seed, CHANNELS, BLOCK)
    swept = _applies(seed, spec.SWEEP, sweep_chance)
    px, py, pz = _signed_vector(seed, spec.SWEEP, one * sweep)
    flip = tl.where(_uniform(seed, spec.SWEEP, 3, real) < spec.FAR_FIRST, _LOW_BITS, 0)
    in_holes = _level(seed, spec.HOLES, holes_chance, one * holes)
    thinning = _level(seed, spec.THIN, thin_chance, one * thin)
    survivors = 0
    start = 0
    while start < total:
        i = start + lane
        inside = i < total
        x, y, z = _load(moved + i * CHANNELS, inside)
        dropped = _uniform(seed, spec.POINT_DROPPED, i, real) < thinning
        if in_holes > 0:
            cell = _nearest_cell(moved, total, seed, x, y, z, CHANNELS)
            dropped |= _uniform(seed, spec.CELL_DROPPED, cell, real) < in_holes
        if hidden:
            u, v, depth = _view(x, y, z, seed)
            pixel = _pixel((u - left) * scale, (v - bottom) * scale, side)
            # Volatile: the atomics went past this processor's cache.
            dropped |= depth - tl.load(depths + pixel, volatile=True) > one_sided
        x, y, z = x - cx - px, y - cy - py, z - cz - pz
        # Floats of at least zero sort as their bits do.
        ranges = (x * x + y * y + z * z).to(tl.float32).to(tl.int32, bitcast=True) & _LOW_BITS
        key = tl.where(swept, ranges ^ flip, (_bits(seed, spec.ORDER, i) >> 1).to(tl.int32))
        # The keys are signed, so it is the survivors that take the top bit.
        tl.store(keys + i, tl.where(dropped, key, key - _LOW_BITS - 1), inside)
        survivors += tl.sum(tl.where(dropped, 0, inside.to(tl.int32)))
        start += BLOCK

    scattered = _level(seed, spec.SCATTER, scatter_chance, one * scatter)
    added = scattered + _level(seed, spec.CLUMPS, clumps_chance, one * clumps)
    survivors = tl.maximum(tl.maximum(survivors, total // spec.MAX_THINNING), 1)
    _store(
        counts + cloud * 3, survivors, (scattered * total).to(tl.int32), (added * total).to(tl.int32), None
    )


@kernel(do_not_specialize=["batch", "total"])
def fill(
    moved: tl.tensor,
    seeds: tl.tensor,
    frames: tl.tensor,
    order: tl.tensor,
    counts: tl.tensor,
    damaged: tl.tensor,
    sources: tl.tensor,
    batch: tl.tensor,
    total: tl.tensor,
    CHANNELS: tl.constexpr,
    NORMALS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program fills one block of a row, with survivors or with clutter."""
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
    ax = _uniform(seed, spec.CLUTTER_ANGLE, 0, real) * _TAU
    ay = _uniform(seed, spec.CLUTTER_ANGLE, 1, real) * _TAU
    az = _uniform(seed, spec.CLUTTER_ANGLE, 2, real) * _TAU
    if added > 0:
        clump = _integer(seed, spec.CLUMP, slot, 1 + _integer(seed, spec.CLUMPS, 1, spec.MAX_CLUMPS))
        anchor = moved + (row + _integer(seed, spec.CLUMP_CENTRE, clump, total)) * CHANNELS
        size = spec.MIN_CLUMP + (spec.MAX_CLUMP - spec.MIN_CLUMP) * _uniform(
            seed, spec.CLUMP_SIZE, clump, real
        )
        size = tl.where(is_scattered, tl.full((), spec.SCATTER_SPREAD, real), size)
        size *= tl.load(frames + cloud * 4 + 3) / tl.load(frames + donor * 4 + 3)
        u, v, w = _load(frames + donor * 4, None)
        u, v, w = _rotate(x - u, y - v, z - w, ax, ay, az)
        cx, cy, cz = _load(tl.where(is_scattered, frames + cloud * 4, anchor), None)
        x = tl.where(is_added, cx + size * u, x)
        y = tl.where(is_added, cy + size * v, y)
        z = tl.where(is_added, cz + size * w, z)
    _store(target, x, y, z, inside)
    _carry(source, target, inside, CHANNELS, NORMALS)
    if NORMALS:
        x, y, z = _load(source + NORMALS, None)
        u, v, w = _rotate(x, y, z, ax, ay, az)
        x, y, z = tl.where(is_added, u, x), tl.where(is_added, v, y), tl.where(is_added, w, z)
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
def _signed_vector(seed: tl.tensor, stream: tl.tensor, limit: tl.tensor) -> tuple:
    return (
        limit * (2 * _uniform(seed, stream, 0, limit.dtype) - 1),
        limit * (2 * _uniform(seed, stream, 1, limit.dtype) - 1),
        limit * (2 * _uniform(seed, stream, 2, limit.dtype) - 1),
    )


@triton.jit
def _applies(seed: tl.tensor, kind: tl.tensor, chance: tl.tensor) -> tl.tensor:
    return _uniform(seed, spec.APPLIED, kind, tl.float32) < chance


@triton.jit
def _level(seed: tl.tensor, kind: tl.tensor, chance: tl.tensor, strength: tl.tensor) -> tl.tensor:
    return tl.where(_applies(seed, kind, chance), strength * _uniform(seed, kind, 0, strength.dtype), 0)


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
def _mean(points: tl.tensor, total: tl.tensor, CHANNELS: tl.constexpr, BLOCK: tl.constexpr) -> tuple:
    sum_x = tl.zeros((BLOCK,), points.dtype.element_ty)
    sum_y, sum_z = sum_x, sum_x
    start = 0
    while start < total:
        i = start + tl.arange(0, BLOCK)
        x, y, z = _load(points + i * CHANNELS, i < total)
        sum_x += tl.where(i < total, x, 0)
        sum_y += tl.where(i < total, y, 0)
        sum_z += tl.where(i < total, z, 0)
        start += BLOCK
    return tl.sum(sum_x) / total, tl.sum(sum_y) / total, tl.sum(sum_z) / total


@triton.jit
def _load_block(
    points: tl.tensor, start: tl.tensor, total: tl.tensor, CHANNELS: tl.constexpr, BLOCK: tl.constexpr
) -> tuple:
    """Padded with the last point, which changes no minimum or maximum."""
    return _load(points + tl.minimum(start + tl.arange(0, BLOCK), total - 1) * CHANNELS, None)


@triton.jit
def _radius(
    points: tl.tensor,
    total: tl.tensor,
    cx: tl.tensor,
    cy: tl.tensor,
    cz: tl.tensor,
    sx: tl.tensor,
    sy: tl.tensor,
    sz: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    squared = tl.full((BLOCK,), 1e-12, cx.dtype)
    start = 0
    while start < total:
        x, y, z = _load_block(points, start, total, CHANNELS, BLOCK)
        x, y, z = (x - cx) * sx, (y - cy) * sy, (z - cz) * sz
        squared = tl.maximum(squared, x * x + y * y + z * z)
        start += BLOCK
    return tl.sqrt(tl.max(squared))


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
def _rotate(x: tl.tensor, y: tl.tensor, z: tl.tensor, ax: tl.tensor, ay: tl.tensor, az: tl.tensor) -> tuple:
    x, y, z = _rotate_about(x, y, z, 0, ax)
    x, y, z = _rotate_about(x, y, z, 1, ay)
    return _rotate_about(x, y, z, 2, az)


@triton.jit
def _nearest_cell(
    moved: tl.tensor,
    total: tl.tensor,
    seed: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    least, nearest = tl.full(x.shape, _INFINITY, x.dtype), tl.zeros(x.shape, tl.int32)
    for cell in range(spec.CELLS):
        cx, cy, cz = _load(moved + _integer(seed, spec.CELL_CENTRE, cell, total) * CHANNELS, None)
        distance = (x - cx) * (x - cx) + (y - cy) * (y - cy) + (z - cz) * (z - cz)
        nearest = tl.where(distance < least, cell, nearest)
        least = tl.minimum(least, distance)
    return nearest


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
    BLOCK: tl.constexpr,
) -> tuple:
    """Fill the depth buffer, and return the image's corner and its pixels per unit of length."""
    far = tl.full((), _INFINITY, moved.dtype.element_ty)
    left, right, bottom, top = far, -far, far, -far
    start = 0
    while start < total:
        x, y, z = _load_block(moved, start, total, CHANNELS, BLOCK)
        u, v, depth = _view(x, y, z, seed)
        left, right = tl.minimum(left, tl.min(u)), tl.maximum(right, tl.max(u))
        bottom, top = tl.minimum(bottom, tl.min(v)), tl.maximum(top, tl.max(v))
        # There are no more pixels than points, so this loop also clears them all.
        pixel = start + tl.arange(0, BLOCK)
        tl.store(depths + pixel, far, pixel < side * side)
        start += BLOCK
    scale = side / tl.maximum(tl.maximum(right - left, top - bottom), 1e-6)
    tl.debug_barrier()
    start = 0
    while start < total:
        x, y, z = _load_block(moved, start, total, CHANNELS, BLOCK)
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
    settings = {"CHANNELS": channels, "NORMALS": options.normals, "BLOCK": BLOCK, "num_warps": WARPS}
    tensors = points, seeds, moved, frames, keys, counts, depths
    numbers = total, side, *options.chances, *options.strengths
    prepare[(batch,)](*tensors, *numbers, UP=options.up, NORMALIZED=options.normalized, **settings)
    order = keys.argsort(dim=1, stable=True)
    damaged, sources = torch.empty_like(points), torch.empty_like(order)
    grid = (batch * triton.cdiv(total, BLOCK),)
    fill[grid](moved, seeds, frames, order, counts, damaged, sources, batch, total, **settings)
    return damaged, sources
