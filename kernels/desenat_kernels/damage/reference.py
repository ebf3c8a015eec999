"""The damage in plain torch, for float32 or float64 points. `spec` states what an engine does."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_kernels.clouds import gather_points, to_unit_ball
from desenat_kernels.damage import spec
from desenat_kernels.damage.spec import DamageOptions

_WORD, _LOW_BITS = 2**32 - 1, 2**31 - 1


class Streams:
    """Each cloud's random numbers: a few in a `short` stream, and one a point in a `long` one."""

    APPLIED = spec.APPLIED

    def __init__(
        self, seeds: Tensor, options: DamageOptions, points: Tensor, short: range, long: range
    ) -> None:
        self.options, self._dtype = options, points.dtype
        words = *_hash(seeds, short, spec.CELLS), *_hash(seeds, long, points.shape[1])
        self._words = dict(zip((*short, *long), words, strict=True))

    def bits(self, stream: int, count: int | None = None) -> Tensor:
        """The `(B, count)` first words of a stream."""
        return self._words[stream][:, :count]

    def uniform(self, stream: int, count: int | None = None) -> Tensor:
        return (self.bits(stream, count) >> 8).to(self._dtype) * 2**-24

    def signed(self, stream: int, count: int) -> Tensor:
        return 2 * self.uniform(stream, count) - 1

    def integers(self, stream: int, count: int, limit: int | Tensor) -> Tensor:
        return self.bits(stream, count) * limit >> 32

    def one(self, stream: int, counter: int) -> Tensor:
        """One uniform number for each cloud, `(B, 1)`."""
        return self.uniform(stream)[:, counter, None]

    def applies(self, kind: int) -> Tensor:
        return self.one(self.APPLIED, kind) < self.options.chances[kind]

    def strength(self, kind: int) -> Tensor:
        """`(B, 1)`, and 0 for a cloud that the kind spares."""
        return self.applies(kind).to(self._dtype) * self.options.strengths[kind]

    def level(self, kind: int) -> Tensor:
        return self.strength(kind) * self.uniform(kind, 1)


def _hash(seeds: Tensor, streams: range, count: int) -> Tensor:
    """`(streams, B, count)` words."""
    word = seeds[:, None]
    numbers = torch.arange(streams.start, streams.stop, device=seeds.device)[:, None, None]
    for steps in (numbers, torch.arange(count, device=seeds.device)):
        word = word + steps * spec.STEP
        word &= _WORD
        for shift, factor in ((16, spec.MIX_FIRST), (15, spec.MIX_SECOND)):
            word ^= word >> shift
            word *= factor
            word &= _WORD
        word ^= word >> 15
    return word


