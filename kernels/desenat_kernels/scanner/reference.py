"""The scanner in plain torch, for float32 or float64 points. `spec` states what an engine does."""

import math

import torch
from torch import Tensor

from desenat_kernels.clouds import gather_points
from desenat_kernels.damage.reference import Streams, _rotate, _with_channels
from desenat_kernels.damage.spec import DamageOptions
from desenat_kernels.geometry.distinct import distinct_points
from desenat_kernels.scanner import spec

Grid = tuple[Tensor, Tensor, Tensor | float]  # a cell's width and height, and where the first row starts


class _Draws(Streams):
    """What each cloud draws, as `(B, 1)` columns."""

    APPLIED = spec.APPLIED

    def __call__(self, which: int, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * self.one(spec.DRAW, which)

    def amount(self, kind: int) -> Tensor:
        return self.strength(kind) * self.one(spec.LEVEL, kind)


def first_copies(clouds: Tensor) -> Tensor:
    firsts = distinct_points(clouds[..., :3].detach())[0]
    return torch.zeros_like(firsts, dtype=torch.bool).scatter(1, firsts, True)


def scan(
    points: Tensor, sources: Tensor, seeds: Tensor, options: DamageOptions
) -> tuple[Tensor, Tensor, Tensor]:
    batch, total, _ = points.shape
    short, long = range(spec.APPLIED, spec.ROLE), range(spec.ROLE, spec.ERROR + 3)
    draws, up = _Draws(seeds, options, points, short, long), options.up
    distinct = first_copies(points)
    centre, radius = _measure(points[..., :3], distinct)
    count = distinct.sum(1, keepdim=True).to(points.dtype)
    heading, flip = draws(spec.AZIMUTH, 0, math.tau), torch.ones_like(count)
    if options.mirror:
        flip = flip.where(draws(spec.MIRROR) >= 0.5, -1)
    donors = draws.integers(spec.DRAW, spec.DRAWS, batch)[:, spec.DONOR]
    unit = ((points[..., :3] - centre) / radius).roll(1 - up, 2)
    own, other = (_yaw(_mirrored(each, flip), heading) for each in (unit, unit[donors]))
    shares = [draws.amount(kind) * count / total for kind in (spec.GROUND, spec.WALL)]
    shares.append(draws.amount(spec.NEIGHBOUR) * count / count[donors])
    scene, ground, wall, added = _surround(own, other, distinct[donors], shares, draws)

    lidar, spacing, height = draws.applies(spec.RINGS), count.rsqrt(), draws(spec.ELEVATION)
    elevation = torch.where(lidar, spec.LIDAR_ELEVATION * height**3, spec.CAMERA_ELEVATION * height)
    further = (draws.amount(spec.VIEWS) * draws.one(spec.LEVEL, spec.VIEWS)).long()
    views = (draws.applies(spec.VIEWS) + further).masked_fill(lidar, 1)
    thickness = draws(spec.THICKNESS, spec.MIN_THICKNESS, spec.MAX_THICKNESS)
    thickness = thickness.masked_fill(lidar, spec.MAX_THICKNESS) * spacing * spec.DEPTH_STEPS
    present, image = distinct | added, _tilt(scene, elevation)
    kept, pixels = present & (views == 0), (spec.PIXEL * spacing, spec.PIXEL * spacing, 0.0)
    # The first view comes last, as its buffer is read again.
    for view in reversed(range(max(1, math.ceil(options.strengths[spec.VIEWS])))):
        azimuth = min(view, 1) * spec.AZIMUTH_SPREAD * (2 * draws.one(spec.VIEW_AZIMUTH, view) - 1)
        pitch = min(view, 1) * spec.ELEVATION_SPREAD * (2 * draws.one(spec.VIEW_ELEVATION, view) - 1)
        seen = _tilt(_yaw(scene, azimuth), elevation + pitch)
        buffer = _render(seen, present, pixels)
        kept = kept | present & (view < views) & (_behind(seen, buffer, pixels) < thickness)
    kept = kept & ~((draws.amount(spec.CUT) > 0) & _beyond_cut(scene, own, draws))

    sides = own.amax(1) - own.amin(1)
    extent = sides[:, 1:2] * elevation.cos() + sides[:, 2:] * elevation.sin()
    ratio = options.strengths[spec.RINGS] / spec.MIN_RINGS
    rings = spec.MIN_RINGS * ratio ** draws.one(spec.LEVEL, spec.RINGS)
    beams, laps = _beams(extent / rings, spacing, draws)
    snapped = _on_beam(image, beams)
    hit = kept & ((image - snapped).abs().amax(2) < spec.BEAM * spacing)
    returns = _render(image, hit, beams)
    nearest = returns.gather(1, _cells(image, beams)) & 0xFFFFFFFF
    slots = torch.arange(total, device=points.device)
    kept = (hit & (nearest == slots)).where(lidar, kept)

    spared = (kept & ~added).sum(1, keepdim=True) < spec.MIN_POINTS
    kept = present.where(spared, kept)
    survivors, least = kept.sum(1, keepdim=True).to(points.dtype), options.strengths[spec.SPARSE]
    thinned = draws.applies(spec.SPARSE) & (survivors > least)
    fewer = survivors * (least / survivors) ** draws.one(spec.LEVEL, spec.SPARSE)
    survivors = fewer.where(thinned, survivors).long()
    laps = laps.where(lidar, 1 + draws(spec.LAPS, 0, spec.MAX_LAPS).floor())
    # A cloud that was mostly padding is too sparse to say where its surface runs.
    laps = laps.masked_fill(spared | thinned | (views == 0) | (2 * count < total), 1)

    snaps, rank, lap = lidar & ~spared, slots % survivors, slots // survivors
    rows = (~kept).byte().argsort(dim=1, stable=True).gather(1, rank)
    image = snapped.where(snaps[..., None], image)
    row = gather_points(image, rows)
    beside = returns.gather(1, _cells(row, beams, 1))
    partners = beside.where(snaps, buffer.gather(1, _cells(row, pixels, lap & 1, 1 - (lap & 1))))
    steps = gather_points(image, partners & 0xFFFFFFFF) - row
    near = steps.square().sum(2) < (spec.REACH * beams[0].where(snaps, pixels[0])) ** 2
    fresh = (lap == 0) | (lap < laps) & (partners != spec.EMPTY) & near
    between = (lap / laps).where(snaps, spec.MAX_BETWEEN * draws.uniform(spec.BETWEEN) * (lap > 0))
    row = _tilt(row + between[..., None] * steps + _noise(draws), -elevation)
    row = _yaw(gather_points(row, slots.where(fresh, rank)), -heading).roll(up - 1, 2)

    xyz, scales = row * radius + centre, points.new_ones(batch)
    if options.frame:
        middle, size = _measure(row, fresh)
        xyz, scales = (row - middle) / size, 1 / (size * radius).flatten()
    carried = points[donors].where(added[..., None], points)
    if options.normals:
        normals = _mirrored(carried[..., options.normals : options.normals + 3].roll(1 - up, 2), flip)
        zero = torch.zeros_like(heading)
        normals = torch.stack([zero, zero + 1, zero], 2).where(ground[..., None], normals)
        normals = torch.stack([heading.sin(), zero, -heading.cos()], 2).where(wall[..., None], normals)
        carried = _with_channels(carried, options.normals, normals.roll(up - 1, 2))
    origins = sources.masked_fill(added, -1).gather(1, rows)
    return _with_channels(gather_points(carried, rows), 0, xyz), origins, scales


def _measure(xyz: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    centre = (xyz * counted[..., None]).sum(1, keepdim=True) / counted.sum(1)[:, None, None]
    return centre, (xyz - centre).square().sum(2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-12).sqrt()


def _mirrored(vectors: Tensor, flip: Tensor) -> Tensor:
    return torch.cat([vectors[..., :1] * flip[..., None], vectors[..., 1:]], 2)


def _yaw(vectors: Tensor, angle: Tensor) -> Tensor:
    return torch.stack(_rotate(vectors, -angle, (1,)), 2)


def _tilt(vectors: Tensor, angle: Tensor) -> Tensor:
    return torch.stack(_rotate(vectors, angle, (0,)), 2)


def _surround(
    own: Tensor, other: Tensor, distinct: Tensor, shares: list[Tensor], draws: _Draws
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The scene, and which of its rows are ground, wall, and added at all."""
    (left, bottom, front), (right, top, back) = own.amin(1).split(1, 1), own.amax(1).split(1, 1)
    margin, role = draws(spec.MARGIN, spec.MIN_MARGIN, spec.MAX_MARGIN), draws.uniform(spec.ROLE)
    size, side = draws(spec.SIZE, spec.MIN_NEIGHBOUR, 1), draws(spec.SIDE, 0, math.tau)
    half_u, half_w = (right - left) / 2, (back - front) / 2
    reach = 1 / side.cos().abs().maximum(side.sin().abs())
    u = side.cos() * reach * (half_u + size / 2) + size * other[..., 0]
    w = side.sin() * reach * (half_w + size / 2) + size * other[..., 2]
    v = size * (other[..., 1] + 0.5)
    beside = (u.abs() < half_u + margin) & (w.abs() < half_w + margin) & (v > 0)
    beside = beside & distinct & (1 - role < shares[2])
    scene = torch.stack([left + half_u + u, bottom + v, front + half_w + w], 2).where(beside[..., None], own)

    u = left - margin + 2 * (half_u + margin) * draws.uniform(spec.ACROSS)
    along, planar, ground = draws.uniform(spec.ALONG), role < shares[0] + shares[1], role < shares[0]
    # Half of all ground lies in a few lines, as under a LiDAR's scan.
    lines = draws(spec.LINES, 1 - spec.MAX_GROUND_LINES, 1 + spec.MAX_GROUND_LINES).floor()
    lined = (((along * lines).floor() + draws(spec.PHASE)) / lines.clamp(min=1)).where(lines > 0, along)
    v = bottom.where(ground, bottom + (top - bottom + margin) * along)
    w = (front - margin + 2 * (half_w + margin) * lined).where(ground, back)
    scene = torch.stack([u, v, w], 2).where(planar[..., None], scene)
    return scene, ground, planar & ~ground, planar | beside


def _beyond_cut(scene: Tensor, own: Tensor, draws: _Draws) -> Tensor:
    # Cubed, since most cuts run along an axis: the edge of a view, or of what stands in front.
    direction = torch.stack([draws(spec.CUT_DIRECTION + axis, -1, 1) ** 3 for axis in range(3)], 2)
    low, high = (own * direction).sum(2).aminmax(dim=1, keepdim=True)
    return (scene * direction).sum(2) > high - draws.amount(spec.CUT) * (high - low)


def _cells(image: Tensor, grid: Grid, right: Tensor | int = 0, above: Tensor | int = 0) -> Tensor:
    column = ((image[..., 0] + spec.FIELD) / grid[0]).floor().long() + right
    line = ((image[..., 1] + spec.FIELD - grid[2]) / grid[1]).floor().long() + above
    return (line * ((2 * spec.FIELD / grid[0]).long() + 2) + column) % spec.buffer_size(image.shape[1])


def _depths(image: Tensor) -> Tensor:
    return (image[..., 2] * spec.DEPTH_STEPS).floor().long()


def _render(image: Tensor, drawn: Tensor, grid: Grid) -> Tensor:
    batch, total, _ = image.shape
    keys = (_depths(image) << 32 | torch.arange(total, device=image.device)).where(drawn, spec.EMPTY)
    buffer = keys.new_full((batch, spec.buffer_size(total)), spec.EMPTY)
    return buffer.scatter_reduce(1, _cells(image, grid), keys, "amin")


def _behind(image: Tensor, buffer: Tensor, grid: Grid) -> Tensor:
    """By how many steps of depth each point lies behind the surface."""
    steps = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)
    own, left, right, below, above = (buffer.gather(1, _cells(image, grid, *step)) for step in steps)
    return _depths(image) - (own.minimum(left.maximum(right)).minimum(below.maximum(above)) >> 32)


def _beams(pitch: Tensor, spacing: Tensor, draws: _Draws) -> tuple[Grid, Tensor]:
    """Cells wide enough to hold one of the cloud's points, and how many of the LiDAR's each stands for."""
    pitch = pitch.clamp(spec.MIN_PITCH * spacing, spec.MAX_PITCH * spacing)
    step = pitch / (spec.MIN_ASPECT * (spec.MAX_ASPECT / spec.MIN_ASPECT) ** draws(spec.ASPECT))
    step = step.minimum(spec.MAX_STEP * spacing)
    width = step.maximum((spec.MIN_CELL * spacing) ** 2 / pitch.minimum(2 * spec.BEAM * spacing))
    return (width, pitch, pitch * draws(spec.PHASE)), (width / step + 0.5).floor()


def _on_beam(image: Tensor, grid: Grid) -> Tensor:
    (u, v, depth), start = image.unbind(2), grid[2] - spec.FIELD
    u = (((u + spec.FIELD) / grid[0]).floor() + 0.5) * grid[0] - spec.FIELD
    return torch.stack([u, (((v - start) / grid[1]).floor() + 0.5) * grid[1] + start, depth], 2)


def _noise(draws: _Draws) -> Tensor:
    sigma, errors = draws.amount(spec.NOISE) * spec.ERROR_UNIT, []
    for axis, share in enumerate((spec.LATERAL_NOISE, spec.LATERAL_NOISE, 1)):
        word = draws.bits(spec.ERROR + axis)
        errors.append(((word >> 16) + (word & 0xFFFF) - 0xFFFF) * (share * sigma))
    return torch.stack(errors, 2)
