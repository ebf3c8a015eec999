import shutil

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from desenat_integrations.benchmarks import corrupt
from desenat_integrations.corruptions.scans import Camera, lidar, visible_points
from desenat_integrations.data import Mesh, load_dataset

trimesh = pytest.importorskip("trimesh")

POINTS = torch.zeros(1, 1024, 3)
FRONT = Camera.facing_origin(0, 0, 3)
QUAD = np.array([[0, 1, 2], [0, 2, 3]])


def square(half, y):
    return np.array([[-half, y, -half], [half, y, -half], [half, y, half], [-half, y, half]], float)


def as_mesh(shape, **options):
    return Mesh(np.asarray(shape.vertices), np.asarray(shape.faces), **options)


def ray_distances(origin, directions, triangles):
    """Möller–Trumbore: how far along each ray its first hit lies."""
    a, ab, ac = triangles[:, 0], triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    normal, offset = np.cross(ac, ab), origin - a
    with np.errstate(divide="ignore", invalid="ignore"):
        determinant = directions @ normal.T
        u = directions @ np.cross(ac, offset).T / determinant
        v = directions @ np.cross(offset, ab).T / determinant
        t = (ac * np.cross(offset, ab)).sum(axis=1) / determinant
        return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf).min(axis=1)


def pixel_of(camera, hits):
    seen = (hits - camera.position) @ camera.axes.T
    return 365 * seen[:, :2] / seen[:, 2:] + (539.5, 359.5)


