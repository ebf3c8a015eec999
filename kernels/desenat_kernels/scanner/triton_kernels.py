"""The scanner in Triton: `measure`, then `scan`, with one program a cloud. `spec` states what an engine does.

A barrier ends each pass over a cloud, since the next reads what other threads wrote.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.damage.triton_kernels import (
    _INFINITY,
    _TAU,
    BLOCK,
    WARPS,
    _bits,
    _carry,
    _choose,
    _cos_sin,
    _frame,
    _integer,
    _load,
    _load_block,
    _spin,
    _store,
    _uniform,
    _uniform_vector,
    _widen,
)
from desenat_kernels.scanner import spec
from desenat_kernels.triton_jit import kernel

_UNDECIDED = tl.constexpr(2)


@kernel(do_not_specialize=["total", "cells"])
def measure(tensors: tl.tuple, total: tl.tensor, cells: tl.tensor, CHANNELS: tl.constexpr) -> None:
    """Mark the first of each point's copies, and write their mean, their radius and their number."""
    points, distinct, frames, table = tensors
    cloud, lane = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    points += cloud * total * CHANNELS
    distinct += cloud * total
    table += cloud * cells
    # The first row in each cell of a hash table settles its copies. The others try another hash.
    attempt, pending = 0, total
    while pending > 0:
        _clear(table, cells)
        pending = 0
        for reads in tl.static_range(2):
            start = 0
            while start < total:
                i = start + lane
                mark = tl.load(distinct + i, i < total * tl.minimum(attempt, 1), _UNDECIDED)
                undecided = (i < total) & (mark == _UNDECIDED)
                x, y, z = _load(points + i * CHANNELS, undecided)
                word = _bits(_bits(_word(x), attempt, _word(y)), 0, _word(z))
                cell = table + (word.to(tl.int64) * cells >> 32)
                if reads:
                    first = tl.load(cell, undecided, 0, volatile=True)
                    u, v, w = _load(points + first * CHANNELS, None)
                    settled = (first == i) | (u == x) & (v == y) & (w == z)
                    mark = tl.where(settled, (first == i).to(tl.int32), _UNDECIDED)
                    tl.store(distinct + i, mark, undecided)
                    pending += tl.sum((undecided & (settled == 0)).to(tl.int32))
                else:
                    tl.atomic_min(cell, i.to(tl.int64), undecided, scope="cta")
                start += BLOCK
            tl.debug_barrier()
        attempt += 1
    one = tl.full((), 1, points.dtype.element_ty)
    x, y, z, radius, count = _frame(points, distinct, total, (one, one, one), CHANNELS)
    _store(frames + cloud * 5, x, y, z, None)
    tl.store(frames + cloud * 5 + 3, radius)
    tl.store(frames + cloud * 5 + 4, count)


