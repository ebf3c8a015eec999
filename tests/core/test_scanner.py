import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from desenat_aug import RandomDamage
from desenat_kernels.scanner.spec import SCANNER_KINDS


def seeded():
    return torch.Generator().manual_seed(0)


def spheres(batch, total=1024):
    """Centred exactly, with a radius of 1."""
    half = F.normalize(torch.randn(batch, total // 2, 3, dtype=torch.float64), dim=2)
    return torch.cat([half, -half], 1)


def scan(points, kinds, **settings):
    return RandomDamage(1.0, kinds=kinds, **settings)(points, return_indices=True)


def counts(clouds):
    return torch.tensor([len(cloud.unique(dim=0)) for cloud in clouds])


@given(
    st.integers(0, 4),
    st.integers(1, 70),
    st.integers(3, 6),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
)
@pytest.mark.slow
def test_any_batch_keeps_its_shape_and_dtype_and_follows_its_generator(batch, total, channels, dtype):
    clouds = (torch.rand(batch, total, channels) - 0.5).to(dtype)
    before, damage = clouds.clone(), RandomDamage.preset("scans", chance=dict.fromkeys(SCANNER_KINDS, 0.7))
    first, second = (damage(clouds, generator=seeded()) for _ in range(2))
    assert (first.shape, first.dtype) == (clouds.shape, dtype)
    assert first.isfinite().all()
    assert torch.equal(first, second)
    assert torch.equal(clouds, before)


def test_the_frame_is_the_mean_and_radius_of_the_distinct_points_and_scales_undo_it():
    points, preset = 0.7 * spheres(100, 400), RandomDamage.preset("scans")
    points[:50] = points[:50, torch.arange(400) % 90]
    framed, _, scales = preset.with_details(points, generator=seeded())
    unframed = RandomDamage.preset("scans", frame=False)(points, generator=seeded())
    for cloud, before, scale in zip(framed, unframed, scales, strict=True):
        centred = before - before.unique(dim=0).mean(0)
        radius = centred.norm(dim=1).max()
        assert_close((cloud, scale), (centred / radius, 1 / radius))
    assert preset.eval().with_details(points).scales.tolist() == [1] * 100


def test_sources_name_the_point_that_each_one_came_from():
    clouds = torch.cat([spheres(60), torch.arange(60 * 1024).view(60, 1024, 1)], 2)
    scanned, sources = RandomDamage(0.5, kinds=SCANNER_KINDS)(clouds, return_indices=True)
    own, expected = sources >= 0, clouds.take_along_dim(sources.clamp(min=0)[..., None], 1)
    assert 0.02 < (~own).float().mean() < 0.4
    assert torch.equal(scanned[..., 3][own], expected[..., 3][own])
    assert (scanned - expected)[own].norm(dim=1).quantile(0.9) < 0.15


def test_a_camera_sees_the_near_side_from_above_and_more_cameras_see_more():
    points = spheres(200)
    one, four = (torch.zeros(200, 1024).scatter(1, scan(points, {"views": n})[1], 1) for n in (1, 4))
    directions = F.normalize((points * one[..., None]).sum(1), dim=1)
    facing = (points * directions[:, None]).sum(2)
    assert one[facing > 0.7].mean() > 0.97
    assert one[facing < -0.3].mean() < 0.3
    assert -0.15 < directions[:, 1].min() < 0.05
    assert directions[:, 1].max() > 0.97
    assert one.mean(1).max() < 0.6 < 0.8 < four.mean(1).max()


def test_a_near_view_is_denser_than_its_cloud_but_stays_on_the_surface():
    scanned, sources = scan(spheres(50), {"views": 1})
    assert (counts(scanned) / counts(sources)).max() > 1.5
    assert scanned.norm(dim=2).min() > 0.98


@pytest.mark.parametrize("up", "xyz")
def test_a_lidar_leaves_nearly_level_rings(up):
    axis, found = "xyz".index(up), []
    for cloud in scan(spheres(20), {"rings": 8}, up=up)[0]:
        cloud = cloud.unique(dim=0)
        steps = torch.cdist(cloud, cloud).fill_diagonal_(9).argmin(1)
        along = F.normalize(cloud[steps] - cloud, dim=1)
        found.append(along[:, axis].abs().median())
        assert len(cloud) >= 16
    assert max(found) < 0.25  # the nearest point is in the same ring; among random points this is 0.5


@pytest.mark.slow
def test_rings_range_from_far_and_sparse_to_near_and_dense():
    found = counts(scan(spheres(200) * torch.tensor([1, 0.35, 0.45]), ["rings"])[0])
    assert 16 <= found.min() < 50
    assert found.max() > 400


def test_a_cut_takes_a_cap_of_up_to_its_share():
    points = spheres(100)
    gone = torch.ones(100, 1024).scatter(1, scan(points, {"cut": 0.4})[1], 0)
    # A sphere's area is spread evenly along any axis.
    assert gone.mean(1).max() == pytest.approx(0.4, abs=0.04)
    heights = (points * F.normalize((points * gone[..., None]).sum(1), dim=1)[:, None]).sum(2)
    assert heights[gone > 0].min() > 0


@pytest.mark.parametrize("up", "xyz")
def test_ground_lies_level_under_the_cloud_and_a_wall_stands_upright_behind_it(up):
    axis, points = "xyz".index(up), spheres(100, 400).repeat(1, 1, 2)
    scanned, sources = scan(points, {"ground": 0.4}, up=up, normals=slice(3, 6))
    lowest = points[..., axis].amin(1, keepdim=True).expand(-1, 400)
    assert_close(scanned[..., axis][sources < 0], lowest[sources < 0])
    assert (scanned[..., 3 + axis][sources < 0] == 1).all()
    assert (sources < 0).float().mean() == pytest.approx(0.2, abs=0.03)
    scanned, sources = scan(points, ["wall"], up=up, normals=slice(3, 6))
    wall = scanned[sources < 0]
    assert (wall[:, 3 + axis] == 0).all()
    assert (wall[:, :3] * wall[:, 3:]).sum(1).add(1).abs().max() < 0.05


def test_a_neighbour_is_part_of_another_cloud_and_stands_at_the_edge():
    clouds = torch.cat([spheres(100), torch.arange(100)[:, None, None].expand(-1, 1024, 1)], 2)
    scanned, sources = scan(clouds, ["neighbour"])
    assert (scanned[..., 3] != clouds[..., 3])[sources < 0].float().mean() > 0.9
    assert scanned[sources < 0][:, [0, 2]].norm(dim=1).median() > 1


@pytest.mark.slow
def test_padding_gets_neither_noise_of_its_own_nor_more_ground():
    padded = spheres(200, 100).repeat(1, 10, 1)
    assert counts(scan(padded, ["noise"])[0]).tolist() == [100] * 200
    assert (scan(padded, {"ground": 0.4})[1] < 0).float().mean() == pytest.approx(0.17, abs=0.03)
    found = counts(scan(padded, {"sparse": 30})[0])
    assert (found.min(), found.max()) == (30, 99)


def test_noise_is_in_radii_and_mostly_along_one_ray():
    points = 50 * spheres(100)
    scanned, sources = scan(points, {"noise": 0.1})
    errors = scanned - points.take_along_dim(sources[..., None], 1)
    sigmas = torch.linalg.eigvalsh(errors.mT @ errors / 1024).sqrt()
    assert sigmas[:, 2].max() == pytest.approx(5, rel=0.06)
    assert (sigmas[:, 1] / sigmas[:, 2]).mean() == pytest.approx(0.4, abs=0.03)


def test_only_mirror_changes_handedness():
    def handedness(**settings):
        corners = torch.cat([torch.eye(3), -torch.ones(1, 3)]).repeat(400, 1, 2)
        damage = RandomDamage(kinds=["yaw"], frame=True, normals=slice(3, 6), **settings)
        scanned, sources = damage(corners, return_indices=True)
        assert_close(*(F.normalize(each, dim=2) for each in scanned.split(3, 2)))
        return scanned.take_along_dim(sources.argsort(1)[..., None], 1)[:, :3, :3].det().sign().mean()

    assert handedness() == 1
    assert handedness(mirror=True).abs() < 0.15
    assert not RandomDamage.preset("scans").mirror


def test_the_preset_takes_the_other_arguments():
    points = spheres(1, 200)
    expected = RandomDamage.preset("scans")(points, generator=seeded())
    alone = RandomDamage.preset("scans", channels_first=True, backend="torch")(
        points[0].T, generator=seeded()
    )
    assert_close(alone.T, expected[0])
    changed = RandomDamage.preset("scans", chance={"rings": 0, "shear": 0.5})
    assert (changed.chance["rings"], changed.chance["yaw"], changed.kinds["shear"]) == (0, 1, 0.25)
    with pytest.raises(ValueError, match="preset must be one of 'scans'"):
        RandomDamage.preset("scan")
    with pytest.raises(ValueError, match="must name kinds"):
        RandomDamage.preset("scans", chance=0.5)


def test_gradients_reach_the_points():
    points, damage = spheres(3, 60).add(0.1 * torch.rand(3, 60, 3)), RandomDamage.preset("scans")
    assert torch.autograd.gradcheck(
        lambda x: damage(x, generator=seeded()), points.requires_grad_(), fast_mode=True
    )


@pytest.mark.slow
def test_compiles_as_one_graph(device):
    torch.compiler.reset()
    points, damage, results = torch.rand(4, 70, 3, device=device), RandomDamage.preset("scans"), []
    for module in (damage, torch.compile(damage, fullgraph=True, dynamic=True, backend="aot_eager")):
        torch.manual_seed(1)
        results.append(module(points, return_indices=True))
    assert_close(*results)


def test_the_reference_reads_no_value_on_the_host():
    damage = RandomDamage.preset("scans", normals=slice(3, 6), mirror=True)
    assert damage(torch.empty(2, 30, 6, device="meta")).shape == (2, 30, 6)
