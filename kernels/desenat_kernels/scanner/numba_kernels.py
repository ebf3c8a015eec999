"""The scanner in numba. `spec` states what an engine does."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.damage import numba_kernels as shared
from desenat_kernels.damage.numba_kernels import Vector, _bits, _box, _measure, _put, _signed, _uniform
from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.scanner import spec
from desenat_kernels.simd import cached_jit, helper

Angle = tuple[float, float]  # its cosine and sine
Box = tuple[Vector, Vector]
Grid = tuple[float, float, float]  # a cell's width and height, and where the first row of cells starts


def scan(points: Tensor, sources: Tensor, seeds: Tensor, options: DamageOptions) -> tuple[Tensor, ...]:
    arrays, cells = (points.numpy(), sources.numpy(), seeds.numpy()), spec.buffer_size(points.shape[1])
    return tuple(map(torch.from_numpy, _scan(*arrays, shared._with_arrays(options), cells)))


@cached_jit
def _scan(points: NDArray, sources: NDArray, seeds: NDArray, options: DamageOptions, cells: int) -> tuple:
    (batch, total, channels), (chances, strengths, up, normals, _, mirror, frame) = points.shape, options
    scanned, origins, scales = np.empty_like(points), np.empty_like(sources), np.ones(batch, points.dtype)
    distinct, frames, buffer = _first_copies(points), np.empty((batch, 5)), np.empty(cells, np.int64)
    for cloud in range(batch):
        _measure(points[cloud], distinct[cloud], frames[cloud])
    scene, row, own_frame = np.empty((total, 3)), np.empty((total, 3)), np.empty(5)
    roles, order = np.empty(total, np.uint8), np.empty(total, np.int64)
    kept, fresh = np.empty(total, np.bool_), np.empty(total, np.bool_)
    levels, amounts = np.empty(len(chances)), np.empty(len(chances))
    for cloud in range(batch):
        seed, count = seeds[cloud], frames[cloud, 4]
        # -1 marks a kind that spares the cloud.
        for kind in range(len(chances)):
            applies = _uniform(seed, spec.APPLIED, kind) < chances[kind]
            levels[kind] = _uniform(seed, spec.LEVEL, kind) if applies else -1
            amounts[kind] = max(levels[kind], 0) * strengths[kind]
        heading = _angle(2 * math.pi * _draw(seed, spec.AZIMUTH))
        flip = -1.0 if mirror and _draw(seed, spec.MIRROR) < 0.5 else 1.0
        for i in range(total):
            _put(scene, i, _to_sensor(points[cloud], i, frames[cloud], up, flip, heading))
            roles[i] = spec.OWN if distinct[cloud, i] else spec.REPEAT
        low, high = box = _box(scene)
        direction, limit = _cutting_plane(scene, seed, amounts[spec.CUT])
        donor = shared._integer(seed, spec.DRAW, spec.DONOR, batch)
        if amounts[spec.NEIGHBOUR] > 0:
            for i in range(total):
                _put(row, i, _to_sensor(points[donor], i, frames[donor], up, flip, heading))
            share = amounts[spec.NEIGHBOUR] * count / frames[donor, 4]
            _add_neighbour(scene, roles, row, distinct[donor], seed, share, box)
        ground, wall = amounts[spec.GROUND] * count / total, amounts[spec.WALL] * count / total
        _add_planes(scene, roles, seed, ground, wall, box)

        lidar, spacing, height = levels[spec.RINGS] >= 0, 1 / math.sqrt(count), _draw(seed, spec.ELEVATION)
        elevation = spec.LIDAR_ELEVATION * height**3 if lidar else spec.CAMERA_ELEVATION * height
        tilt, grid = _angle(elevation), (spec.PIXEL * spacing, spec.PIXEL * spacing, 0.0)
        cameras = 1 + int(amounts[spec.VIEWS] * levels[spec.VIEWS]) if levels[spec.VIEWS] >= 0 else 0
        views = 1 if lidar else cameras
        thickness = 1.0 if lidar else _draw(seed, spec.THICKNESS)
        thickness = spec.MIN_THICKNESS + (spec.MAX_THICKNESS - spec.MIN_THICKNESS) * thickness
        laps = 1 + int(spec.MAX_LAPS * _draw(seed, spec.LAPS))
        for i in range(total):
            kept[i] = views == 0 and roles[i] != spec.REPEAT
        # The first view comes last, as its buffer is read again.
        for view in range(views - 1, -1, -1):
            further = min(view, 1)
            azimuth = further * spec.AZIMUTH_SPREAD * _signed(seed, spec.VIEW_AZIMUTH, view)
            pitch = elevation + further * spec.ELEVATION_SPREAD * _signed(seed, spec.VIEW_ELEVATION, view)
            kept |= _seen(scene, roles, buffer, _angle(azimuth), _angle(pitch), grid, thickness * spacing)
        if amounts[spec.CUT] > 0:
            for i in range(total):
                kept[i] &= _dot(scene, i, direction) <= limit
        if lidar:
            extent = (high[1] - low[1]) * tilt[0] + (high[2] - low[2]) * tilt[1]
            rings = spec.MIN_RINGS * (strengths[spec.RINGS] / spec.MIN_RINGS) ** levels[spec.RINGS]
            grid, laps = _beams(seed, extent / rings, spacing)
            _keep_returns(scene, kept, buffer, tilt, grid, spec.BEAM * spacing)

        own = survivors = 0
        for i in range(total):
            own += kept[i] & (roles[i] == spec.OWN)
        spared = own < spec.MIN_POINTS
        for i in range(total):
            order[survivors] = i
            survivors += roles[i] != spec.REPEAT if spared else kept[i]
        thinned = levels[spec.SPARSE] >= 0 and survivors > strengths[spec.SPARSE]
        if thinned:
            survivors = int(survivors * (strengths[spec.SPARSE] / survivors) ** levels[spec.SPARSE])
        # A cloud that was mostly padding is too sparse to say where its surface runs.
        if spared or thinned or views == 0 or 2 * count < total:
            laps = 1
        snaps, sigma = lidar and not spared, amounts[spec.NOISE]
        _fill(row, fresh, scene, order[:survivors], buffer, seed, (tilt, grid, snaps, laps, sigma))

        scale, (x, y, z) = frames[cloud, 3], (frames[cloud, 0], frames[cloud, 1], frames[cloud, 2])
        own_frame[:] = 0
        if frame:
            _measure(row, fresh, own_frame)
            scale, x, y, z = 1 / own_frame[3], 0.0, 0.0, 0.0
            scales[cloud] = scale / frames[cloud, 3]
        centre, rank, out = (x, y, z), 0, scanned[cloud]
        across, along = (up + 2) % 3, (up + 1) % 3
        shift_u, shift_v, shift_w = centre[across], centre[up], centre[along]
        for slot in range(total):
            i = order[rank]
            rank = rank + 1 if rank + 1 < survivors else 0
            u, w = _spin(row[slot, 0] - own_frame[0], row[slot, 2] - own_frame[2], (heading[0], -heading[1]))
            out[slot, across], out[slot, along] = u * scale + shift_u, w * scale + shift_w
            out[slot, up] = (row[slot, 1] - own_frame[1]) * scale + shift_v
            origins[cloud, slot] = sources[cloud, i] if roles[i] == spec.OWN else -1
            for channel in range(3, channels):
                out[slot, channel] = points[cloud if roles[i] == spec.OWN else donor, i, channel]
            if normals:
                normal = out[slot, normals : normals + 3]
                normal[across] *= flip
                if roles[i] == spec.ON_GROUND:
                    normal[across], normal[up], normal[along] = 0, 1, 0
                elif roles[i] == spec.ON_WALL:
                    normal[across], normal[up], normal[along] = heading[1], 0, -heading[0]
    return scanned, origins, scales


@helper
def _draw(seed: int, which: int) -> float:
    return _uniform(seed, spec.DRAW, which)


@helper
def _angle(radians: float) -> Angle:
    return math.cos(radians), math.sin(radians)


@helper
def _spin(u: float, v: float, angle: Angle) -> tuple[float, float]:
    return u * angle[0] + v * angle[1], v * angle[0] - u * angle[1]


@helper
def _dot(rows: NDArray, i: int, vector: Vector) -> float:
    return rows[i, 0] * vector[0] + rows[i, 1] * vector[1] + rows[i, 2] * vector[2]


def first_copies(clouds: Tensor) -> Tensor:
    return torch.from_numpy(_first_copies(clouds.numpy()))


@cached_jit
def _first_copies(clouds: NDArray) -> NDArray:
    """By a hash table of rows."""
    first, table = np.empty(clouds.shape[:2], np.bool_), np.empty(4 * clouds.shape[1], np.int32)
    for row, cloud in enumerate(clouds):
        table[:] = -1
        for i in range(len(cloud)):
            x, y, z = cloud[i, 0], cloud[i, 1], cloud[i, 2]
            bits = np.float64(x + math.pi * y + math.e * z + 0.0).view(np.int64)
            place = shared._mix(bits ^ bits >> 32) * len(table) >> 32
            j = table[place]
            while j >= 0 and (cloud[j, 0], cloud[j, 1], cloud[j, 2]) != (x, y, z):
                place = place + 1 if place + 1 < len(table) else 0
                j = table[place]
            first[row, i] = j < 0
            table[place] = i if j < 0 else j
    return first


@helper
def _to_sensor(cloud: NDArray, i: int, frame: NDArray, up: int, flip: float, heading: Angle) -> Vector:
    across, along, scale = (up + 2) % 3, (up + 1) % 3, 1 / frame[3]
    u, w = _spin(flip * (cloud[i, across] - frame[across]), cloud[i, along] - frame[along], heading)
    return u * scale, (cloud[i, up] - frame[up]) * scale, w * scale


@helper
def _cutting_plane(scene: NDArray, seed: int, share: float) -> tuple[Vector, float]:
    # Cubed, since most cuts run along an axis: the edge of a view, or of what stands in front.
    u, v, w = shared._signed_vector(seed, spec.DRAW, 1.0, spec.CUT_DIRECTION)
    direction = u**3, v**3, w**3
    low, high = np.inf, -np.inf
    for i in range(len(scene) if share > 0 else 0):
        low, high = min(low, _dot(scene, i, direction)), max(high, _dot(scene, i, direction))
    return direction, high - share * (high - low)


@helper
def _margin(seed: int) -> float:
    return spec.MIN_MARGIN + (spec.MAX_MARGIN - spec.MIN_MARGIN) * _draw(seed, spec.MARGIN)


@helper
def _add_neighbour(
    scene: NDArray, roles: NDArray, other: NDArray, distinct: NDArray, seed: int, share: float, box: Box
) -> None:
    low, high = box
    size, margin = spec.MIN_NEIGHBOUR + (1 - spec.MIN_NEIGHBOUR) * _draw(seed, spec.SIZE), _margin(seed)
    cos, sin = _angle(2 * math.pi * _draw(seed, spec.SIDE))
    middle_u, half_u = (high[0] + low[0]) / 2, (high[0] - low[0]) / 2
    middle_w, half_w = (high[2] + low[2]) / 2, (high[2] - low[2]) / 2
    reach = 1 / max(abs(cos), abs(sin))
    at_u, at_w = cos * reach * (half_u + size / 2), sin * reach * (half_w + size / 2)
    for i in range(len(scene)):
        u, v, w = at_u + size * other[i, 0], size * (other[i, 1] + 0.5), at_w + size * other[i, 2]
        inside = (abs(u) < half_u + margin) & (abs(w) < half_w + margin) & (v > 0)
        if inside & distinct[i] & (1 - _uniform(seed, spec.ROLE, i) < share):
            _put(scene, i, (middle_u + u, low[1] + v, middle_w + w))
            roles[i] = spec.ON_NEIGHBOUR


@helper
def _add_planes(scene: NDArray, roles: NDArray, seed: int, ground: float, wall: float, box: Box) -> None:
    low, high = box
    # Half of all ground lies in a few lines, as under a LiDAR's scan.
    margin, lines = _margin(seed), int(spec.MAX_GROUND_LINES * _signed(seed, spec.DRAW, spec.LINES) + 1)
    for i in range(len(scene) if ground + wall > 0 else 0):
        role = _uniform(seed, spec.ROLE, i)
        if role < ground + wall:
            u = low[0] - margin + (high[0] - low[0] + 2 * margin) * _uniform(seed, spec.ACROSS, i)
            along = _uniform(seed, spec.ALONG, i)
            if role < ground:
                if lines > 0:
                    along = (int(along * lines) + _draw(seed, spec.PHASE)) / lines
                _put(scene, i, (u, low[1], low[2] - margin + (high[2] - low[2] + 2 * margin) * along))
            else:
                _put(scene, i, (u, low[1] + (high[1] - low[1] + margin) * along, high[2]))
            roles[i] = spec.ON_GROUND if role < ground else spec.ON_WALL


@helper
def _image(scene: NDArray, i: int, tilt: Angle) -> Vector:
    """Two coordinates in the first view's image, and the depth."""
    return (scene[i, 0], *_spin(scene[i, 1], scene[i, 2], tilt))


