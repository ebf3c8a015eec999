"""Which points of a scan belong to its object. It exports to ONNX, for any number of points."""

import torch
import torch.nn.functional as F
from torch import Tensor

from desenat_integrations.data.strata import stratified_rows, take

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
# Its square is still finite in float32.
_FAR = 1e18


def without_strays(xyz: Tensor, valid: Tensor) -> Tensor:
    """The `(B, N)` mask of the `valid` points of `(B, N, 3)` scans that are not strays or missing returns.

    The core is the ball about the median that holds nine tenths of the points. The object reaches from there
    to its last point that has neighbours and lies before any wide gap, so a thin pole or a small head stays.
    Rows of 0,0,0 stay only if they are few and touch the object.
    """
    zero = valid & (xyz.abs().sum(2) == 0)
    real = valid & ~zero
    total = real.sum(1, keepdim=True)
    rows, once = stratified_rows(real, _PROBE)
    probe = take(xyz, rows)
    centre = probe.mT.topk(_PROBE // 2).values[:, None, :, -1]
    offsets = (probe - centre).clamp(-_FAR, _FAR)
    # Padding may repeat the median point any number of times.
    tenth = (_lengths(offsets) > 0).sum(1, keepdim=True) // 10
    radii, spacings = _outermost(offsets, once, _NEIGHBOURS)
    core = radii.gather(1, tenth)
    usual = spacings.topk(_OUTER // 2).values[:, -1:]
    # The outermost points of a round object lie far apart, but only a sparse scan needs a long reach.
    most = _LEAST_REACH * core * (_PROBE / total.clamp(1, _PROBE)).sqrt()
    reach = torch.maximum(_LEAST_REACH * core, torch.minimum(_SPACINGS * usual, most)).where(
        usual < _FAR, usual
    )
    radius = _farthest(radii, spacings <= reach, core, total / _PROBE, total)

    # A cord or a mast may be too thin to show in the probe, so what lies beyond gets a probe of its own.
    distances = _lengths(xyz - centre)
    if torch.compiler.is_compiling() or (real & (distances > _MARGIN * radius)).any():
        beyond = real & (distances > radius)
        count = beyond.sum(1, keepdim=True)
        rows, once = stratified_rows(beyond, _OUTER)
        radii, spacings = _outermost((take(xyz, rows) - centre).clamp(-_FAR, _FAR), once, _LINE_NEIGHBOURS)
        on_line = spacings <= radii * (_LINE_REACH / count.clamp(1, _OUTER)).clamp(max=_MOST_LINE_REACH)
        radius = _farthest(radii, on_line, radius, count / _OUTER, total)

    inside = distances <= _MARGIN * radius
    # A handful of points has no spacing to judge by.
    touches = (inside & (_lengths(probe).amin(1, keepdim=True) <= reach)) | (reach > _FAR)
    few = 30 * (zero.sum(1, keepdim=True) - 1) <= valid.sum(1, keepdim=True)
    return (real & inside) | (zero & touches & few)


def _outermost(offsets: Tensor, once: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """The falling radii of the outermost points, and how far each is from that neighbour among them."""
    radii, outer = _lengths(offsets).topk(_OUTER)
    x, y, z = ((axis[:, None] - axis[:, :, None]).square() for axis in take(offsets, outer).unbind(2))
    apart = x + y + z
    apart = apart.where((apart > 0) & once.gather(1, outer)[:, None], torch.inf)
    return radii, apart.topk(neighbours, largest=False).values[..., -1].sqrt()


def _farthest(radii: Tensor, supported: Tensor, least: Tensor, weight: Tensor, total: Tensor) -> Tensor:
    """The largest `supported` radius before the first gap past `least`. Each stands for `weight` points."""
    following = torch.arange(1, _OUTER + 1, device=radii.device) * weight
    ratio = torch.where(following < (_FEW_SHARE * total).clamp(min=_FEW_POINTS), _GAP_BEFORE_FEW, _GAP)
    after_gap = radii > ratio * torch.maximum(F.pad(radii[:, 1:], (0, 1)), least)
    gap = radii.where(after_gap, torch.inf).amin(1, keepdim=True)
    return torch.maximum(radii.where(supported & (radii < gap), least).amax(1, keepdim=True), least)


def _lengths(vectors: Tensor) -> Tensor:
    x, y, z = vectors.unbind(2)
    return (x * x + y * y + z * z).sqrt()