@kernel(do_not_specialize=["batch", "total", "cells"])
def scan_clouds(
    tensors: tl.tuple,
    batch: tl.tensor,
    total: tl.tensor,
    cells: tl.tensor,
    chances: tl.tuple,
    strengths: tl.tuple,
    CHANNELS: tl.constexpr,
    UP: tl.constexpr,
    NORMALS: tl.constexpr,
    MIRROR: tl.constexpr,
    FRAME: tl.constexpr,
) -> None:
    points, sources, seeds, distinct, frames, buffer, scene, marks, scanned, origins, scales = tensors
    real: tl.constexpr = points.dtype.element_ty
    ACROSS: tl.constexpr = (UP + 2) % 3
    ALONG: tl.constexpr = (UP + 1) % 3
    cloud, lane, one = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK), tl.full((), 1, real)
    seed = tl.load(seeds + cloud).to(tl.uint32)
    donor = _integer(seed, spec.DRAW, spec.DONOR, batch)
    own, own_frame = points + cloud * total * CHANNELS, frames + cloud * 5
    other, other_frame = points + donor * total * CHANNELS, frames + donor * 5
    scanned += cloud * total * CHANNELS
    scene += cloud * total * 3
    buffer += cloud * cells
    roles = marks + cloud * total * 4
    kept, order, fresh = roles + total, roles + 2 * total, roles + 3 * total
    count = tl.load(own_frame + 4)
    heading = _cos_sin(_draw(seed, spec.AZIMUTH, one) * _TAU)
    flip = tl.where(_draw(seed, spec.MIRROR, one) < 0.5, -one, one) if MIRROR else one

    # Cubed, since most cuts run along an axis: the edge of a view, or of what stands in front.
    cut_u, cut_v, cut_w = _uniform_vector(seed, spec.DRAW, spec.CUT_DIRECTION, real)
    cut_u, cut_v, cut_w = 2 * cut_u - 1, 2 * cut_v - 1, 2 * cut_w - 1
    cut_u, cut_v, cut_w = cut_u * cut_u * cut_u, cut_v * cut_v * cut_v, cut_w * cut_w * cut_w
    far = one * _INFINITY
    left, right, bottom, top, front, back, low, high = far, -far, far, -far, far, -far, far, -far
    start = 0
    while start < total:
        i = tl.minimum(start + lane, total - 1)
        u, v, w = _to_sensor(own + i * CHANNELS, own_frame, UP, flip, heading)
        left, right = _widen(left, right, u)
        bottom, top = _widen(bottom, top, v)
        front, back = _widen(front, back, w)
        low, high = _widen(low, high, u * cut_u + v * cut_v + w * cut_w)
        start += BLOCK
    cut_share = _amount(seed, spec.CUT, chances, strengths, one)
    limit = tl.where(cut_share > 0, high - cut_share * (high - low), far)

    lidar, spacing = _applies(seed, spec.RINGS, chances), 1 / tl.sqrt(count)
    level = _uniform(seed, spec.LEVEL, spec.VIEWS, real)
    views = 1 + (strengths[spec.VIEWS] * level * level).to(tl.int32)
    views = tl.where(lidar, 1, tl.where(_applies(seed, spec.VIEWS, chances), views, 0))
    ground_share = _amount(seed, spec.GROUND, chances, strengths, one) * count / total
    planar_share = ground_share + _amount(seed, spec.WALL, chances, strengths, one) * count / total
    beside_share = _amount(seed, spec.NEIGHBOUR, chances, strengths, one)
    beside_share *= count / tl.load(other_frame + 4)
    margin = spec.MIN_MARGIN + (spec.MAX_MARGIN - spec.MIN_MARGIN) * _draw(seed, spec.MARGIN, one)
    size = spec.MIN_NEIGHBOUR + (1 - spec.MIN_NEIGHBOUR) * _draw(seed, spec.SIZE, one)
    half_u, half_w = (right - left) / 2, (back - front) / 2
    cos, sin = _cos_sin(_draw(seed, spec.SIDE, one) * _TAU)
    reach = 1 / tl.maximum(tl.abs(cos), tl.abs(sin))
    # Half of all ground lies in a few lines, as under a LiDAR's scan.
    lines = tl.floor(spec.MAX_GROUND_LINES * (2 * _draw(seed, spec.LINES, one) - 1) + 1)
    start = 0
    while start < total:
        i, inside = tl.minimum(start + lane, total - 1), start + lane < total
        u, v, w = _to_sensor(own + i * CHANNELS, own_frame, UP, flip, heading)
        role = tl.where(tl.load(distinct + cloud * total + i) > 0, spec.OWN, spec.REPEAT)
        chosen = _uniform(seed, spec.ROLE, i, real)
        x, y, z = _to_sensor(other + i * CHANNELS, other_frame, UP, flip, heading)
        x, z = cos * reach * (half_u + size / 2) + size * x, sin * reach * (half_w + size / 2) + size * z
        y = size * (y + 0.5)
        beside = (tl.abs(x) < half_u + margin) & (tl.abs(z) < half_w + margin) & (y > 0)
        beside &= (tl.load(distinct + donor * total + i) > 0) & (1 - chosen < beside_share)
        u, v, w = _choose(beside, (left + half_u + x, bottom + y, front + half_w + z), (u, v, w))
        role = tl.where(beside, spec.ON_NEIGHBOUR, role)
        x = left - margin + 2 * (half_u + margin) * _uniform(seed, spec.ACROSS, i, real)
        along = _uniform(seed, spec.ALONG, i, real)
        y = bottom + (top - bottom + margin) * along
        u, v, w = _choose(chosen < planar_share, (x, y, back), (u, v, w))
        lined = (tl.floor(along * lines) + _draw(seed, spec.PHASE, one)) / tl.maximum(lines, 1)
        z = front - margin + 2 * (half_w + margin) * tl.where(lines > 0, lined, along)
        u, v, w = _choose(chosen < ground_share, (x, bottom, z), (u, v, w))
        role = tl.where(chosen < planar_share, spec.ON_WALL, role)
        role = tl.where(chosen < ground_share, spec.ON_GROUND, role)
        _store(scene + i * 3, u, v, w, inside)
        tl.store(roles + i, role, inside)
        uncut = (u * cut_u + v * cut_v + w * cut_w > limit) == 0
        # -1 marks a point that no view can keep.
        tl.store(kept + i, tl.where(uncut & (role != spec.REPEAT), (views == 0).to(tl.int32), -1), inside)
        start += BLOCK

    height = _draw(seed, spec.ELEVATION, one)
    elevation = height * tl.where(lidar, spec.LIDAR_ELEVATION * height * height, one * spec.CAMERA_ELEVATION)
    tilt = _cos_sin(elevation)
    width, pitch, phase = spec.PIXEL * spacing, spec.PIXEL * spacing, 0 * one
    laps = 1 + (spec.MAX_LAPS * _draw(seed, spec.LAPS, one)).to(tl.int32)
    thickness = tl.where(lidar, one, _draw(seed, spec.THICKNESS, one))
    thickness = spec.MIN_THICKNESS + (spec.MAX_THICKNESS - spec.MIN_THICKNESS) * thickness
    view, arrays = views, (scene, roles, kept, buffer, total, cells)
    # The first view comes last, as its buffer is read again.
    while view > 0:
        view -= 1
        azimuth = spec.AZIMUTH_SPREAD * (2 * _uniform(seed, spec.VIEW_AZIMUTH, view, real) - 1)
        higher = spec.ELEVATION_SPREAD * (2 * _uniform(seed, spec.VIEW_ELEVATION, view, real) - 1)
        angles = tl.where(view > 0, azimuth, 0), elevation + tl.where(view > 0, higher, 0)
        _look(arrays, angles, (width, pitch, phase), thickness * spacing)
    if lidar:
        level = _uniform(seed, spec.LEVEL, spec.RINGS, real)
        rings = spec.MIN_RINGS * tl.exp(level * tl.log(one * strengths[spec.RINGS] / spec.MIN_RINGS))
        pitch = ((top - bottom) * tilt[0] + (back - front) * tilt[1]) / rings
        pitch = tl.minimum(tl.maximum(pitch, spec.MIN_PITCH * spacing), spec.MAX_PITCH * spacing)
        aspect = tl.exp(_draw(seed, spec.ASPECT, one) * tl.log(one * spec.MAX_ASPECT / spec.MIN_ASPECT))
        step = tl.minimum(pitch / (spec.MIN_ASPECT * aspect), spec.MAX_STEP * spacing)
        area = spec.MIN_CELL * spec.MIN_CELL / count
        width = tl.maximum(step, area / tl.minimum(pitch, 2 * spec.BEAM * spacing))
        phase, laps = pitch * _draw(seed, spec.PHASE, one), (width / step + 0.5).to(tl.int32)
        _keep_returns(arrays, tilt, (width, pitch, phase), spacing)
    grid = width, pitch, phase
    tl.debug_barrier()

    survivors, spared = _list_survivors(roles, kept, order, total)
    fewest = strengths[spec.SPARSE]
    thinned = _applies(seed, spec.SPARSE, chances) & (survivors > fewest)
    share = tl.exp(_uniform(seed, spec.LEVEL, spec.SPARSE, real) * tl.log(one * fewest / survivors))
    survivors = tl.where(thinned, (survivors * share).to(tl.int32), survivors)
    # A cloud that was mostly padding is too sparse to say where its surface runs.
    laps = tl.where(spared | thinned | (views == 0) | (2 * count < total), 1, laps)
    snaps, sigma = lidar & (spared == 0), _amount(seed, spec.NOISE, chances, strengths, one)
    start = 0
    while start < total:
        slot, inside = start + lane, start + lane < total
        rank, lap = slot % survivors, slot // survivors
        i = tl.load(order + rank)
        u, v, depth = _measured(scene + i * 3, tilt, grid, snaps)
        sideways = tl.where(snaps, 1, lap & 1)
        cell = _cell(u, v, grid, cells, sideways, 1 - sideways)
        key = tl.load(buffer + cell, (lap > 0) & (lap < laps), spec.EMPTY, volatile=True)
        x, y, z = _measured(scene + (key & 0xFFFFFFFF) * 3, tilt, grid, snaps)
        x, y, z = x - u, y - v, z - depth
        between = (key != spec.EMPTY) & (x * x + y * y + z * z < spec.REACH * spec.REACH * width * width)
        part = tl.where(snaps, one * lap / laps, spec.MAX_BETWEEN * _uniform(seed, spec.BETWEEN, slot, real))
        u, v, depth = _choose(between, (u + part * x, v + part * y, depth + part * z), (u, v, depth))
        original = tl.where(between, slot, rank)
        u += spec.LATERAL_NOISE * _error(seed, 0, original, sigma)
        v += spec.LATERAL_NOISE * _error(seed, 1, original, sigma)
        v, w = _spin(v, depth + _error(seed, 2, original, sigma), tilt[0], -tilt[1])
        u, w = _spin(u, w, heading[0], -heading[1])
        target, role = scanned + slot * CHANNELS, tl.load(roles + i)
        _store_upright(target, u, v, w, inside, UP)
        tl.store(fresh + slot, (original == slot).to(tl.int32), inside)
        origin = tl.load(sources + cloud * total + i, role == spec.OWN, -1)
        tl.store(origins + cloud * total + slot, origin, inside)
        source = tl.where(role == spec.OWN, own, other) + i * CHANNELS
        _carry(source, target, inside, CHANNELS, NORMALS)
        if NORMALS:
            source += NORMALS
            u, v, w = flip * tl.load(source + ACROSS), tl.load(source + UP), tl.load(source + ALONG)
            u, v, w = _choose(role == spec.ON_GROUND, (0 * one, one, 0 * one), (u, v, w))
            u, v, w = _choose(role == spec.ON_WALL, (heading[1], 0 * one, -heading[0]), (u, v, w))
            _store_upright(target + NORMALS, u, v, w, inside, UP)
        start += BLOCK
    tl.debug_barrier()

    scale = tl.load(own_frame + 3)
    if FRAME:
        cx, cy, cz, radius, _ = _frame(scanned, fresh, total, (one, one, one), CHANNELS)
        tl.store(scales + cloud, 1 / (radius * scale))
        tl.debug_barrier()
    else:
        cx, cy, cz = _load(own_frame, None)
        tl.store(scales + cloud, one)
    start = 0
    while start < total:
        row, inside = scanned + (start + lane) * CHANNELS, start + lane < total
        x, y, z = _load(row, inside)
        if FRAME:
            _store(row, (x - cx) / radius, (y - cy) / radius, (z - cz) / radius, inside)
        else:
            _store(row, x * scale + cx, y * scale + cy, z * scale + cz, inside)
        start += BLOCK