@helper
def _columns(grid: Grid) -> int:
    return int(2 * spec.FIELD / grid[0]) + 2


@helper
def _cell(u: float, v: float, grid: Grid, cells: int, right: int = 0, above: int = 0) -> int:
    column = math.floor((u + spec.FIELD) * (1 / grid[0]))
    line = math.floor((v + spec.FIELD - grid[2]) * (1 / grid[1]))
    cell = (line + above) * _columns(grid) + column + right
    return cell if 0 <= cell < cells else cell % cells


@helper
def _key(depth: float, i: int) -> int:
    return math.floor(depth * spec.DEPTH_STEPS) << 32 | i


@cached_jit
def _seen(
    scene: NDArray, roles: NDArray, buffer: NDArray, heading: Angle, tilt: Angle, grid: Grid, thickness: float
) -> NDArray:
    """What one view sees."""
    places, keys, seen = np.empty(len(scene), np.int64), np.empty(len(scene), np.int64), roles != spec.REPEAT
    buffer[:] = spec.EMPTY
    for i in range(len(scene)):
        u, w = _spin(scene[i, 0], scene[i, 2], heading)
        v, depth = _spin(scene[i, 1], w, tilt)
        places[i] = _cell(u, v, grid, len(buffer))
        keys[i] = spec.EMPTY if roles[i] == spec.REPEAT else _key(depth, i)
        buffer[places[i]] = min(buffer[places[i]], keys[i])
    limit, columns = thickness * spec.DEPTH_STEPS, _columns(grid)
    for i in range(len(scene)):
        # Negative indices wrap, as cells do.
        cell, cells = places[i], len(buffer)
        front = min(buffer[cell], max(buffer[cell - 1], buffer[cell + 1 - cells]))
        front = min(front, max(buffer[cell - columns], buffer[cell + columns - cells]))
        seen[i] &= (keys[i] >> 32) - (front >> 32) < limit
    return seen


