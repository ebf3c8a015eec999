"""The searches on a CPU against the fastest packages, how they scale, and what a first call costs.

Both sides build their tree in every call, and use `OMP_NUM_THREADS` threads where they can. A peer is timed
at several settings, and its best counts.
"""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_kernels import ball_query, farthest_point_sample, knn

SEARCHES = {
    "kNN, a quarter as queries, k 16": lambda points: partial(knn, points, points[:, ::4].clone(), 16),
    "ball query, a quarter as centres, radius 0.5, k 16": lambda points: partial(
        ball_query, points, points[:, ::4].clone(), 0.5, 16
    ),
    "4,096 farthest points": lambda points: partial(farthest_point_sample, points, 4096),
}
KNN, BALL_QUERY, SAMPLING = SEARCHES
FRAME = "LiDAR frame of 123,389 points"


@pytest.fixture(scope="module")
def frame(real_data):
    path = real_data / "semantickitti/sequences/08/velodyne/000000.bin"
    if not path.exists():
        pytest.skip(f"no frame at {path}")
    return torch.from_numpy(np.fromfile(path, np.float32)).view(1, -1, 4)[..., :3].contiguous()


@pytest.fixture
def ratio(timed_in_turn, benchmark):
    def run(case, ours, others):
        """The least time of the `others` over ours. Each is a list of calls, one for each setting."""
        calls = {
            (name, i): call
            for name, each in ({"ours": [ours]} | others).items()
            for i, call in enumerate(each)
        }
        for call in calls.values():
            call()
        threads = torch.get_num_threads()
        timed_in_turn(calls, case=f"{case}, {threads} thread{'s' * (threads > 1)}", rounds=5)
        seconds = benchmark.extra_info["in_turn"]
        best = {name: min(seconds[key] for key in calls if key[0] == name) for name, _ in calls}
        benchmark.extra_info["in_turn"] = best
        return min(best[name] for name in others) / best["ours"]

    return run


def kd_trees(points, queries, k, **options):
    peer = pytest.importorskip("pykdtree.kdtree")
    pairs = list(zip(points.numpy(), queries.contiguous().numpy(), strict=True))

    def in_pykdtree(leaf):
        return [
            peer.KDTree(cloud, leaf).query(near, k, sqr_dists=True, **options)[1] for cloud, near in pairs
        ]

    def in_scipy(leaf):
        # Its default, balanced tree takes longer to build than it saves.
        build = partial(cKDTree, leafsize=leaf, balanced_tree=False, compact_nodes=False)
        workers = torch.get_num_threads()
        return [build(cloud).query(near, k, workers=workers, **options)[1] for cloud, near in pairs]

    return {
        "pykdtree": [partial(in_pykdtree, leaf) for leaf in (16, 32, 64)],
        "SciPy": [partial(in_scipy, leaf) for leaf in (16, 32, 64)],
    }


def agreement(ours, theirs):
    """Below 1 where a tie, or a distance's last bit, goes the other way."""
    return np.mean(ours.numpy() == np.asarray(theirs))


def test_knn_of_small_clouds(ratio):
    points = synthetic_shapes(32).points
    ours, peers = partial(knn, points, points, 20), kd_trees(points, points, 20)
    assert agreement(ours(), peers["pykdtree"][0]()) > 0.99
    assert ratio("32×1024, kNN, k 20", ours, peers) >= 1.5


def test_knn_of_a_frame(ratio, frame):
    ours, peers = SEARCHES[KNN](frame), kd_trees(frame, frame[:, ::4], 16)
    assert agreement(ours(), peers["pykdtree"][0]()) > 0.99
    assert ratio(f"{FRAME}, {KNN}", ours, peers) >= 1


def test_ball_query_of_a_frame(ratio, frame):
    # The peers give any 16 points of a ball, its nearest. To list all of them and keep the first is slower.
    peers = kd_trees(frame, frame[:, ::4], 16, distance_upper_bound=0.5)
    assert ratio(f"{FRAME}, {BALL_QUERY}", SEARCHES[BALL_QUERY](frame), peers) >= 1


def test_sampling_of_a_frame(ratio, frame):
    sample = partial(pytest.importorskip("torch_quickfps").sample_idx, frame, 4096, start_idx=0)
    ours, peer = SEARCHES[SAMPLING](frame), [partial(sample, h=height) for height in (5, 6, 7, 8, 9)]
    assert np.isin(ours().numpy(), peer[0]().numpy()).mean() > 0.99
    assert ratio(f"{FRAME}, {SAMPLING}", ours, {"torch-quickfps": peer}) >= 1


def check_scaling(ratio, name, search, small, large):
    ours, others = SEARCHES[search](small), {"ten times the points": [SEARCHES[search](large)]}
    assert ratio(f"Scaling from {name}, {search}", ours, others) <= 15


@pytest.mark.parametrize("search", SEARCHES, ids=["knn", "ball", "sampling"])
@pytest.mark.parametrize("size", [10_000, 100_000])
def test_scaling_of_a_cube(ratio, size, search):
    # About 30 points in a ball.
    small, large = (torch.rand(1, count, 3) * (count / 60) ** (1 / 3) for count in (size, 10 * size))
    check_scaling(ratio, f"a cube of {size:,} points", search, small, large)


@pytest.mark.parametrize("search", SEARCHES, ids=["knn", "ball", "sampling"])
def test_scaling_of_a_frame(ratio, frame, search):
    street = torch.cat([frame + torch.tensor([160.0 * i, 0, 0]) for i in range(10)], dim=1)
    check_scaling(ratio, f"a {FRAME}", search, frame, street)


FIRST_CALL = """
import time, torch
from desenat_kernels import ball_query, farthest_point_sample, knn
small, large = torch.rand(32, 1024, 3), torch.rand(1, 100_000, 3) * 12
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
FIRST_CALLS = {
    "32×1024, kNN": "knn(small, small, 20)",
    "100,000 points, kNN": "knn(large, large[:, ::4], 16)",
    "100,000 points, ball query": "ball_query(large, large[:, ::4], 0.5, 16)",
    "100,000 points, farthest points": "farthest_point_sample(large, 4096)",
}


@pytest.mark.parametrize("case", FIRST_CALLS, ids=["small", "knn", "ball", "sampling"])
def test_first_call(check_first_call, case):
    check_first_call(FIRST_CALL.format(FIRST_CALLS[case]), case=case)