@triton.jit
def _draw(seed: tl.tensor, which: tl.tensor, like: tl.tensor) -> tl.tensor:
    return _uniform(seed, spec.DRAW, which, like.dtype)


@triton.jit
def _applies(seed: tl.tensor, KIND: tl.constexpr, chances: tl.tuple) -> tl.tensor:
    return _uniform(seed, spec.APPLIED, KIND, tl.float32) < chances[KIND]


@triton.jit
def _amount(
    seed: tl.tensor, KIND: tl.constexpr, chances: tl.tuple, strengths: tl.tuple, one: tl.tensor
) -> tl.tensor:
    return one * _applies(seed, KIND, chances) * strengths[KIND] * _uniform(seed, spec.LEVEL, KIND, one.dtype)


@triton.jit
def _error(seed: tl.tensor, axis: tl.tensor, slot: tl.tensor, sigma: tl.tensor) -> tl.tensor:
    word = _bits(seed, axis + spec.ERROR, slot)
    return (((word >> 16) + (word & 0xFFFF)).to(tl.int32) - 0xFFFF) * (sigma * spec.ERROR_UNIT)


@triton.jit
def _word(value: tl.tensor) -> tl.tensor:
    """The same for equal floats, zeros of either sign too."""
    bits = tl.where(value == 0, 0, value.to(tl.float64).to(tl.int64, bitcast=True))
    return (bits ^ bits >> 32).to(tl.uint32)