@helper
def _beams(seed: int, pitch: float, spacing: float) -> tuple[Grid, int]:
    """Cells wide enough to hold one of the cloud's points, and how many of the LiDAR's each stands for."""
    pitch = min(max(pitch, spec.MIN_PITCH * spacing), spec.MAX_PITCH * spacing)
    step = pitch / (spec.MIN_ASPECT * (spec.MAX_ASPECT / spec.MIN_ASPECT) ** _draw(seed, spec.ASPECT))
    step = min(step, spec.MAX_STEP * spacing)
    width = max(step, (spec.MIN_CELL * spacing) ** 2 / min(pitch, 2 * spec.BEAM * spacing))
    return (width, pitch, pitch * _draw(seed, spec.PHASE)), int(width / step + 0.5)


@helper
def _on_beam(u: float, v: float, grid: Grid) -> tuple[float, float]:
    start = grid[2] - spec.FIELD
    return (
        (math.floor((u + spec.FIELD) * (1 / grid[0])) + 0.5) * grid[0] - spec.FIELD,
        (math.floor((v - start) * (1 / grid[1])) + 0.5) * grid[1] + start,
    )


@helper
def _keep_returns(
    scene: NDArray, kept: NDArray, buffer: NDArray, tilt: Angle, grid: Grid, beam: float
) -> None:
    """Keep only the nearest point within each beam."""
    buffer[:] = spec.EMPTY
    for i in range(len(scene)):
        if kept[i]:
            u, v, depth = _image(scene, i, tilt)
            beam_u, beam_v = _on_beam(u, v, grid)
            if max(abs(u - beam_u), abs(v - beam_v)) < beam:
                cell = _cell(u, v, grid, len(buffer))
                buffer[cell] = min(buffer[cell], _key(depth, i))
    kept[:] = False
    for key in buffer:
        kept[key & 0xFFFFFFFF] |= key != spec.EMPTY


