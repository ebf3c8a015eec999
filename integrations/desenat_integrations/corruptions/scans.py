"""What scanners do: ModelNet40-C's `occlusion` and `lidar`, our `viewpoint`, strays and missing returns.

The first three see one side. Their severity chooses one of five sectors from which to look, not a strength.
"""

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from desenat_integrations.corruptions.camera import Camera
from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import scaled, take, to_cube
from desenat_integrations.data.clouds import z_up_to_y_up
from desenat_integrations.data.meshes import Mesh

# The radius of hidden point removal's sphere, in distances to the farthest point. A larger one keeps more of
# a hollow, but lets points of the far side through the gaps of a sparse cloud.
_MIRROR_RADIUS = 30


def occlusion(mesh: Mesh, severity: int, rng: Generator, num_points: int) -> np.ndarray:
    hits = _scan(mesh, _depth_camera(severity, rng), rng, num_points)
    return to_cube(_swap_up_axis(hits, mesh).astype(np.float32)[None])[0]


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
    directions = np.column_stack(
        [np.sin(beam) * np.cos(azimuth), np.sin(beam) * np.sin(azimuth), np.cos(beam)]
    )
    return _swap_up_axis(camera.position + distance[kept, None] * directions, mesh).astype(np.float32)


def viewpoint(clouds: np.ndarray, severity: int, draws: Draws, *, num_points: int) -> np.ndarray:
    """The points of y-up clouds that `occlusion`'s camera would see, repeated to make `num_points`."""
    index = []
    for cloud, rng in zip(clouds, draws.generators(), strict=True):
        eye = z_up_to_y_up(_depth_camera(severity, rng).position)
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


def _swap_up_axis(xyz: np.ndarray, mesh: Mesh) -> np.ndarray:
    """Go from the mesh's frame to the camera's z-up world, or back."""
    return xyz if mesh.z_up else z_up_to_y_up(xyz)


def _scan(mesh: Mesh, camera: Camera, rng: Generator, count: int) -> np.ndarray:
    mesh.check()
    vertices = to_cube(np.array(_swap_up_axis(mesh.vertices, mesh), np.float64, order="C")[None])[0]
    hits = camera.first_hits(vertices, mesh.faces, count, rng)
    if not len(hits):
        raise ValueError("the camera sees nothing of it: it is thinner than a pixel")
    return hits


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
