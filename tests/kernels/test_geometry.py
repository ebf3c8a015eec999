from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from desenat_kernels import ball_query, farthest_point_sample, knn
from desenat_kernels.geometry.order import canonical_order


@pytest.fixture(params=["torch", "numba", "triton"])
def run(request, device):
    """Call an op on one engine, on that engine's device, and bring the result to the CPU."""
    engine = request.param
    if engine != "torch":
        pytest.importorskip(engine)
    backend, place = ("auto", "cpu") if engine == "numba" else (engine, device)

    def call(op, *arguments, **options):
        moved = [value.to(place) if torch.is_tensor(value) else value for value in arguments]
        indices = op(*moved, **options, backend=backend)
        assert indices.dtype == torch.int64
        assert indices.device == moved[0].device
        return indices.cpu()

    return call


def on_axis(*xs):
    return torch.tensor([[[x, 0, 0] for x in xs]], dtype=torch.float32)


def distances_from(point, cloud):
    return [sum((a - b) ** 2 for a, b in zip(point, other, strict=True)) for other in cloud]


def brute_sample(cloud, count):
    chosen = [0]
    while unused := [i for i in range(len(cloud)) if i not in chosen]:
        chosen.append(max(unused, key=lambda i: min(distances_from(cloud[i], [cloud[j] for j in chosen]))))
    return (chosen * count)[:count]


def brute_ball(cloud, centre, radius, k):
    distances = distances_from(centre, cloud)
    hits = [i for i, distance in enumerate(distances) if distance < radius**2]
    hits = hits or [distances.index(min(distances))]
    return (hits + hits[:1] * k)[:k]


def brute_knn(cloud, query, k):
    return (sorted(range(len(cloud)), key=distances_from(query, cloud).__getitem__) * k)[:k]


@st.composite
def lattice_clouds(draw, channels=(3, 3)):
    """Points and queries with small whole coordinates: exact arithmetic, and many ties."""
    batch, width = draw(st.integers(1, 2)), draw(st.integers(*channels))
    shapes = [(batch, draw(st.integers(1, most)), width) for most in (36, 5)]
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    values = (
        draw(arrays(np.int8, shape, elements=st.integers(-3, 3), fill=st.nothing())) for shape in shapes
    )
    return [torch.from_numpy(value.astype(dtype)) for value in values]


@given(lattice_clouds(), st.integers(1, 14))
@pytest.mark.slow
def test_sampling_matches_brute_force(run, clouds, count):
    expected = [brute_sample(cloud, count) for cloud in clouds[0].tolist()]
    assert run(farthest_point_sample, clouds[0], count).tolist() == expected


@given(lattice_clouds(), st.sampled_from([0.5, 1, 2, 3.5, 20]), st.integers(1, 40))
@pytest.mark.slow
def test_ball_query_matches_brute_force(run, clouds, radius, k):
    pairs = zip(*(cloud.tolist() for cloud in clouds), strict=True)
    expected = [[brute_ball(cloud, centre, radius, k) for centre in centres] for cloud, centres in pairs]
    assert run(ball_query, *clouds, radius, k).tolist() == expected


@given(lattice_clouds(channels=(1, 9)), st.integers(1, 6))
@pytest.mark.slow
def test_knn_matches_brute_force(run, clouds, k):
    pairs = zip(*(cloud.tolist() for cloud in clouds), strict=True)
    expected = [[brute_knn(cloud, query, k) for query in queries] for cloud, queries in pairs]
    assert run(knn, *clouds, k).tolist() == expected


@pytest.mark.parametrize("size", [700, 8300])
@pytest.mark.parametrize("lattice", [False, True])
@pytest.mark.slow
def test_engines_agree_on_clouds_of_several_blocks(run, size, lattice):
    points = torch.randn(2, size, 5)
    points = points.mul(2).round() if lattice else points
    centres = torch.cat([points[:, -17:], points[:, :2] + 30], dim=1)
    calls = [(farthest_point_sample, points, 9)]
    if size < 1000:
        calls += [(ball_query, points, centres, 1.0, 40), (knn, points, centres[:, -3:], 33)]
    for op, *arguments in calls:
        assert torch.equal(run(op, *arguments), op(*arguments, backend="torch"))


def test_short_and_empty_balls_are_padded(run):
    assert run(ball_query, on_axis(0, 1, 2), on_axis(1, 10), 0.1, 4).tolist() == [[[1] * 4, [2] * 4]]


def test_a_ball_gives_its_first_points_not_its_nearest(run):
    assert run(ball_query, on_axis(0.3, 0.2, 0.1, 0), on_axis(0), 0.5, 2).tolist() == [[[0, 1]]]


def test_duplicate_points_are_each_sampled_once(run):
    assert run(farthest_point_sample, on_axis(0, 0, 1, 1), 4).tolist() == [[0, 2, 1, 3]]


def every_op(run, points, count=8, k=6):
    return [
        run(farthest_point_sample, points, count),
        run(ball_query, points, points[:, :3], 0.7, k),
        run(ball_query, points, points[:, :3], 0.7, k, order_independent=True),
        run(knn, points, points[:, :3], k),
    ]


def assert_same(results, expected):
    assert [result.tolist() for result in results] == [result.tolist() for result in expected]