@helper
def _measured(scene: NDArray, i: int, tilt: Angle, grid: Grid, snaps: bool) -> Vector:
    u, v, depth = _image(scene, i, tilt)
    return (*_on_beam(u, v, grid), depth) if snaps else (u, v, depth)


@helper
def _error(seed: int, axis: int, slot: int) -> float:
    word = _bits(seed, spec.ERROR + axis, slot)
    return ((word >> 16) + (word & 0xFFFF) - 0xFFFF) * spec.ERROR_UNIT


@helper
def _fill(
    row: NDArray, fresh: NDArray, scene: NDArray, order: NDArray, buffer: NDArray, seed: int, sensor: tuple
) -> None:
    tilt, grid, snaps, laps, sigma = sensor
    rank = lap = 0
    for slot in range(len(row)):
        fresh[slot] = lap == 0
        if lap < laps:
            u, v, depth = _measured(scene, order[rank], tilt, grid, snaps)
            if lap > 0:
                right = 1 if snaps else lap & 1
                key = buffer[_cell(u, v, grid, len(buffer), right, 1 - right)]
                if key != spec.EMPTY:
                    x, y, z = _measured(scene, key & 0xFFFFFFFF, tilt, grid, snaps)
                    x, y, z = x - u, y - v, z - depth
                    fresh[slot] = x * x + y * y + z * z < (spec.REACH * grid[0]) ** 2
                    share = lap / laps if snaps else spec.MAX_BETWEEN * _uniform(seed, spec.BETWEEN, slot)
                    u, v, depth = u + share * x, v + share * y, depth + share * z
        if fresh[slot]:
            if sigma > 0:
                u += spec.LATERAL_NOISE * sigma * _error(seed, 0, slot)
                v += spec.LATERAL_NOISE * sigma * _error(seed, 1, slot)
                depth += sigma * _error(seed, 2, slot)
            _put(row, slot, (u, *_spin(v, depth, (tilt[0], -tilt[1]))))
        else:
            _put(row, slot, (row[rank, 0], row[rank, 1], row[rank, 2]))
        rank, lap = (rank + 1, lap) if rank + 1 < len(order) else (0, lap + 1)
