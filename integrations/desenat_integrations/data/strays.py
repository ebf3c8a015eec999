"""Which points of a scan belong to its object. It exports to ONNX, for any number of points."""

import torch
from torch import Tensor

from desenat_integrations.data.strata import stratified_rows, take

# The object is measured on so many points, and neighbours are sought among the outermost of them.
_PROBE, _OUTER = 512, 128
# A point is isolated unless so many neighbours are within reach: so many core radii, or usual spacings.
_NEIGHBOURS, _LEAST_REACH, _SPACINGS = 3, 0.3, 2.5
# The object ends where the next point is so many times as far from the centre.
_GAP = 3.0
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
    rows, once = stratified_rows(real, _PROBE)
    probe = take(xyz, rows)
    centre = probe.mT.topk(_PROBE // 2).values[:, None, :, -1]
    offsets = (probe - centre).clamp(-_FAR, _FAR)
    radii = _lengths(offsets)
    # Padding may repeat the median point any number of times.
    tenth = (radii > 0).sum(1, keepdim=True) // 10
    radii, outer = radii.topk(_OUTER)
    core = radii.gather(1, tenth)

    offsets = take(offsets, outer)
    apart = sum((axis[:, None] - axis[:, :, None]).square() for axis in offsets.unbind(2))
    assert isinstance(apart, Tensor)
    apart = apart.where((apart > 0) & once.gather(1, outer)[:, None], torch.inf)
    spacings = apart.topk(_NEIGHBOURS, largest=False).values[..., -1].sqrt()
    usual = spacings.topk(_OUTER // 2).values[:, -1:]
    reach = torch.maximum(_LEAST_REACH * core, _SPACINGS * usual)

    after_gap = (radii[:, :-1] > _GAP * radii[:, 1:]) & (radii[:, :-1] > core)
    gap = radii[:, :-1].where(after_gap, torch.inf).amin(1, keepdim=True)
    radius = radii.where((spacings <= reach) & (radii < gap), core).amax(1, keepdim=True)

    inside = _lengths(xyz - centre) <= _MARGIN * radius
    # A handful of points has no spacing to judge by.
    touches = (inside & (_lengths(probe).amin(1, keepdim=True) <= reach)) | (reach > _FAR)
    few = 30 * (zero.sum(1, keepdim=True) - 1) <= valid.sum(1, keepdim=True)
    return (real & inside) | (zero & touches & few)


def _lengths(vectors: Tensor) -> Tensor:
    x, y, z = vectors.unbind(2)
    return (x * x + y * y + z * z).sqrt()
