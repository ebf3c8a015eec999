import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torch.testing import assert_close
from torch.utils.data import DataLoader

from desenat_aug import RandomDamage
from desenat_kernels.damage import KINDS
from tests.core import plain_damage


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def numbered(batch, total):
    """Clouds whose fourth channel numbers the points of the whole batch."""
    numbers = torch.arange(batch * total).view(batch, total, 1).float()
    return torch.cat([torch.rand(batch, total, 3) - 0.5, numbers], dim=2)


def in_input_order(points, **settings):
    """The damage of kinds that keep every point, with its shuffle undone."""
    damaged, sources = RandomDamage(**{"chance": 1.0} | settings)(points, return_indices=True)
    return damaged.take_along_dim(sources.argsort(1)[..., None], 1)


def traits(clouds):
    """Figures of each numbered cloud, among which every kind and every constant of the damage shows."""
    batch, total, _ = clouds.shape
    xyz, numbers = clouds[..., :3], clouds[..., 3].long()
    own = numbers // total == torch.arange(batch)[:, None]
    radii, distances = xyz.norm(dim=2), torch.cdist(xyz, xyz)
    counts = [own.sum(1), (numbers.sort().values.diff() != 0).sum(1), numbers[:, 0] % total]
    order = [radii[:, :8].mean(1), xyz[:, :8].diff(dim=1).norm(dim=2).mean(1), (numbers.diff() > 0).sum(1)]
    clutter = [radii[:, -1], distances[:, -8:, -8:].mean((1, 2)), distances[:, -1, -2]]
    spacing = [radii.amax(1), distances.where(distances > 1e-3, 9).amin(2).mean(1)]
    moments = [xyz.mean(1), (xyz.mT @ xyz).flatten(1), xyz[:, 0], xyz[:, -8]]
    # Rounded, so that the last bits do not split a value that many clouds share.
    return torch.cat([torch.stack(counts + order + clutter + spacing, 1), *moments], 1).round(decimals=3)


@pytest.mark.parametrize(("chance", "batch"), [(0.2, 6000), (0.7, 3000)])
@pytest.mark.slow
def test_the_default_distribution_is_the_first_releases(chance, batch):
    clouds = numbered(batch, 48)
    clouds[..., :3] = clouds[0, :, :3] * torch.tensor([1.4, 0.8, 0.1]) + 0.15
    released = traits(plain_damage.damage(clouds, chance))

    def least_p_value(kinds):
        ours = traits(RandomDamage(chance, kinds=kinds)(clouds))
        return ks_2samp(ours, released, method="asymp").pvalue.min()

    assert least_p_value(None) > 1e-3
    # The comparison can tell: it notices any one kind that is missing.
    kinds = set(RandomDamage().kinds)
    if chance > 0.5:
        assert max(least_p_value(kinds - {kind}) for kind in kinds) < 1e-5


