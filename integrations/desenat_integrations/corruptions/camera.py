"""ModelNet40-C's pinhole camera, and what it sees of a mesh. The world is z up."""

from typing import NamedTuple

import numpy as np

from desenat_kernels.simd import cached_jit

WIDTH, HEIGHT, FOCAL = 1080, 720, 365.0
_CENTRE_X, _CENTRE_Y = (WIDTH - 1) / 2, (HEIGHT - 1) / 2
# In pixels. Without it, rounding could let a ray through the edge between two triangles.
_OVERLAP = 1e-7


class Camera(NamedTuple):
    """A `position`, and as rows of `axes` the image's right, the image's down and the line of sight."""

    position: np.ndarray
    axes: np.ndarray

    @classmethod
    def facing_origin(cls, azimuth: float, elevation: float, distance: float) -> "Camera":
        """Angles are in degrees. At azimuth 0 the camera stands on the +y side."""
        a, e = np.radians([azimuth, elevation])
        forward = -np.array([-np.cos(e) * np.sin(a), np.cos(e) * np.cos(a), np.sin(e)])
        right = np.array([np.cos(a), np.sin(a), 0])
        return cls(-distance * forward, np.stack([right, np.cross(forward, right), forward]))

    def first_hits(
        self,
        vertices: np.ndarray,
        faces: np.ndarray,
        count: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        """Where each pixel's ray first meets a mesh that lies wholly in front of the camera, as `(M, 3)`.

        With `count` and `rng`, that many random hits, which repeat only if there are too few.
        """
        seen = (vertices - self.position) @ self.axes.T
        inverse_depth = 1 / seen[:, 2]
        pixels = FOCAL * seen[:, :2] * inverse_depth[:, None] + (_CENTRE_X, _CENTRE_Y)
        # Only the part of the image that the mesh can cover is drawn.
        corner = np.ceil(pixels.min(axis=0) - _OVERLAP).clip(0, (WIDTH, HEIGHT))
        beyond = np.floor(pixels.max(axis=0) + 1 + _OVERLAP).clip(0, (WIDTH, HEIGHT))
        width, height = (beyond - corner).astype(int)
        image = np.zeros((height, width))
        _rasterise(
            np.column_stack([pixels - corner, inverse_depth]), np.ascontiguousarray(faces, np.int32), image
        )
        hits = np.flatnonzero(image > 0)
        if rng is not None and count and len(hits):
            hits = rng.choice(hits, count, replace=len(hits) < count)
        row, column = np.unravel_index(hits, image.shape) if len(hits) else (hits, hits)
        rays = [
            (column + corner[0] - _CENTRE_X) / FOCAL,
            (row + corner[1] - _CENTRE_Y) / FOCAL,
            np.ones(len(hits)),
        ]
        return (np.column_stack(rays) / image[row, column, None]) @ self.axes + self.position


@cached_jit
def _rasterise(projected: np.ndarray, faces: np.ndarray, image: np.ndarray) -> None:
    """Give each pixel the largest 1/depth of the triangles over it. Vertices are (column, row, 1/depth).

    All rays share one origin, so this finds the hits of casting each at every triangle, in time that grows
    with the pixels covered. 1/depth is linear in the image, which makes the interpolation exact.
    """
    height, width = image.shape
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if projected[a, 1] > projected[b, 1]:
            a, b = b, a
        if projected[b, 1] > projected[c, 1]:
            b, c = c, b
        if projected[a, 1] > projected[b, 1]:
            a, b = b, a
        x, y, inverse_depth = projected[a, 0], projected[a, 1], projected[a, 2]
        bx, by, bn = projected[b, 0] - x, projected[b, 1] - y, projected[b, 2] - inverse_depth
        cx, cy, cn = projected[c, 0] - x, projected[c, 1] - y, projected[c, 2] - inverse_depth
        area = bx * cy - cx * by
        if abs(area) < _OVERLAP:
            continue
        per_column, per_row = (bn * cy - cn * by) / area, (cn * bx - bn * cx) / area
        for row in range(max(0, int(np.ceil(y))), min(height, int(np.floor(y + cy)) + 1)):
            down = row - y
            long_edge = cx * down / cy
            if down < by:
                short_edge = bx * down / by
            else:
                short_edge = bx + (cx - bx) * (down - by) / (cy - by) if cy > by else bx
            first = max(0, int(np.ceil(x + min(long_edge, short_edge) - _OVERLAP)))
            last = min(width - 1, int(np.floor(x + max(long_edge, short_edge) + _OVERLAP)))
            span, start = (
                image[row, first : max(first, last + 1)],
                inverse_depth + per_row * down + per_column * (first - x),
            )
            for i in range(len(span)):
                here = start + per_column * i
                span[i] = here if here > span[i] else span[i]
