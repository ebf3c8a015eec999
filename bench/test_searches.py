"""The searches beside the fastest packages, and how they scale.

Both sides build their tree in every call, and use as many threads where they can.
"""

from contextlib import suppress
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_kernels import ball_query, farthest_point_sample, knn

SEARCHES = {
    "kNN of a quarter, k 16": lambda points: partial(knn, points, points[:, ::4].clone(), 16),
    "ball query of a quarter, k 16": lambda points: partial(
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


@pytest.fixture(scope="module", autouse=True)
def _load_openmp():
    """pykdtree has its own, which must be there when the threads are set."""
    with suppress(ImportError):
        import_module("pykdtree.kdtree")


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


def test_knn_of_small_clouds(compare_on_threads):
    points = synthetic_shapes(32).points
    ours, peers = partial(knn, points, points, 20), kd_trees(points, points, 20)
    assert agreement(ours(), peers["pykdtree"][0]()) > 0.99
    compare_on_threads("kNN, 32×1024, k 20", ours, peers, target=1.5, rounds=5)


def test_knn_of_a_frame(compare_on_threads, frame):
    ours, peers = SEARCHES[KNN](frame), kd_trees(frame, frame[:, ::4], 16)
    assert agreement(ours(), peers["pykdtree"][0]()) > 0.99
    compare_on_threads(f"{FRAME}, {KNN}", ours, peers, target=1, rounds=5)


def test_ball_query_of_a_frame(compare_on_threads, frame):
    # The peers give any 16 points of a ball, its nearest. To list all of them and keep the first is slower.
    ours, peers = SEARCHES[BALL_QUERY](frame), kd_trees(frame, frame[:, ::4], 16, distance_upper_bound=0.5)
    compare_on_threads(f"{FRAME}, {BALL_QUERY}", ours, peers, target=1, keeps_ratio=False, rounds=5)


def test_sampling_of_a_frame(compare_on_threads, frame):
    sample = partial(pytest.importorskip("torch_quickfps").sample_idx, frame, 4096, start_idx=0)
    ours, peers = SEARCHES[SAMPLING](frame), {"torch-quickfps": [partial(sample, h=h) for h in range(5, 10)]}
    assert np.isin(ours().numpy(), sample(h=5).numpy()).mean() > 0.99
    compare_on_threads(f"{FRAME}, {SAMPLING}", ours, peers, target=1, keeps_ratio=False, rounds=5)


@pytest.mark.long
def test_sampling_of_small_clouds(one_thread, compare):
    """The peer takes a minute or two to compile itself."""
    points, valid = synthetic_shapes(32).points, torch.ones(32, 1024, dtype=torch.bool)
    sample = pytest.importorskip("torch_fps").farthest_point_sampling
    ours = partial(farthest_point_sample, points, 512)
    peers = {"torch-fps": partial(sample, points, valid, 512, random_start=False)}
    compare("512 farthest points, 32×1024, one thread", ours, peers, target=1, rounds=5)


@pytest.mark.long
@pytest.mark.parametrize("search", SEARCHES, ids=["knn", "ball", "sampling"])
@pytest.mark.parametrize("size", [100_000, 1_000_000])
def test_scaling_of_a_cube(compare_scaling, size, search):
    # About 30 points in a ball.
    clouds = (torch.rand(1, count, 3) * (count / 60) ** (1 / 3) for count in (size, size // 10))
    compare_scaling(f"A cube of {size:,} points, {search}", *map(SEARCHES[search], clouds), most=15, rounds=5)


@pytest.mark.long
@pytest.mark.parametrize("search", SEARCHES, ids=["knn", "ball", "sampling"])
def test_scaling_of_a_frame(compare_scaling, frame, search):
    street = torch.cat([frame + torch.tensor([160.0 * i, 0, 0]) for i in range(10)], dim=1)
    compare_scaling(f"Ten LiDAR frames, {search}", *map(SEARCHES[search], (street, frame)), most=15, rounds=5)


ON_GPU = {
    "512 farthest points": lambda points: partial(farthest_point_sample, points, 512),
    "ball query, 512 centres, k 32": lambda points: partial(ball_query, points, points[:, :512], 0.2, 32),
    "kNN, k 20": lambda points: partial(knn, points, points, 20),
    "kNN of 64 channels, k 20": lambda points: partial(
        knn, *[points.new_empty(32, 1024, 64).normal_()] * 2, 20
    ),
}


@pytest.mark.parametrize("name", ON_GPU)
def test_on_gpu(cuda, compare_on_gpu, name):
    search = ON_GPU[name](synthetic_shapes(32).points.to(cuda))
    peers = {"ours in plain torch": partial(search, backend="torch")}
    compare_on_gpu(f"32×1024, {name}", partial(search, backend="triton"), peers, calls=4)
