"""From faces of any size to triangles."""

import warnings
from pathlib import Path

import numpy as np

from desenat_integrations._support.extras import train_extra
from desenat_integrations.data.formats.records import Lists

# Rounding makes a straight corner look a little concave. A fan may overhang by this share of its face.
_OVERHANG = 1e-4
# A triangle that is further than this cosine from facing backwards belongs to a bent face, not a concave one.
_BACKWARDS = -0.7


def triangulate(path: Path, xyz: np.ndarray, faces: Lists, *, by_size: bool = True) -> np.ndarray | None:
    """`(T, 3)` triangles that cover the faces exactly, or `None` if there are no faces.

    The order of the triangles and of their corners decides which points are sampled, and stored runs depend
    on those. With `by_size` it is triangles, quads' first halves, their second halves, then larger faces.
    """
    sizes, corners = faces
    if (sizes == 0).any():
        raise ValueError("it is damaged: it has faces with no corners")
    if thin := int((sizes < 3).sum()):
        warnings.warn(f"{path}: passed over {thin} faces with fewer than three corners", stacklevel=2)
    if thin == len(sizes):
        return None
    if not ((corners >= 0) & (corners < len(xyz)) & (corners == np.round(corners))).all():
        raise ValueError(f"a face names a vertex outside the {len(xyz)} that there are")
    corners = corners.astype(np.int64)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    starts, counts = np.cumsum(sizes) - sizes, np.maximum(sizes - 2, 0)
    firsts = np.cumsum(counts) - counts
    face = np.repeat(np.arange(len(sizes)), counts)
    step = np.arange(len(face)) - firsts[face]
    triangles = corners[starts[face, None] + np.column_stack([0 * step, step + 1, step + 2])]
    second_halves = (sizes[face] == 4) & (step == 1)
    triangles[second_halves] = np.roll(triangles[second_halves], -1, axis=1)

    # A fan covers its face exactly unless one of its triangles faces the other way.
    a, b, c = xyz.astype(np.float64)[triangles.T]
    crosses = np.cross(b - a, c - a)
    normals = np.column_stack([np.bincount(face, part, len(sizes)) for part in crosses.T])
    along = (crosses * normals[face]).sum(axis=1)
    backwards = along < _BACKWARDS * np.linalg.norm(crosses, axis=1) * np.linalg.norm(normals, axis=1)[face]
    overhang = np.bincount(face, np.where(backwards, -along, 0), len(sizes))
    for index in np.flatnonzero(overhang > _OVERHANG * (normals**2).sum(axis=1)):
        ring = corners[starts[index] : starts[index] + sizes[index]]
        ears = ring[_clip_ears(xyz[ring], normals[index])][: counts[index]]
        if len(ears):
            triangles[firsts[index] : firsts[index] + counts[index]] = -1
            triangles[firsts[index] : firsts[index] + len(ears)] = ears
    if by_size:
        rank = np.select([sizes[face] == 3, sizes[face] == 4], [0, 1 + step], 3)
        triangles = triangles[rank.argsort(kind="stable")]
    return triangles[triangles[:, 0] >= 0]


def _clip_ears(ring: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangles of a concave face, as positions in its `(K, 3)` corners, facing as it does."""
    with train_extra():
        import mapbox_earcut

    ring = ring.astype(np.float64) - ring[0]
    flat = np.ascontiguousarray(np.delete(ring, np.abs(normal).argmax(), axis=1))
    ears = mapbox_earcut.triangulate_float64(flat, np.array([len(ring)], np.uint32)).reshape(-1, 3)
    a, b, c = ring[ears.T]
    return np.where((np.cross(b - a, c - a) @ normal < 0)[:, None], ears[:, ::-1], ears)
