"""The k-d tree of the numba searches gives the reference's indices, and is used where it should be."""

import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from desenat_kernels import ball_query, farthest_point_sample, knn

numba_kernels = pytest.importorskip("desenat_kernels.geometry.numba_kernels", exc_type=ModuleNotFoundError)
kdtree = numba_kernels.kdtree


@pytest.fixture
def trees(monkeypatch):
    """The trees that have been built."""
    built, build = [], kdtree.build
    monkeypatch.setattr(kdtree, "build", lambda clouds: built.append(build(clouds)) or built[-1])
    return built


@pytest.fixture
def check_in_tree(monkeypatch, trees):
    monkeypatch.setattr(numba_kernels, "_tree_pays", lambda size, saved: True)

    def check(op, *arguments):
        trees.clear()
        assert torch.equal(op(*arguments), op(*arguments, backend="torch"))
        assert len(trees) == 1

    return check


@st.composite
def awkward_clouds(draw, channels=(3, 3)):
    """Points and queries, for trees of one to three levels: ties, repeats, overflow, underflow and NaN."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = random.choice([1, 2, 31, 32, 33, 100, 511, 512, 513, 1100, 8200])
    values = random.normal(size=(random.integers(1, 3), size + 12, draw(st.integers(*channels))))
    if steps := random.choice([0, 0, 0.3, 1, 4]):
        values = (values * steps).round()
    values *= random.choice([1, 1, 1, 0.1, 1e-23, 1e19])
    odd = random.random(values.shape) < random.choice([0, 0, 0.01, 0.2, 0.9])
    values[odd] = random.choice([nan, inf, -inf, 3e38, -3e38, -0.0], odd.sum())
    values = torch.from_numpy(values).to(draw(st.sampled_from([torch.float32, torch.float64])))
    return values[:, :size], values[:, -20:]


@settings(max_examples=100)
@given(awkward_clouds(channels=(1, 3)), st.sampled_from([1, 2, 16, 33, 150]))
@pytest.mark.slow
def test_knn_matches_the_reference(check_in_tree, clouds, k):
    check_in_tree(knn, *clouds, k)


@settings(max_examples=100)
@given(awkward_clouds(), st.sampled_from([1e-30, 0.1, 1, 2, 5, inf]), st.sampled_from([1, 2, 16, 150]))
def test_ball_query_matches_the_reference(check_in_tree, clouds, radius, k):
    check_in_tree(ball_query, *clouds, radius, k)


@settings(max_examples=60)
@given(awkward_clouds(), st.sampled_from([3, 120, 520]))
def test_sampling_matches_the_reference(check_in_tree, clouds, count):
    check_in_tree(farthest_point_sample, clouds[0], count)


def test_queries_that_are_not_finite_match_the_reference(check_in_tree):
    points, queries = torch.randn(2, 600, 3), torch.randn(2, 9, 3)
    queries[:, 1:4].diagonal(dim1=1, dim2=2).copy_(torch.tensor([nan, inf, -inf]))
    check_in_tree(knn, points, queries, 5)
    check_in_tree(ball_query, points, queries, 1, 5)


@pytest.mark.slow
def test_a_lidar_frame_matches_the_reference(real_data, trees):
    path = real_data / "semantickitti/sequences/08/velodyne/000000.bin"
    if not path.exists():
        pytest.skip(f"no frame at {path}")
    points = torch.from_numpy(np.fromfile(path, np.float32)).view(1, -1, 4)[..., :3]
    # The raised queries leave some balls empty.
    queries = torch.cat([points[:, ::8], points[:, ::8] + torch.tensor([0, 0, 1])], dim=1)
    for op, *arguments in [(knn, 16), (ball_query, 0.5, 16)]:
        expected = op(points, queries[:, ::500], *arguments, backend="torch")
        assert torch.equal(op(points, queries, *arguments)[:, ::500], expected)
    expected = farthest_point_sample(points, 600, backend="torch")
    assert torch.equal(farthest_point_sample(points, 600), expected)
    assert len(trees) == 3


@pytest.mark.parametrize("batch", [1, 3])
def test_threads_change_nothing(monkeypatch, trees, batch):
    points = torch.randn(batch, 20_000, 3).mul(20).round()
    queries = points[:, :3000]

    def results(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return farthest_point_sample(points, 900), ball_query(points, queries, 2, 8), knn(points, queries, 8)

    monkeypatch.setattr("desenat_kernels.threads._NANOSECONDS_A_THREAD", 1000)
    assert all(map(torch.equal, results(1), results(3)))
    assert len(trees) == 6


def test_leaves_do_not_overlap():
    # Any order of the points would give the right indices, but slowly.
    points = torch.rand(1, 3, 5000) * torch.tensor([1.0, 9, 3])[:, None]
    boxes = kdtree.build(points.numpy()).boxes[0, :, : 5000 // 32]
    low, high = boxes[:3], -boxes[3:]
    overlaps = ((low[:, :, None] < high[:, None]) & (low[:, None] < high[:, :, None])).all(axis=0)
    assert np.array_equal(overlaps, np.eye(len(overlaps)))
    assert np.median((high - low).max(axis=0) / (high - low).min(axis=0)) < 2.5


def test_no_tree_is_built_where_a_scan_is_quicker(trees):
    small, large = torch.rand(2, 1024, 3), torch.rand(1, 20_000, 4)
    farthest_point_sample(small, 512), ball_query(small, small, 0.1, 16), knn(small, small, 20)
    farthest_point_sample(large, 16), knn(large[..., :3], large[:, :16, :3], 16)
    knn(large, large[:, :1000], 4)
    ball_query(large, large, 0.5, 16)
    assert not trees
    ball_query(large, large, 0.05, 16)
    assert trees


FIRST_CALL = """
import sys, torch
from desenat_kernels import knn
from desenat_kernels.geometry import exhaustive, tree_search

points = torch.rand(1, 20_000, 3)
knn(points, points, 4)
assert len(tree_search.neighbours.signatures) == 1
assert not exhaustive.knn.signatures and not tree_search.farthest_point_sample.signatures
assert "torch._dynamo" not in sys.modules
"""


@pytest.mark.slow
def test_a_first_call_loads_only_what_it_needs():
    subprocess.run([sys.executable, "-c", FIRST_CALL], check=True)
