"""What scanners do: ModelNet40-C's `occlusion` and `lidar`, our `viewpoint`, strays and missing returns.

The first three see one side, through ModelNet40-C's pinhole camera, whose world is z up. Their severity
chooses one of five sectors from which to look, not a strength.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import scaled, take, to_cube
from desenat_integrations.data.clouds import Mesh
from desenat_kernels.backend import compiled_if_possible

WIDTH, HEIGHT, FOCAL = 1080, 720, 365.0
_CENTRE = (WIDTH - 1) / 2, (HEIGHT - 1) / 2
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

    def first_hits(self, vertices: np.ndarray, faces: np.ndarray, pick: Callable = np.asarray) -> np.ndarray:
        """Where the pixels' rays first meet a mesh that lies wholly in front of the camera, as `(M, 3)`.

        `pick` chooses among the numbers of the pixels that see the mesh.
        """
        seen = (vertices - self.position) @ self.axes.T
        inverse_depth = 1 / seen[:, 2]
        pixels = FOCAL * seen[:, :2] * inverse_depth[:, None] + _CENTRE
        # Only the part of the image that the mesh can cover is drawn.
        corner = np.ceil(pixels.min(axis=0) - _OVERLAP).clip(0, (WIDTH, HEIGHT))
        beyond = np.floor(pixels.max(axis=0) + 1 + _OVERLAP).clip(0, (WIDTH, HEIGHT))
        width, height = (beyond - corner).astype(int)
        projected = np.column_stack([pixels - corner, inverse_depth])
        image = _rasterise(projected, np.ascontiguousarray(faces, np.int32), height, width)
        row, column = np.divmod(pick(np.flatnonzero(image > 0)), width)
        rays = (np.column_stack([column, row]) + corner - _CENTRE) / FOCAL
        seen = np.column_stack([rays, np.ones(len(rays))]) / image[row, column, None]
        return seen @ self.axes + self.position


@compiled_if_possible
def _rasterise(projected: np.ndarray, faces: np.ndarray, height: int, width: int) -> np.ndarray:
    """Give each pixel the largest 1/depth of the triangles over it. Vertices are (column, row, 1/depth).

    All rays share one origin, so this finds the hits of casting each at every triangle, in time that grows
    with the pixels covered. 1/depth is linear in the image, which makes the interpolation exact.
    """
    image = np.zeros((height, width))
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
            span = image[row, first : max(first, last + 1)]
            start = inverse_depth + per_row * down + per_column * (first - x)
            for i in range(len(span)):
                here = start + per_column * i
                span[i] = here if here > span[i] else span[i]
    return image


# The radius of hidden point removal's sphere, in distances to the farthest point. A larger one keeps more of
# a hollow, but lets points of the far side through the gaps of a sparse cloud.
_MIRROR_RADIUS = 30


def occlusion(mesh: Mesh, severity: int, rng: Generator, num_points: int) -> np.ndarray:
    hits = _scan(mesh, _depth_camera(severity, rng), rng, num_points)
    return to_cube(_swap_up_axis(hits, mesh.z_up).astype(np.float32)[None])[0]


def lidar(mesh: Mesh, severity: int, rng: Generator, num_points: int) -> np.ndarray:
    camera = Camera.facing_origin(_azimuth(severity, rng), 22.5, 5)
    rays = _scan(mesh, camera, rng, num_points) - camera.position
    distance = np.linalg.norm(rays, axis=1)
    polar = np.degrees(np.arccos(rays[:, 2] / distance))
    band, within = np.divmod(polar - polar.min(), 1)
    on_beam = np.flatnonzero((within >= 0.25) & (within < 0.75))
    # A sliver of a shape can fall between two beams.
    kept = rng.choice(on_beam if len(on_beam) else len(rays), scaled(768, num_points))
    beam, azimuth = np.radians(polar.min() + band[kept] + 0.5), np.arctan2(rays[kept, 1], rays[kept, 0])
    directions = np.stack([np.sin(beam) * np.cos(azimuth), np.sin(beam) * np.sin(azimuth), np.cos(beam)], 1)
    return _swap_up_axis(camera.position + distance[kept, None] * directions, mesh.z_up).astype(np.float32)


def viewpoint(clouds: np.ndarray, severity: int, draws: Draws, *, num_points: int) -> np.ndarray:
    """The points of y-up clouds that `occlusion`'s camera would see, repeated to make `num_points`."""
    index = []
    for cloud, rng in zip(clouds, draws.generators(), strict=True):
        eye = _swap_up_axis(_depth_camera(severity, rng).position)
        index.append(np.resize(rng.permutation(visible_points(cloud[:, :3], eye)), num_points))
    return take(clouds, np.stack(index))


def visible_points(xyz: np.ndarray, eye: np.ndarray) -> np.ndarray:
    """Hidden point removal (Katz et al., 2007): mirror `(N, 3)` in a sphere around `eye`; keep the hull."""
    rays = xyz - eye
    distance = np.linalg.norm(rays, axis=1, keepdims=True)
    mirrored = rays * (2 * _MIRROR_RADIUS * distance.max() / distance - 1)
    # QJ joggles the input, so that flat and repeated points have a hull too.
    hull = ConvexHull(np.vstack([mirrored, np.zeros(3)]), qhull_options="QJ").vertices
    return hull[hull < len(xyz)]


def _azimuth(severity: int, rng: Generator) -> float:
    return 72 * severity + rng.uniform(-36, 36)


def _depth_camera(severity: int, rng: Generator) -> Camera:
    return Camera.facing_origin(_azimuth(severity, rng), rng.uniform(30, 60), 3)


def _swap_up_axis(xyz: np.ndarray, z_up: bool = False) -> np.ndarray:
    """Go from a shape's frame to the camera's z-up world, or back."""
    return xyz if z_up else np.stack([-xyz[..., 0], xyz[..., 2], xyz[..., 1]], axis=-1)


def _scan(mesh: Mesh, camera: Camera, rng: Generator, count: int) -> np.ndarray:
    def pick(hits: np.ndarray) -> np.ndarray:
        if not len(hits):
            raise ValueError("the camera sees nothing of it: it is thinner than a pixel")
        return rng.choice(hits, count, replace=len(hits) < count)

    mesh.check()
    vertices = to_cube(np.array(_swap_up_axis(mesh.vertices, mesh.z_up), np.float64, order="C")[None])[0]
    return camera.first_hits(vertices, mesh.faces, pick)


def strays(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    total = clouds.shape[1]
    count = max(1, round((0, 0.005, 0.01, 0.02, 0.05)[severity - 1] * total))
    added, directions = take(clouds, draws.integers(total, count)), draws.normal(1, count, 3)
    lengths = np.linalg.norm(directions, axis=2, keepdims=True)
    added[..., :3] = directions / lengths * draws.uniform(1.5, 6, count, 1)
    return np.concatenate([clouds, added], axis=1)


def missing_returns(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    """The lost rows get NaN, which becomes 0,0,0 once the scan is back in the scanner's coordinates."""
    shapes, total, _ = clouds.shape
    count = max(1, round((0, 0.05, 0.1, 0.2, 1 / 3)[severity - 1] * total))
    clouds[np.arange(shapes)[:, None], draws.subset(total, count), :3] = np.nan
    return clouds
