"""Which points of a scan belong to its object. It exports to ONNX, for any number of points."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations.data.strata import count, stratified_rows

# The object is measured on so many points, and neighbours are sought among the outermost of them.
_PROBE, _OUTER = 512, 128
# A point is isolated unless so many neighbours are within reach: so many core radii, or usual spacings.
_NEIGHBOURS, _LEAST_REACH, _SPACINGS = 3, 0.3, 2.5
# On a line through n points, the fourth neighbour is about 2/n of the length away. Strays are much farther.
_LINE_NEIGHBOURS, _LINE_REACH, _MOST_LINE_REACH = 4, 6.0, 0.2
# The object ends where the next point is so many times as far from the centre, or less if few points follow.
_GAP, _GAP_BEFORE_FEW, _FEW_POINTS, _FEW_SHARE = 3.0, 1.8, 4.5, 0.025
# Room for the sparse tips of a sound object.
_MARGIN = 1.25
# The first look at a scan is at so many of its outermost points.
_FIRST_LOOK = 8
# Its square is still finite in float32.
_FAR = 1e18


def without_strays(xyz: Tensor, valid: Tensor) -> Tensor:
    """The `(B, N)` mask of the `valid` points of `(B, N, 3)` scans that are not strays or missing returns.

    The core is the ball about the median that holds nine tenths of the points. The object reaches from there
    to its last point that has neighbours and lies before any wide gap, so a thin pole or a small head stays.
    Rows of 0,0,0 stay only if they are few and touch the object.
    """
    x, y, z = xyz.unbind(2)
    zero = valid & (x.abs() + y.abs() + z.abs() == 0)
    real = valid & ~zero
    rows, once = stratified_rows(real, _PROBE)
    probe = _pick(xyz.unbind(2), rows)
    centre = _nth_least(probe, _PROBE // 2 + 1)[..., None]
    distances = _lengths(x - centre[:, 0], y - centre[:, 1], z - centre[:, 2])
    radii, outer, counted = _outermost(probe, centre, once)
    # Padding may repeat the median point any number of times.
    core, total = radii.gather(1, count(distances.gather(1, rows) > 0) // 10), count(real)
    known = xyz, zero, real, total, probe, centre, distances, radii, outer, counted, core
    if torch.compiler.is_compiling():
        return _judge(*known)
    # No reach is less than this one. Most scans end near a point that has its neighbours within it.
    supported = _spacings(outer[..., :_FIRST_LOOK], outer, counted, _NEIGHBOURS) <= _LEAST_REACH * core
    least = _farthest(radii, F.pad(supported, (0, _OUTER - _FIRST_LOOK)), core, total / _PROBE, total)
    doubtful = (zero | (real & (distances > _MARGIN * least))).any(1)
    if not doubtful.any():
        return valid
    return valid.index_put((doubtful,), _judge(*(values[doubtful] for values in known)))


def _judge(*known: Tensor) -> Tensor:
    xyz, zero, real, total, probe, centre, distances, radii, outer, counted, core = known
    spacings = _spacings(outer, outer, counted, _NEIGHBOURS)
    usual = _nth_least(spacings, _OUTER // 2 + 1)[:, None]
    # The outermost points of a round object lie far apart, but only a sparse scan needs a long reach.
    most = _LEAST_REACH * core * (_PROBE / total.clamp(1, _PROBE)).sqrt()
    reach = torch.maximum(_LEAST_REACH * core, torch.minimum(_SPACINGS * usual, most)).where(
        usual < _FAR, usual
    )
    radius = _farthest(radii, spacings <= reach, core, total / _PROBE, total)

    # A cord or a mast may be too thin to show in the probe, so what lies beyond gets a probe of its own.
    if torch.compiler.is_compiling() or (distances > _MARGIN * radius)[real | zero].any():
        beyond = real & (distances > radius)
        number, (rows, once) = count(beyond), stratified_rows(beyond, _OUTER)
        radii, outer, counted = _outermost(_pick(xyz.unbind(2), rows), centre, once)
        line_reach = radii * (_LINE_REACH / number.clamp(1, _OUTER)).clamp(max=_MOST_LINE_REACH)
        on_line = _spacings(outer, outer, counted, _LINE_NEIGHBOURS) <= line_reach
        radius = _farthest(radii, on_line, radius, number / _OUTER, total)

    inside, zeros = distances <= _MARGIN * radius, count(zero)
    # A handful of points has no spacing to judge by.
    touches = (inside & (_lengths(*probe.unbind(1)).amin(1, keepdim=True) <= reach)) | (reach > _FAR)
    return (real & inside) | (zero & touches & (30 * (zeros - 1) <= total + zeros))


def _outermost(points: Tensor, centre: Tensor, once: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The falling radii of the outermost points, their offsets, and which of them are no padding."""
    offsets = (points - centre).clamp(-_FAR, _FAR)
    radii, outer = _lengths(*offsets.unbind(1)).topk(_OUTER)
    return radii, _pick(offsets.unbind(1), outer), once.gather(1, outer)


def _spacings(queries: Tensor, points: Tensor, counted: Tensor, neighbour: int) -> Tensor:
    """How far each query is from that neighbour among the `counted` points, leaving out its own repeats."""
    x, y, z = (a[:, None] - b[:, :, None] for a, b in zip(points.unbind(1), queries.unbind(1), strict=True))
    apart = x * x + y * y + z * z
    apart = apart.where((apart > 0) & counted[:, None], torch.inf)
    return _nth_least(apart, neighbour).sqrt()


def _farthest(radii: Tensor, supported: Tensor, least: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    """The largest `supported` radius before the first gap past `least`. Each stands for `weight` points."""
    following = torch.arange(1, _OUTER + 1, device=radii.device) * weight
    ratio = torch.where(following < (_FEW_SHARE * total).clamp(min=_FEW_POINTS), _GAP_BEFORE_FEW, _GAP)
    after_gap = radii > ratio * torch.maximum(F.pad(radii[:, 1:], (0, 1)), least)
    gap = radii.where(after_gap, torch.inf).amin(1, keepdim=True)
    return torch.maximum(radii.where(supported & (radii < gap), least).amax(1, keepdim=True), least)


def _lengths(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (x * x + y * y + z * z).sqrt()


def _pick(axes: tuple[Tensor, ...], rows: Tensor) -> Tensor:
    """`(B, 3, M)` points, as torch and ONNX Runtime are slow over a last axis of three."""
    return torch.stack([axis.gather(1, rows) for axis in axes], 1)


def _nth_least(values: Tensor, n: int) -> Tensor:
    """Along the last axis, from 1. NumPy finds it several times as fast as torch."""
    if torch.compiler.is_compiling():
        return values.topk(n, largest=False, sorted=False).values.amax(-1)
    return torch.from_numpy(np.partition(values.numpy(), n - 1)[..., n - 1])