@triton.jit
def _to_sensor(
    rows: tl.tensor, frame: tl.tensor, UP: tl.constexpr, flip: tl.tensor, heading: tl.tuple
) -> tuple:
    u = tl.load(rows + (UP + 2) % 3) - tl.load(frame + (UP + 2) % 3)
    w = tl.load(rows + (UP + 1) % 3) - tl.load(frame + (UP + 1) % 3)
    u, w = _spin(flip * u, w, heading[0], heading[1])
    scale = 1 / tl.load(frame + 3)
    return u * scale, (tl.load(rows + UP) - tl.load(frame + UP)) * scale, w * scale


@triton.jit
def _store_upright(
    rows: tl.tensor, u: tl.tensor, v: tl.tensor, w: tl.tensor, mask: tl.tensor, UP: tl.constexpr
) -> None:
    tl.store(rows + (UP + 2) % 3, u, mask)
    tl.store(rows + UP, v, mask)
    tl.store(rows + (UP + 1) % 3, w, mask)


@triton.jit
def _clear(buffer: tl.tensor, cells: tl.tensor) -> None:
    start = 0
    while start < cells:
        cell = start + tl.arange(0, BLOCK)
        tl.store(buffer + cell, tl.full((BLOCK,), spec.EMPTY, tl.int64), cell < cells)
        start += BLOCK
    tl.debug_barrier()


