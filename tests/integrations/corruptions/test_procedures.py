"""Each procedure against its literal formula, or against what it must leave in the output."""

from itertools import product
from math import comb
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from desenat_integrations.benchmarks import corrupt
from desenat_integrations.corruptions import modelnet40_c, pointcloud_c, steps
from desenat_integrations.corruptions.draws import Draws, _splitmix
from desenat_integrations.data.synthetic import synthetic_shapes

CLOUDS = synthetic_shapes(6).points.numpy()


def draws(shapes=6):
    return Draws(7, range(shapes))


def run(procedure, severity, **options):
    return procedure(CLOUDS.copy(), severity, draws(), **options)


def cube(cloud):
    return (cloud - (cloud.min(0) + cloud.max(0)) / 2) * 2 / np.ptp(cloud, axis=0).max()


def fitted_map(source, moved):
    """The matrix M of moved = source · M + t, which must fit exactly."""
    basis = np.column_stack([source, np.ones(len(source))])
    solution = np.linalg.lstsq(basis, moved)[0]
    np.testing.assert_allclose(basis @ solution, moved, atol=1e-5)
    return solution[:3]


def test_the_hash_is_splitmix64():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert _splitmix(np.array([[1234567]], np.uint64), range(3)).tolist() == [expected]


@pytest.mark.parametrize(("total", "count"), [(1, 1), (9, 0), (50, 20), (50, 50)])
def test_a_shape_draws_the_same_subset_alone_as_in_a_block(total, count):
    alone = [draws().for_row(row).subset(total, count) for row in range(6)]
    np.testing.assert_array_equal(np.concatenate(alone), draws().subset(total, count), strict=True)


