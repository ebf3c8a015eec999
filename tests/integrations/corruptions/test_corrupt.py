"""What `corrupt` promises for every corruption."""

import pytest
import torch

from desenat_integrations.benchmarks import BENCHMARKS
from desenat_integrations.benchmarks.registry import CORRUPTIONS, corrupt
from desenat_integrations.corruptions import generate
from desenat_integrations.data import PointDataset
from desenat_integrations.data.synthetic import synthetic_shapes

NAMES = [name for name, (each, _) in CORRUPTIONS.items() if not each.needs_meshes]
POINTS = synthetic_shapes(5, num_points=200).points


def corrupted(points, name, severity=3, **options):
    return corrupt(points, name, severity, **{"num_points": 101, **options})


@pytest.mark.parametrize("name", NAMES)
def test_the_seed_alone_decides_and_nothing_is_touched(name):
    points, state = POINTS.clone(), torch.get_rng_state()
    result = corrupted(points, name, seed=1)
    assert torch.equal(points, POINTS)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(result, corrupted(points, name, seed=1))
    assert not torch.equal(result, corrupted(points, name, seed=2))


@pytest.mark.parametrize("name", NAMES)
def test_shapes_are_independent_of_each_other_and_of_blocks_and_threads(name, monkeypatch):
    result = corrupted(POINTS, name)
    assert torch.equal(corrupted(POINTS[:1], name), result[:1])
    assert torch.equal(corrupted(torch.cat([POINTS[:2] / 3, POINTS[2:]]), name)[2:], result[2:])
    assert len(corrupted(POINTS[:1].expand(4, -1, -1), name).unique(dim=0)) == 4
    monkeypatch.setattr(generate, "_BLOCK", 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(corrupted(POINTS, name), result)


@pytest.mark.parametrize("name", NAMES)
def test_other_channels_ride_along(name):
    tags = torch.arange(200.0).expand(5, -1)[..., None]
    result = corrupted(torch.cat([POINTS, tags, -tags], dim=2), name)
    assert torch.equal(result[..., :3], corrupted(POINTS, name))
    assert torch.equal(result[..., 3], -result[..., 4])
    origins = POINTS.take_along_dim(result[..., 3:4].long(), dim=1)
    for cloud, origin in zip(result[..., :3], origins, strict=True):
        assert torch.corrcoef(torch.stack([cloud.flatten(), origin.flatten()]))[0, 1] > 0.8


def test_an_added_point_takes_the_channels_of_its_nearest_source_point():
    points = torch.cat([POINTS, torch.rand(5, 200, 1)], dim=2)
    added = corrupted(points, "pointcloud_c/add_global", 5, num_points=200)[:, 200:]
    nearest = torch.cdist(added[..., :3], POINTS).argmin(dim=2)
    assert torch.equal(added[..., 3], points[..., 3].gather(1, nearest))


@pytest.mark.parametrize("name", NAMES)
def test_the_smallest_and_flattest_clouds_work(name):
    points = torch.stack([POINTS[0], torch.zeros(200, 3), POINTS[0] * torch.tensor([1, 0, 0])])
    for count in range(16, 32):
        result = corrupted(points, name, 5, num_points=count)
        assert result.shape[1] > 0
        assert result.isfinite().all()


@pytest.mark.parametrize(
    ("name", "severity", "count"),
    [
        ("pointcloud_c/dropout_global", 5, 128),
        ("pointcloud_c/dropout_local", 3, 362),
        ("pointcloud_c/add_global", 5, 537),
        ("modelnet40_c/upsampling", 5, 1024),
        ("modelnet40_c/cutout", 5, 362),
        ("modelnet40_c/density_inc", 5, 512),
    ],
)
def test_counts_scale_with_num_points(name, severity, count):
    assert corrupt(synthetic_shapes(1).points, name, severity, num_points=512).shape == (1, count, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_points_keep_their_device_and_dtype(device, dtype):
    points = POINTS.to(device, dtype).requires_grad_()
    result = corrupted(points, "pointcloud_c/scale")
    assert (result.dtype, result.device) == (dtype, points.device)
    torch.testing.assert_close(
        result.float().cpu(), corrupted(POINTS, "pointcloud_c/scale"), atol=0.03, rtol=0
    )


def clean_points(points, name, num_points):
    shapes = PointDataset(points, torch.zeros(len(points), dtype=torch.long), ["a"])
    return BENCHMARKS[name].generate(shapes, num_points=num_points).load("clean", 0)


def test_clean_sets_are_chosen_as_their_benchmarks_do():
    assert torch.equal(clean_points(POINTS, "pointcloud_c", num_points=50), POINTS[:, :50])
    chosen = clean_points(POINTS, "modelnet40_c", num_points=50)
    index = (chosen[0, :, None] == POINTS[0]).all(dim=2).int().argmax(dim=1)
    assert len(index.unique()) == 50
    assert index.max() > 50
    assert torch.equal(chosen, POINTS[:, index])


@pytest.mark.filterwarnings("error")
def test_starting_from_a_slice_of_a_scan_is_warned_of():
    clean_points(POINTS, "pointcloud_c", num_points=100)
    line_by_line = POINTS.take_along_dim(POINTS[..., :1].argsort(dim=1), dim=1)
    with pytest.warns(UserWarning, match="slice of the shape"):
        clean_points(line_by_line, "pointcloud_c", num_points=100)


def with_value(value):
    points = POINTS.clone()
    points[3, 7, 1] = value
    return points


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"corruption": "jitter"}, "Did you mean 'pointcloud_c/jitter'"),
        ({"severity": 0}, "from 1 to 5, got 0"),
        ({"severity": 2.0}, "from 1 to 5, got 2.0"),
        ({"seed": None}, "seed must be an integer"),
        ({"num_points": 1024}, "pass num_points=200"),
        ({"num_points": 8}, "at least 16"),
        ({"points": POINTS[0]}, r"\(B, N, 3\+F\)"),
        ({"points": POINTS[:0]}, "at least one cloud"),
        ({"points": POINTS.transpose(1, 2)}, "transposed"),
        ({"points": with_value(-40)}, "cloud 3 reaches 40 .* unit ball"),
        ({"points": with_value(40), "corruption": "modelnet40_c/shear"}, "cloud 3 reaches 40"),
        ({"points": with_value(torch.nan)}, "cloud 3 has a non-finite"),
        ({"corruption": "modelnet40_c/lidar"}, "pass meshes="),
        ({"corruption": "modelnet40_c/lidar", "meshes": []}, "one mesh for each of 5"),
    ],
)
def test_bad_input_is_named(arguments, message):
    usual = {"points": POINTS, "corruption": "pointcloud_c/jitter", "severity": 1, "num_points": 100}
    with pytest.raises(ValueError, match=message):
        corrupt(**usual | arguments)