@triton.jit
def _cell(
    u: tl.tensor, v: tl.tensor, grid: tl.tuple, cells: tl.tensor, right: tl.tensor, above: tl.tensor
) -> tl.tensor:
    column = tl.floor((u + spec.FIELD) / grid[0]).to(tl.int32) + right
    line = tl.floor((v + spec.FIELD - grid[2]) / grid[1]).to(tl.int32) + above
    cell = (line * ((2 * spec.FIELD / grid[0]).to(tl.int32) + 2) + column) % cells
    return tl.where(cell < 0, cell + cells, cell)


@triton.jit
def _key(depth: tl.tensor, i: tl.tensor) -> tl.tensor:
    return tl.floor(depth * spec.DEPTH_STEPS).to(tl.int32).to(tl.int64) << 32 | i


@triton.jit
def _look(arrays: tl.tuple, angles: tl.tuple, grid: tl.tuple, thickness: tl.tensor) -> None:
    """Also keep what one view sees."""
    scene, roles, kept, buffer, total, cells = arrays
    heading, tilt = _cos_sin(angles[0]), _cos_sin(angles[1])
    _clear(buffer, cells)
    for reads in tl.static_range(2):
        start = 0
        while start < total:
            i = start + tl.arange(0, BLOCK)
            present = tl.load(roles + i, i < total, spec.REPEAT) != spec.REPEAT
            u, v, w = _load_block(scene, start, total, 3)
            u, w = _spin(u, w, heading[0], heading[1])
            v, depth = _spin(v, w, tilt[0], tilt[1])
            cell, key = _cell(u, v, grid, cells, 0, 0), _key(depth, i)
            if reads:
                # Volatile: the atomics went past this processor's cache.
                front = tl.load(buffer + cell, volatile=True)
                for sideways in tl.static_range(2):
                    first = tl.load(buffer + _cell(u, v, grid, cells, sideways, 1 - sideways), volatile=True)
                    last = tl.load(buffer + _cell(u, v, grid, cells, -sideways, sideways - 1), volatile=True)
                    front = tl.minimum(front, tl.maximum(first, last))
                seen = (key >> 32) - (front >> 32) < thickness * spec.DEPTH_STEPS
                tl.store(kept + i, 1, seen & (tl.load(kept + i, present, -1) == 0))
            else:
                tl.atomic_min(buffer + cell, key, present, scope="cta")
            start += BLOCK
        tl.debug_barrier()