def test_draws_have_their_distributions():
    source = draws(500)
    normal, uniform = source.normal(2.0, 33, 3), source.uniform(-1, 3, 99)
    assert stats.kstest(normal.ravel(), stats.norm(0, 2).cdf).pvalue > 0.001
    assert stats.kstest(uniform.ravel(), stats.uniform(-1, 4).cdf).pvalue > 0.001
    every = np.hstack([normal.reshape(500, -1), uniform])
    assert np.abs(np.corrcoef(every.T) - np.eye(198)).max() < 0.25
    _, counts = np.unique(draws(6000).subset(4, 3), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001
    sizes = draws(7000).multinomial(100, 7)
    assert (sizes.sum(axis=1) == 100).all()
    assert stats.chisquare(np.bincount((sizes > 0).sum(axis=1), minlength=8)[1:]).pvalue > 0.001


@given(
    st.integers(0, 2**16), st.lists(st.integers(0, 12), min_size=1, max_size=4), st.sampled_from([2, 1000])
)
def test_carving_equals_a_stable_sort(seed, sizes, levels):
    rng = np.random.default_rng(seed)
    # Few levels make many points equal, or equally far.
    cloud = rng.integers(levels, size=(50, 3)).astype(np.float32)
    left, gone, centres = np.arange(50), [], []
    for size in sizes:
        centres.append(rng.integers(len(left)))
        nearest = np.argsort(cdist(cloud[left], cloud[left[centres[-1]], None])[:, 0], kind="stable")[:size]
        gone += sorted(left[nearest])
        left = np.delete(left, nearest)
    drawn = SimpleNamespace(integers=lambda *_: np.array([centres]))
    order, _ = steps.remove_patches(cloud[None], np.array([sizes]), drawn)
    assert order[0].tolist() == [*gone, *left]


def test_scale_stretches_the_axes_and_returns_to_the_ball():
    for cloud, moved in zip(CLOUDS, run(pointcloud_c.scale, 5), strict=True):
        matrix = fitted_map(cloud, moved)
        np.testing.assert_allclose(matrix, np.diag(matrix.diagonal()), atol=1e-5)
        assert 1 < matrix.diagonal().max() / matrix.diagonal().min() < 4
        np.testing.assert_allclose(
            [*moved.mean(0), np.linalg.norm(moved, axis=1).max()], [0, 0, 0, 1], atol=1e-5
        )


def test_rotations_multiply_in_each_benchmarks_order():
    angles = draws().uniform(-30, 30, 3)
    expected = CLOUDS @ Rotation.from_euler("ZYX", angles[:, ::-1], degrees=True).as_matrix()
    np.testing.assert_allclose(run(pointcloud_c.rotate, 5), expected, atol=1e-5)
    for cloud, moved in zip(CLOUDS, run(modelnet40_c.rotation, 5), strict=True):
        matrix = fitted_map(cloud, moved)
        angles = Rotation.from_matrix(matrix / np.cbrt(np.linalg.det(matrix))).as_euler("XYZ", degrees=True)
        assert (np.abs(np.abs(angles) - 15) <= 2.5).all()


def test_shear_leaves_y_alone():
    for cloud, moved in zip(CLOUDS, run(modelnet40_c.shear, 3), strict=True):
        matrix = fitted_map(cloud, moved)
        amounts = np.abs(matrix / matrix[1, 1] - np.eye(3))
        sheared = np.array([[0, 0, 1], [1, 0, 1], [1, 0, 0]], bool)
        assert amounts[~sheared].max() < 1e-4
        assert (np.abs(amounts[sheared] - 0.15) <= 0.05).all()


def test_distortion_equals_the_bernstein_sum():
    clouds = CLOUDS.copy()
    clouds[:, 0] = (1.2, 0, 0)
    shifts = draws().uniform(-0.4, 0.4, 5, 5, 5, 3)
    for cloud, mu, moved in zip(
        clouds, shifts, modelnet40_c.distortion(clouds.copy(), 4, draws()), strict=True
    ):
        u = (cloud + 1) / 2
        basis = np.stack([comb(4, i) * u**i * (1 - u) ** (4 - i) for i in range(5)])
        move = 2 * np.einsum("in,jn,ln,ijlc->nc", basis[..., 0], basis[..., 1], basis[..., 2], mu)
        move[0] = 0
        np.testing.assert_allclose(moved, cube(cloud + move), atol=1e-5)


@pytest.mark.parametrize(
    ("procedure", "kernel"),
    [
        (modelnet40_c.distortion_rbf, "multiquadric"),
        (modelnet40_c.distortion_rbf_inv, "inverse_multiquadric"),
    ],
)
def test_rbf_distortions_equal_scipys_interpolator(procedure, kernel):
    nodes = list(product(np.linspace(-1, 1, 5), repeat=3))
    angles = draws().uniform(-np.pi, np.pi, 2, 125)
    for cloud, (a, g), moved in zip(CLOUDS, angles, run(procedure, 5), strict=True):
        shifts = 0.125 * np.column_stack([np.cos(a) * np.sin(g), np.sin(a) * np.sin(g), np.cos(g)])
        field = RBFInterpolator(nodes, shifts, kernel=kernel, epsilon=2, degree=1)
        np.testing.assert_allclose(moved, cube(cloud + field(cloud)), atol=3e-4)


def test_impulse_moves_its_count_of_points_along_diagonals():
    for cloud, moved in zip(CLOUDS, run(modelnet40_c.impulse, 4), strict=True):
        scale = np.median(
            np.linalg.norm(np.diff(moved, axis=0), axis=1) / np.linalg.norm(np.diff(cloud, axis=0), axis=1)
        )
        moves = moved / scale - cloud
        moves = np.abs(moves - np.median(moves, axis=0)).round(3)
        assert sorted(moves.tolist()) == [[0, 0, 0]] * 956 + [[pytest.approx(0.1)] * 3] * 68


def test_dropout_local_is_sorted_towards_a_removed_point():
    for cloud, kept in zip(CLOUDS, run(pointcloud_c.dropout_local, 2), strict=True):
        distances = cdist(cloud, kept)
        centres = (np.diff(distances, axis=1) <= 1e-6).all(axis=1)
        assert distances[centres].min() > 0


@pytest.mark.parametrize("name", ["add_global", "add_local"])
def test_added_points_come_last_and_lie_in_the_ball(name):
    noisy = corrupt(torch.from_numpy(CLOUDS), f"pointcloud_c/{name}", 5).numpy()
    np.testing.assert_array_equal(np.sort(noisy[:, :1024], axis=1), np.sort(CLOUDS, axis=1))
    assert np.array_equal(noisy[:, :1024], CLOUDS) == (name == "add_global")
    assert np.linalg.norm(noisy[:, 1024:], axis=2).max() < 1


def test_density_thins_the_hundred_nearest_at_random():
    for cloud, kept in zip(CLOUDS, run(modelnet40_c.density, 1), strict=True):
        gone = cdist(cloud, kept).min(axis=1) > 0
        patches = gone[cdist(cloud, cloud).argsort(axis=1)[:, :100]]
        patches = patches[patches.sum(axis=1) == 75]
        assert gone.sum() == 75
        assert len(patches) > 0
        assert not patches[:, :75].all(axis=1).any()


@pytest.mark.parametrize("stored", [1024, 2048, 5000])
def test_density_inc_starts_from_up_to_twice_the_points(stored):
    points = synthetic_shapes(1, num_points=stored).points
    cloud = corrupt(points, "modelnet40_c/density_inc", 1)[0].numpy()
    patch, rest = cloud[:100], cloud[100:]
    assert len(np.unique(patch, axis=0)) == 100
    assert cdist(patch, rest).min() > 0
    pool = min(stored, 2048) - 100
    assert len(np.unique(rest, axis=0)) == pytest.approx(pool * (1 - (1 - 1 / pool) ** 924), abs=40)