@given(
    st.integers(0, 4),
    st.integers(1, 70),
    st.integers(3, 6),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    st.booleans(),
)
@pytest.mark.slow
def test_any_batch_keeps_its_shape_and_dtype_and_follows_its_generator(
    batch, total, channels, dtype, normalized
):
    clouds = (torch.rand(batch, total, channels) - 0.5).to(dtype)
    before, state = clouds.clone(), torch.get_rng_state()
    damage = RandomDamage(1.0, kinds=KINDS, normalized=normalized)
    first, second = (damage(clouds, generator=seeded()) for _ in range(2))
    assert (first.shape, first.dtype) == (clouds.shape, dtype)
    assert first.isfinite().all()
    assert torch.equal(first, second)
    assert torch.equal(clouds, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_eval_mode_returns_the_input():
    points, damage = torch.rand(2, 9, 3), RandomDamage(1.0).eval()
    assert damage(points) is points
    assert damage(points[0], return_indices=True)[1].tolist() == list(range(9))


@pytest.mark.parametrize("normalized", [True, False])
def test_with_no_chance_points_are_only_shuffled_and_every_order_is_as_likely(normalized):
    points = torch.rand(12000, 4, 3) + 100
    damaged, sources = RandomDamage(0, kinds=KINDS, normalized=normalized)(points, return_indices=True)
    assert torch.equal(damaged, points.take_along_dim(sources[..., None], 1))
    counts = sources.unique(dim=0, return_counts=True)[1]
    assert len(counts) == 24
    assert (counts - 500).abs().max() < 4 * math.sqrt(500)


def test_sources_name_each_points_origin_and_added_points_take_the_end_of_the_row():
    clouds = numbered(300, 200)
    damaged, sources = RandomDamage(1.0, kinds=KINDS)(clouds, return_indices=True)
    added, numbers = sources == -1, damaged[..., 3].long()
    assert torch.equal(numbers[~added], (sources + 200 * torch.arange(300)[:, None])[~added])
    assert torch.equal(added, added.sort().values)
    assert added.float().mean() == pytest.approx((0.35 + 0.06) / 2, abs=0.02)
    assert (numbers // 200 != torch.arange(300)[:, None])[added].float().mean() > 0.98


def test_each_kind_hits_on_its_own_with_its_own_chance():
    points = torch.rand(6000, 4, 3)
    moved = in_input_order(points, chance={"shear": 0.6}, kinds=["shear", "jitter"])
    assert (moved == points).flatten(1).all(1).float().mean() == pytest.approx(0.4 * 0.8, abs=0.02)


@pytest.mark.parametrize("up", "xyz")
def test_yaw_is_a_rotation_about_the_up_axis_by_any_angle(up):
    axis = "xyz".index(up)
    matrices = in_input_order(torch.eye(3).repeat(2000, 1, 1), kinds=["yaw"], up=up)
    assert_close(matrices[:, axis], torch.eye(3)[axis].expand(2000, 3))
    assert_close(
        (matrices @ matrices.mT, matrices.det()), (torch.eye(3).expand(2000, 3, 3), torch.ones(2000))
    )
    angles = matrices[:, axis - 1, axis - 2].atan2(matrices[:, axis - 1, axis - 1])
    assert angles.histc(8, -math.pi, math.pi).min() > 200


def test_strengths_are_in_their_natural_units():
    axes = torch.cat([torch.eye(3), -torch.eye(3)]).repeat(3000, 1, 1)
    lengths = in_input_order(axes, kinds={"stretch": 1.5}).norm(dim=2)
    assert (lengths.amax(1) / lengths.amin(1)).max() == pytest.approx(1.5**2, rel=0.03)
    assert in_input_order(axes, kinds={"yaw": 30})[:, 0, 2].max() == pytest.approx(0.5, rel=0.01)
    assert in_input_order(axes, kinds={"rotate": 30})[:, 0, 1].max() == pytest.approx(0.5, rel=0.03)
    assert in_input_order(axes, kinds={"shear": 0.1})[:, 0, 2].max() == pytest.approx(0.1, rel=0.01)
    noise = in_input_order(torch.zeros(200, 1000, 3), kinds={"jitter": 2.0})
    assert noise.std((1, 2)).max() == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize("kind", ["holes", "thin"])
def test_removal_takes_its_share_and_repeats_the_survivors_in_a_cycle(kind):
    sources = RandomDamage(1.0, kinds={kind: 0.6})(torch.rand(600, 128, 3), return_indices=True)[1]
    counts = [len(row.unique()) for row in sources]
    assert all(torch.equal(row, row[:n].repeat(128)[:128]) for row, n in zip(sources, counts, strict=True))
    assert sum(counts) / sources.numel() == pytest.approx(1 - 0.6 / 2, abs=0.025)


def test_one_point_in_sixteen_survives_the_strongest_removal():
    damage = RandomDamage(1.0, kinds={"holes": 1, "thin": 1})
    assert min(len(row.unique()) for row in damage(torch.rand(99, 64, 3), return_indices=True)[1]) == 4


def visible(points):
    sources = RandomDamage(1.0, kinds=["one_sided"])(points, return_indices=True)[1]
    return torch.zeros(points.shape[:2]).scatter(1, sources, 1)


def test_a_sphere_is_seen_from_one_side_and_any_side():
    spheres = F.normalize(torch.randn(300, 1024, 3), dim=2)
    seen = visible(spheres)
    directions = F.normalize((spheres * seen[..., None]).sum(1), dim=1)
    facing = (spheres * directions[:, None]).sum(2)
    assert seen[facing > 0.7].mean() > 0.97
    assert seen[facing < -0.2].mean() < 0.1
    assert_close(directions.mean(0), torch.zeros(3), atol=0.1, rtol=0)
    assert_close(directions.T.cov(), torch.eye(3) / 3, atol=0.07, rtol=0)


def test_the_one_sided_view_hides_what_is_covered_and_not_what_is_far():
    shell = F.normalize(torch.randn(50, 4096, 3), dim=2)
    shell[:, :100] *= 0.5
    assert visible(shell)[:, :100].mean() < 0.15
    # Of two balls far apart, a plane would cut one away.
    balls = 0.05 * F.normalize(torch.randn(50, 1024, 3), dim=2)
    balls[:, :512, 0] += 2
    assert visible(balls).mean() > 0.97


def test_normals_stay_normal_to_a_moved_plane_and_keep_their_side():
    corners = torch.randn(200, 4, 3)
    normals = F.normalize(torch.linalg.cross(*(corners[:, 1:3] - corners[:, :1]).unbind(1)), dim=1)
    points = torch.cat([corners, torch.rand(200, 4, 1), normals[:, None].expand(-1, 4, -1)], dim=2)
    kinds = {"stretch": 2, "yaw": 180, "rotate": 40, "shear": 0.7}
    moved = in_input_order(points, chance=0.6, kinds=kinds, normals=slice(4, 7))
    expected = F.normalize(torch.linalg.cross(*(moved[:, 1:3, :3] - moved[:, :1, :3]).unbind(1)), dim=1)
    assert_close(moved[:, 0, 4:], expected, atol=1e-4, rtol=0)
    assert torch.equal(moved[..., 3], points[..., 3])


def test_an_added_points_normal_rotates_with_it():
    spheres = F.normalize(torch.randn(9, 50, 3), dim=2).repeat(1, 1, 2)
    damaged = RandomDamage(1.0, kinds={"scatter": 1}, normals=slice(3, 6))(spheres)
    assert_close(F.normalize(damaged[..., :3], dim=2), damaged[..., 3:])


def test_a_cloud_in_metres_far_from_the_origin_gets_the_damage_of_its_normalised_copy():
    points = torch.randn(8, 300, 3, dtype=torch.float64)
    points -= points.mean(1, keepdim=True)
    points /= points.norm(dim=2, keepdim=True).amax(1, keepdim=True)
    places, kinds = 1000 * torch.randn(8, 1, 3), RandomDamage(kinds=KINDS).kinds
    in_metres = kinds | {kind: 40 * kinds[kind] for kind in ("jitter", "sweep", "one_sided")}
    damaged = RandomDamage(0.6, kinds=in_metres, normalized=False)(40 * points + places, generator=seeded())
    assert_close(damaged, 40 * RandomDamage(0.6, kinds=kinds)(points, generator=seeded()) + places)


def test_one_cloud_and_channels_first_are_the_same_damage():
    points = torch.rand(1, 50, 5)
    damaged, sources = RandomDamage(0.6)(points, return_indices=True, generator=seeded())
    alone = RandomDamage(0.6, channels_first=True)(points[0].T, return_indices=True, generator=seeded())
    assert_close(alone, (damaged[0].T, sources[0]), atol=0, rtol=0)


def test_forked_workers_damage_single_samples_each_in_their_own_way():
    points, damage = torch.rand(64, 3), RandomDamage()
    damage(points)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = DataLoader([points] * 4, batch_size=None, collate_fn=damage, **options)
    assert torch.stack([*loader, *loader]).unique(dim=0).shape == (8, 64, 3)


def test_gradients_reach_the_points():
    points = torch.rand(2, 8, 6, dtype=torch.float64, requires_grad=True)
    damage = RandomDamage(1.0, kinds=KINDS, normalized=False, normals=slice(3, 6))
    assert torch.autograd.gradcheck(lambda x: damage(x, generator=seeded()), points, fast_mode=True)


@pytest.mark.parametrize(("backend", "learns"), [("auto", False), ("torch", True)])
@pytest.mark.slow
def test_compiles_as_one_graph_for_every_size(device, backend, learns):
    torch.compiler.reset()
    damage = RandomDamage(0.5, kinds=KINDS, normals=slice(3, 6), backend=backend)
    compiled = torch.compile(damage, fullgraph=True, dynamic=True, backend="eager" if learns else "aot_eager")
    for batch, total in [(4, 70), (5, 300)]:
        points, results = torch.rand(batch, total, 6, device=device, requires_grad=learns), []
        for module in (damage, compiled):
            torch.manual_seed(1)
            with torch._dynamo.config.patch(error_on_recompile=True):
                results.append(module(points, return_indices=True))
        assert_close(*results)


def test_the_reference_reads_no_value_on_the_host():
    damage = RandomDamage(kinds=KINDS, normalized=False, normals=slice(3, 6))
    assert damage(torch.empty(2, 30, 6, device="meta")).shape == (2, 30, 6)


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_never_waits_and_replays_from_a_cuda_graph_with_new_draws(cuda, backend):
    points, damage = torch.rand(8, 1024, 3, device=cuda), RandomDamage(0.5, kinds=KINDS, backend=backend)
    damage(points)
    torch.cuda.set_sync_debug_mode("error")
    try:
        damage(points)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        damaged = damage(points)
    graph.replay()
    first = damaged.clone()
    graph.replay()
    assert damaged.isfinite().all()
    assert not torch.equal(first, damaged)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"chance": 20}, r"chance must be a number in \[0, 1\]"),
        ({"chance": {"thin": -1}}, "the chance of thin must be"),
        ({"chance": {"blur": 1}}, "each kind in chance must be one of 'stretch', .* got 'blur'"),
        ({"chance": {"yaw": 1}}, "'yaw', which is not in use: add it to kinds"),
        ({"kinds": "thin"}, "kinds must be a list of names"),
        ({"kinds": ["turn"]}, "each of kinds must be one of .* got 'turn'"),
        ({"kinds": {"stretch": 0.5}}, r"the strength of stretch must be a number in \[1, inf\)"),
        ({"kinds": {"jitter": math.nan}}, "the strength of jitter must be"),
        ({"kinds": {"yaw": True}}, "the strength of yaw must be a number, .* got True"),
        ({"up": 1}, "up must be one of 'x', 'y', 'z'"),
        ({"normals": slice(3, 6)}, "normals are channels 3 to 5, but points have 3"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        RandomDamage(**settings)(torch.rand(2, 9, 3))