def damage(points: Tensor, seeds: Tensor, options: DamageOptions) -> tuple[Tensor, Tensor]:
    batch, total, _ = points.shape
    streams = Streams(seeds, options, points, range(spec.ORDER), range(spec.ORDER, spec.NOISE + 4))
    centre, radius = points.new_zeros(batch, 1, 3), points.new_ones(batch, 1, 1)
    if not options.normalized:
        centre = points[..., :3].mean(1, keepdim=True)
        radius = (points[..., :3] - centre).norm(dim=2, keepdim=True).amax(1, keepdim=True).clamp(min=1e-6)
    moved = _move(points, centre, radius, streams)

    xyz = (moved[..., :3] - centre).detach()
    dropped = _dropped(xyz, streams, options)
    order = (_order_keys(xyz, streams, options) + (dropped.long() << 31)).argsort(dim=1, stable=True)
    survivors = (~dropped).sum(1, keepdim=True).clamp(min=max(1, total // spec.MAX_THINNING))
    slots = torch.arange(total, device=points.device)
    sources = order.gather(1, slots % survivors)

    scatter_share = streams.level(spec.SCATTER)
    scattered = total - slots <= (scatter_share * total).long()
    added = total - slots <= ((scatter_share + streams.level(spec.CLUMPS)) * total).long()
    clutter = _clutter(moved, centre, radius, scattered, streams)
    return clutter.where(added[..., None], gather_points(moved, sources)), sources.masked_fill(added, -1)


def _move(points: Tensor, centre: Tensor, radius: Tensor, streams: Streams) -> Tensor:
    xyz, options = points[..., :3], streams.options
    stretched = streams.applies(spec.STRETCH)[..., None]
    factors = options.strengths[spec.STRETCH] ** streams.signed(spec.STRETCH, 3)[:, None]
    factors = factors.where(stretched, 1)
    yaw = streams.strength(spec.YAW) * spec.DEGREE * streams.signed(spec.YAW, 1)
    angles = streams.strength(spec.ROTATE) * spec.DEGREE * streams.signed(spec.ROTATE, 3)
    angles, axes = torch.cat([yaw, angles], dim=1), (options.up, 0, 1, 2)
    b, d, e, f = (streams.strength(spec.SHEAR) * streams.signed(spec.SHEAR, 4)).split(1, dim=1)
    warped = stretched
    for kind in (spec.YAW, spec.ROTATE, spec.SHEAR):
        warped = warped | streams.applies(kind)[..., None]

    fitted = radius * to_unit_ball((xyz - centre) * factors)
    x, y, z = _rotate(fitted.where(stretched, xyz - centre), angles, axes)
    xyz = (torch.stack([x + f * z, y + e * z, b * x + d * y + z], dim=2) + centre).where(warped, xyz)
    xyz = xyz + streams.level(spec.JITTER)[..., None] * _gaussian(streams, points.shape[1])
    moved = _with_channels(points, 0, xyz)
    if not options.normals:
        return moved

    # Normals take each step's inverse transpose: for the shear, its cofactors.
    normals = points[..., options.normals : options.normals + 3]
    x, y, z = _rotate(normals / factors, angles, axes)
    sheared = [(1 - d * e) * x + b * (e * y - z), (1 - b * f) * y + d * (f * x - z), z - f * x - e * y]
    turned = F.normalize(torch.stack(sheared, dim=2), dim=2)
    return _with_channels(moved, options.normals, turned.where(warped, normals))


def _gaussian(streams: Streams, total: int) -> Tensor:
    """`(B, N, 3)`, by the Box–Muller transform."""
    first, second = ((-2 * (1 - streams.uniform(spec.NOISE + i, total)).log()).sqrt() for i in (0, 1))
    phase, other = (math.tau * streams.uniform(spec.NOISE + i, total) for i in (2, 3))
    return torch.stack([first * phase.cos(), first * phase.sin(), second * other.cos()], dim=2)


def _dropped(xyz: Tensor, streams: Streams, options: DamageOptions) -> Tensor:
    total = xyz.shape[1]
    centres = gather_points(xyz, streams.integers(spec.CELL_CENTRE, spec.CELLS, total))
    x, y, z = (xyz[:, :, None, axis] - centres[:, None, :, axis] for axis in range(3))
    cells = x.mul_(x).add_(y.mul_(y)).add_(z.mul_(z)).argmin(2)
    dropped = streams.uniform(spec.CELL_DROPPED, spec.CELLS).gather(1, cells) < streams.level(spec.HOLES)
    dropped = dropped | (streams.uniform(spec.POINT_DROPPED, total) < streams.level(spec.THIN))
    if options.chances[spec.ONE_SIDED] == 0:
        return dropped
    behind = _depth_behind_surface(xyz, streams.uniform(spec.ONE_SIDED, 2))
    return dropped | streams.applies(spec.ONE_SIDED) & (behind > options.strengths[spec.ONE_SIDED])


def _depth_behind_surface(xyz: Tensor, draws: Tensor) -> Tensor:
    """How far each point lies behind the nearest one in its pixel, seen from afar in a uniform direction."""
    side = spec.depth_buffer_side(xyz.shape[1])
    x, y, z = _rotate(xyz, math.tau * draws[:, :1], (2,))
    cos = 2 * draws[:, 1:] - 1
    sin = (1 - cos * cos).sqrt()
    image, depth = torch.stack([x, y * cos + z * sin], dim=2), z * cos - y * sin
    image = image - image.amin(1, keepdim=True)
    scale = side / image.amax((1, 2), keepdim=True).clamp(min=1e-6)
    row, column = (image * scale).long().clamp(0, side - 1).unbind(2)
    pixels = row * side + column
    nearest = depth.new_full((len(xyz), side * side), torch.inf).scatter_reduce(1, pixels, depth, "amin")
    return depth - nearest.gather(1, pixels)


def _order_keys(xyz: Tensor, streams: Streams, options: DamageOptions) -> Tensor:
    scanner = options.strengths[spec.SWEEP] * streams.signed(spec.SWEEP, 3)
    squares = (xyz - scanner[:, None]).square().sum(2).float().detach().nan_to_num().clamp(min=2.0**-126)
    # Positive floats sort as their bits do. torch 2.7 cannot view them as integers under `vmap`.
    mantissas, exponents = squares.frexp()
    ranges = ((exponents.long() + 125) << 23) + (mantissas * 2**24).long()
    ranges = (_LOW_BITS - ranges).where(streams.uniform(spec.SWEEP, 4)[:, 3:] < spec.FAR_FIRST, ranges)
    return ranges.where(streams.applies(spec.SWEEP), streams.bits(spec.ORDER, xyz.shape[1]) >> 1)


def _clutter(moved: Tensor, centre: Tensor, radius: Tensor, scattered: Tensor, streams: Streams) -> Tensor:
    """For every place in the row, a point borrowed from anywhere in the batch."""
    batch, total, _ = moved.shape
    donors = streams.integers(spec.DONOR_CLOUD, total, batch)
    borrowed = moved[donors, streams.integers(spec.DONOR_POINT, total, total)]
    angles = math.tau * streams.uniform(spec.CLUTTER_ANGLE, 3)
    offsets = (borrowed[..., :3] - centre[donors, 0]) * (radius / radius[donors, 0])
    offsets = torch.stack(_rotate(offsets, angles), dim=2)
    clump = streams.integers(spec.CLUMP, total, 1 + streams.integers(spec.CLUMPS, 2, spec.MAX_CLUMPS)[:, 1:])
    anchors = streams.integers(spec.CLUMP_CENTRE, spec.MAX_CLUMPS, total).gather(1, clump)
    sizes = streams.uniform(spec.CLUMP_SIZE, spec.MAX_CLUMPS).gather(1, clump)[..., None]
    sizes = spec.MIN_CLUMP + (spec.MAX_CLUMP - spec.MIN_CLUMP) * sizes
    in_clump = gather_points(moved[..., :3], anchors) + sizes * offsets
    xyz = (centre + spec.SCATTER_SPREAD * offsets).where(scattered[..., None], in_clump)
    if normals := streams.options.normals:
        turned = torch.stack(_rotate(borrowed[..., normals : normals + 3], angles), dim=2)
        borrowed = _with_channels(borrowed, normals, turned)
    return _with_channels(borrowed, 0, xyz)


def _rotate(vectors: Tensor, angles: Tensor, axes: tuple[int, ...] = (0, 1, 2)) -> list[Tensor]:
    """The x, y and z of vectors rotated about each of `axes` in turn."""
    parts = list(vectors.unbind(2))
    for axis, cos, sin in zip(axes, angles.cos().split(1, 1), angles.sin().split(1, 1), strict=True):
        u, v = parts[axis - 2], parts[axis - 1]
        parts[axis - 2], parts[axis - 1] = u * cos + v * sin, v * cos - u * sin
    return parts


def _with_channels(points: Tensor, start: int, vectors: Tensor) -> Tensor:
    return torch.cat([points[..., :start], vectors, points[..., start + 3 :]], dim=2)