@triton.jit
def _measured(rows: tl.tensor, tilt: tl.tuple, grid: tl.tuple, snaps: tl.tensor) -> tuple:
    """Two coordinates in the first view's image, moved to the nearest beam if it `snaps`, and the depth."""
    u, v, w = _load(rows, None)
    v, depth = _spin(v, w, tilt[0], tilt[1])
    start = grid[2] - spec.FIELD
    beam_u = (tl.floor((u + spec.FIELD) / grid[0]) + 0.5) * grid[0] - spec.FIELD
    beam_v = (tl.floor((v - start) / grid[1]) + 0.5) * grid[1] + start
    return tl.where(snaps, beam_u, u), tl.where(snaps, beam_v, v), depth


@triton.jit
def _keep_returns(arrays: tl.tuple, tilt: tl.tuple, grid: tl.tuple, spacing: tl.tensor) -> None:
    """Keep only the nearest point within each beam."""
    scene, _roles, kept, buffer, total, cells = arrays
    _clear(buffer, cells)
    for reads in tl.static_range(2):
        start = 0
        while start < total:
            i = start + tl.arange(0, BLOCK)
            rows = scene + tl.minimum(i, total - 1) * 3
            u, v, depth = _measured(rows, tilt, grid, False)
            beam_u, beam_v, _ = _measured(rows, tilt, grid, True)
            hit = tl.maximum(tl.abs(u - beam_u), tl.abs(v - beam_v)) < spec.BEAM * spacing
            hit &= tl.load(kept + i, i < total, 0) > 0
            cell = buffer + _cell(u, v, grid, cells, 0, 0)
            if reads:
                nearest = tl.load(cell, volatile=True) & 0xFFFFFFFF
                tl.store(kept + i, (hit & (nearest == i)).to(tl.int32), i < total)
            else:
                tl.atomic_min(cell, _key(depth, i), hit, scope="cta")
            start += BLOCK
        tl.debug_barrier()


@triton.jit
def _list_survivors(roles: tl.tensor, kept: tl.tensor, order: tl.tensor, total: tl.tensor) -> tuple:
    """Write their rows to `order`. Returns their number, and whether the scan had to spare the cloud."""
    own, survivors = 0, 0
    for writes in tl.static_range(2):
        start = 0
        while start < total:
            i = start + tl.arange(0, BLOCK)
            role, stays = tl.load(roles + i, i < total, spec.REPEAT), tl.load(kept + i, i < total, 0) > 0
            if writes:
                stays = tl.where(own < spec.MIN_POINTS, role != spec.REPEAT, stays)
                tl.store(order + survivors + tl.cumsum(stays.to(tl.int32)) - 1, i, stays)
                survivors += tl.sum(stays.to(tl.int32))
            else:
                own += tl.sum((stays & (role == spec.OWN)).to(tl.int32))
            start += BLOCK
    tl.debug_barrier()
    return survivors, own < spec.MIN_POINTS


def scan(
    points: Tensor, sources: Tensor, seeds: Tensor, options: DamageOptions
) -> tuple[Tensor, Tensor, Tensor]:
    batch, total, channels = points.shape
    cells = spec.buffer_size(total)
    distinct, marks = (points.new_empty((batch, rows, total), dtype=torch.int32) for rows in (1, 4))
    frames, scene = points.new_empty((batch, 5)), points.new_empty((batch, total, 3))
    buffer = sources.new_empty((batch, cells))
    outputs = torch.empty_like(points), torch.empty_like(sources), points.new_empty(batch)
    settings = {"CHANNELS": channels, "num_warps": WARPS}
    measure[(batch,)]((points, distinct, frames, buffer), total, cells, **settings)
    tensors = points, sources, seeds, distinct, frames, buffer, scene, marks, *outputs
    numbers = batch, total, cells, tuple(options.chances), tuple(options.strengths)
    settings |= {"UP": options.up, "NORMALS": options.normals}
    scan_clouds[(batch,)](tensors, *numbers, MIRROR=options.mirror, FRAME=options.frame, **settings)
    return outputs