@pytest.fixture(scope="module")
def furniture(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("furniture")
    shutil.copytree(real_data / "samples" / "off", folder / "any" / "test", copy_function=shutil.copyfile)
    (folder / "any" / "test").chmod(0o755)
    return folder


def test_the_camera_stands_where_the_benchmark_puts_it():
    camera = Camera.facing_origin(90, 30, 2)
    np.testing.assert_allclose(camera.position, [-(3**0.5), 0, 1], atol=1e-12)
    np.testing.assert_allclose(camera.axes[0], [0, 1, 0], atol=1e-12)
    np.testing.assert_allclose(pixel_of(camera, np.zeros((1, 3))), [[539.5, 359.5]])


@pytest.mark.parametrize("faces", [QUAD, QUAD[:, ::-1]])
def test_a_square_fills_exactly_its_pixels_from_either_side(faces):
    hits = FRONT.first_hits(square(1, 0), faces)
    # It spans ±365/3 = ±121.7 pixels, and its diagonal runs through pixel centres.
    assert len(hits) == 244**2
    np.testing.assert_allclose(hits[:, 1], 0, atol=1e-9)


def test_the_image_has_edges():
    assert len(FRONT.first_hits(square(9, 0), QUAD)) == 1080 * 720
    assert len(FRONT.first_hits(square(1, 0) + np.array([20, 0, 0]), QUAD)) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_near_square_shadows_a_far_one(order):
    hits = FRONT.first_hits(np.vstack([square(0.3, 1), square(1, -1)]), np.vstack([QUAD, QUAD + 4])[::order])
    near = hits[:, 1] > 0
    assert (near.sum(), len(hits)) == (110**2, 182**2)
    assert np.abs(hits[~near][:, [0, 2]]).max(axis=1).min() > 0.6


def test_a_sphere_shows_its_cap():
    sphere, camera = trimesh.creation.icosphere(4), Camera.facing_origin(200, 40, 3)
    hits = camera.first_hits(sphere.vertices, sphere.faces)
    np.testing.assert_allclose(np.linalg.norm(hits, axis=1), 1, atol=2e-3)
    assert (hits @ camera.position / 3).min() == pytest.approx(1 / 3, abs=0.04)
    assert len(hits) == pytest.approx(np.pi * 365**2 / 8, rel=0.005)


def test_hits_on_real_meshes_equal_those_of_casting_rays(furniture):
    camera, rng = Camera.facing_origin(130, 35, 3), np.random.default_rng(0)
    for mesh in load_dataset(furniture, "test").meshes:
        vertices = mesh.vertices.astype(float)
        hits = camera.first_hits(vertices, mesh.faces)
        pixels = pixel_of(camera, hits).round().astype(int)
        depth = np.full((1080, 720), np.inf)
        depth[tuple(pixels.T)] = (hits - camera.position) @ camera.axes[2]
        probes = rng.integers(pixels.min(axis=0) - 5, pixels.max(axis=0) + 5, (1500, 2))
        rays = np.column_stack([(probes - (539.5, 359.5)) / 365, np.ones(1500)]) @ camera.axes
        expected = ray_distances(camera.position, rays, vertices[mesh.faces])
        assert 300 < np.isfinite(expected).sum() < 1400
        np.testing.assert_allclose(depth[tuple(probes.T)], expected, atol=1e-6)


@pytest.mark.parametrize("severity", range(1, 6))
def test_severity_picks_the_side_of_a_sphere_that_is_seen(severity):
    meshes = [as_mesh(trimesh.creation.icosphere(3, radius=7).apply_translation([50, 0, 3]))] * 8
    scans = corrupt(POINTS.expand(8, -1, -1), "modelnet40_c/lidar", severity, meshes=meshes).numpy()
    assert scans.shape == (8, 768, 3)
    # A beam moves a point by up to a quarter of a degree at a range of about 5.
    np.testing.assert_allclose(np.linalg.norm(scans, axis=2), 1, atol=0.03)
    x, y, z = scans.mean(axis=1).T
    assert (np.cos(np.arctan2(x, z) - np.radians(72 * severity)) > np.cos(np.radians(42))).all()
    np.testing.assert_allclose(np.degrees(np.arctan2(y, np.hypot(x, z))), 22.5, atol=7)


def test_lidar_points_lie_on_beams_a_degree_apart():
    mesh = as_mesh(trimesh.creation.icosphere(2), z_up=True)
    azimuth = 144 + np.random.default_rng(0).uniform(-36, 36)
    rays = lidar(mesh, 2, np.random.default_rng(0), 1024) - Camera.facing_origin(azimuth, 22.5, 5).position
    polar = np.degrees(np.arccos(rays[:, 2] / np.linalg.norm(rays, axis=1)))
    beams = polar - polar.min()
    np.testing.assert_allclose(beams, beams.round(), atol=1e-3)
    assert len(np.unique(beams.round())) > 15
    assert 350 < len(np.unique(rays, axis=0)) < 450


def test_scans_of_real_meshes_share_the_frame_of_their_points(furniture):
    stored, turned = (load_dataset(furniture, "test", z_up=z_up, num_points=8192) for z_up in (False, True))
    for name, count in (("occlusion", 1024), ("lidar", 768)):
        z_up, y_up = (corrupt(d.points, f"modelnet40_c/{name}", 2, meshes=d.meshes) for d in (stored, turned))
        assert y_up.shape == (3, count, 3)
        torch.testing.assert_close(y_up, z_up[..., [0, 2, 1]] * torch.tensor([-1, 1, 1]))
    for scan, cloud in zip(y_up.numpy(), turned.points.numpy(), strict=True):
        cube = (cloud - (cloud.min(0) + cloud.max(0)) / 2) * 2 / np.ptp(cloud, axis=0).max()
        assert KDTree(cube).query(scan)[0].mean() < 0.04
        assert KDTree(scan).query(cube)[0].max() > 0.2


def test_occlusion_fills_the_cube_with_distinct_points():
    scan = corrupt(POINTS, "modelnet40_c/occlusion", 1, meshes=[as_mesh(trimesh.creation.icosphere(2))])[0]
    assert len(scan.unique(dim=0)) == 1024
    torch.testing.assert_close(scan.amax(0), -scan.amin(0))
    assert scan.max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("faces", "message"),
    [([[0, 1, 1]], "sees nothing"), ([[0, 1, 4]], "outside the 4"), ([[0, 1, 2, 3]], "T, 3")],
)
def test_a_mesh_that_cannot_be_scanned_is_named(faces, message):
    with pytest.raises(ValueError, match=f"mesh 0.*{message}"):
        corrupt(POINTS, "modelnet40_c/occlusion", 1, meshes=[Mesh(square(1, 0), np.array(faces))])


def test_hidden_point_removal_keeps_the_cap_of_a_sphere():
    sphere = torch.nn.functional.normalize(torch.randn(1024, 3), dim=1).numpy()
    seen = np.isin(np.arange(1024), visible_points(sphere, np.array([0, 0, 3.0])))
    assert seen[sphere[:, 2] > 0.4].all()
    assert not seen[sphere[:, 2] < -0.1].any()


def test_viewpoint_returns_source_points_seen_from_above_in_its_sector():
    sphere = torch.nn.functional.normalize(torch.randn(1, 1024, 3), dim=2)
    for severity in range(1, 6):
        scan = corrupt(sphere, "viewpoint", severity)[0]
        assert scan.shape == (1024, 3)
        assert (scan[:, None] == sphere).all(dim=2).any(dim=1).all()
        x, y, z = scan.mean(dim=0).tolist()
        assert y > 0.2
        assert np.cos(np.arctan2(x, z) - np.radians(72 * severity)) > np.cos(np.radians(42))