@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 1, 3), (2, 3, 3), (0, 5, 3)])
def test_more_indices_than_points_repeat(run, shape):
    sampled, *neighbours = every_op(run, torch.rand(shape), count=8, k=20)
    assert sampled.shape == (shape[0], 8)
    assert all(found.shape == (shape[0], min(3, shape[1]), 20) for found in neighbours)
    assert all(((found >= 0) & (found < shape[1])).all() for found in (sampled, *neighbours))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_the_indices_of_its_float32_copy(run, device, dtype):
    points = torch.rand(1, 40, 3).to(dtype)
    with torch.autocast(device.type, dtype=dtype):
        results = every_op(run, points)
    assert_same(results, every_op(run, points.float()))


def test_float64_keeps_its_precision(run):
    points = on_axis(0, 3, 1, 7).double() + 1e9
    assert run(farthest_point_sample, points, 3).tolist() == [[0, 3, 1]]
    assert run(ball_query, points, points[:, :1], 2, 2).tolist() == [[[0, 2]]]
    assert run(knn, points, points[:, :1], 3).tolist() == [[[0, 2, 1]]]


def test_strided_input_is_read_rightly_and_left_alone(run):
    points = torch.rand(2, 4, 30).transpose(1, 2).requires_grad_()
    copy = points.detach().clone(memory_format=torch.contiguous_format)
    assert_same(every_op(run, points), every_op(run, copy))
    assert torch.equal(points, copy)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_points_that_are_not_finite_give_valid_indices(run):
    points = torch.rand(2, 7, 3)
    points[0, 1], points[0, 4, 0], points[1] = torch.nan, torch.inf, torch.nan
    results = every_op(run, points, count=7, k=7)
    assert_same(
        results, every_op(lambda op, *rest, **options: op(*rest, **options, backend="torch"), points, 7, 7)
    )
    assert (results[0].sort().values == torch.arange(7)).all()
    assert (results[3].sort().values == torch.arange(7)).all()


def test_an_order_independent_ball_holds_the_same_points_in_any_order(run):
    points = torch.rand(1, 90, 3)
    shuffled, centres = points[:, torch.randperm(90)], torch.cat([points[:, :4], points[:, :1] + 9], dim=1)

    def neighbours(cloud, **options):
        return cloud[0, run(ball_query, cloud, centres, 0.6, 8, **options)[0]]

    assert not torch.equal(neighbours(points), neighbours(shuffled))
    found = neighbours(points, order_independent=True)
    assert torch.equal(found, neighbours(shuffled, order_independent=True))
    assert ((found[:4] - centres[0, :4, None]).norm(dim=2) < 0.6).all()


def test_an_order_independent_ball_is_sampled_uniformly():
    # A grid is the hard case for a hash. Sorted by distance, its first points by index are the nearest.
    grid = torch.cartesian_prod(*[torch.arange(-12.0, 13) / 12] * 3)
    ball = grid[grid.norm(dim=1).argsort()][: int((grid.norm(dim=1) < 0.99).sum())]
    sample = ball[ball_query(ball[None], torch.zeros(1, 1, 3), 1.0, 600, order_independent=True)[0, 0]]
    assert (sample.norm(dim=1).mean() - ball.norm(dim=1).mean()).abs() < 0.03
    assert sample.mean(dim=0).abs().max() < 0.06


def test_the_canonical_order_is_the_same_on_every_device(device):
    points = torch.randn(2, 50, 4)
    points[0, 0], points[0, 1] = 0.0, -0.0
    order = canonical_order(points.to(device)).cpu()
    assert torch.equal(order, canonical_order(points))
    assert order[0].tolist().index(1) == order[0].tolist().index(0) + 1


@pytest.mark.slow
def test_sampling_matches_torch_fps():
    peer = pytest.importorskip("torch_fps")
    points = torch.randint(-999, 999, (3, 500, 3)).float()
    valid = torch.ones(3, 500, dtype=torch.bool)
    expected = peer.farthest_point_sampling(points, valid, 40, random_start=False)
    assert torch.equal(farthest_point_sample(points, 40), expected)


def test_threads_change_nothing(monkeypatch):
    points = torch.rand(5, 1024, 3)

    def results():
        return [
            farthest_point_sample(points, 1024),
            ball_query(points, points, 0.1, 4),
            knn(points, points, 2),
        ]

    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected = results()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_same(results(), expected)


POINTS = torch.zeros(2, 5, 3)


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        (farthest_point_sample, (POINTS[:, :0], 2), "at least one point"),
        (ball_query, (POINTS[:, :0], POINTS, 1.0, 2), "at least one point"),
        (knn, (POINTS[:, :0], POINTS, 2), "at least one point"),
        (farthest_point_sample, (torch.zeros(2, 3, 1024), 2), "channels_first"),
        (ball_query, (torch.zeros(2, 6, 1024), POINTS, 1.0, 2), "channels_first"),
        (farthest_point_sample, (POINTS, 0), "count must be an integer"),
        (knn, (POINTS, POINTS, 2.5), "k must be an integer"),
        (ball_query, (POINTS, POINTS, float("nan"), 2), "radius must be above 0"),
        (partial(ball_query, order_independent="no"), (POINTS, POINTS, 1.0, 2), "order_independent must be"),
        (ball_query, (POINTS, POINTS[:1], 1.0, 2), "as many clouds, got 2 and 1"),
        (ball_query, (POINTS, POINTS.to("meta"), 1.0, 2), "cpu and meta"),
        (knn, (POINTS, POINTS[..., :2], 2), "same channels"),
        (knn, (POINTS[0], POINTS, 2), r"must be \(B, N, C\)"),
    ],
)
def test_bad_arguments_are_named(op, arguments, message):
    with pytest.raises(ValueError, match=message):
        op(*arguments)
