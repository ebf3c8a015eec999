"""The defining property of each mix, and of the two matchings."""

from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from desenat_integrations.augmentations import PointCutMix, PointMixup, RSMix
from desenat_integrations.augmentations._matching import approximate_matching, exact_matching


def tagged(batch, count):
    """Clouds whose fourth channel is their own number, and whose fifth is each point's row."""
    cloud, row = torch.meshgrid(torch.arange(batch), torch.arange(count), indexing="ij")
    xyz = torch.rand(batch, count, 3, dtype=torch.float64) - 0.5
    return torch.cat([xyz, cloud[..., None], row[..., None]], dim=-1), torch.eye(batch, dtype=torch.float64)


def total_distance(xyz, others):
    return (xyz[..., :3] - others[..., :3]).norm(dim=-1).sum(-1)


def best_order(xyz, others):
    """`others` in the order of least total distance, by trying every order."""
    candidates = others[torch.tensor(list(permutations(range(len(others)))))]
    return candidates[total_distance(xyz, candidates).argmin()]


def test_mixup_moves_along_the_optimal_matching_by_the_labels_share():
    points, targets = tagged(8, 6)
    mixed, soft = PointMixup(alpha=2)(points, targets)
    shares, partners = (soft * (1 - targets)).max(1)
    assert sorted(partners.tolist()) == list(range(8))
    for cloud, result, share, partner in zip(points, mixed, shares, partners, strict=True):
        torch.testing.assert_close(result, (1 - share) * cloud + share * best_order(cloud, points[partner]))


def test_mixups_share_is_a_folded_beta():
    _, soft = PointMixup(matching="approximate")(torch.rand(1000, 1, 3), torch.eye(1000))
    assert stats.kstest(1 - soft.diagonal(), lambda x: 2 * stats.beta.cdf(x, 0.4, 0.4)).pvalue > 0.01


@pytest.mark.parametrize("mode", ["random", "knn"])
def test_cutmix_replaces_points_with_their_optimal_matches(mode):
    points, targets = tagged(2, 7)
    for _ in range(5):
        mixed, _ = PointCutMix(mode, probability=1, alpha=20)(points, targets)
        new = mixed[0, :, 3] == 1
        assert new.any()
        assert torch.equal(mixed[0, new], best_order(points[0], points[1])[new])


@pytest.mark.parametrize(("mode", "local"), [("random", False), ("knn", True)])
def test_only_cutmix_knn_replaces_one_neighbourhood(mode, local):
    points, targets = tagged(8, 64)
    mixed, _ = PointCutMix(mode, probability=1, alpha=20)(points, targets)
    for cloud, new in zip(points, mixed[..., 3] != points[..., 3], strict=True):
        distances = torch.cdist(cloud[new, :3], cloud[:, :3])
        assert (distances[:, new].amax(1) < distances[:, ~new].amin(1)).any() == local


CUTS = [PointCutMix(), PointCutMix("knn"), PointCutMix("knn", matching="approximate"), RSMix()]


@pytest.mark.parametrize("mix", CUTS, ids=repr)
def test_the_labels_share_is_the_points_share_and_half_the_clouds_are_mixed(mix):
    points, targets = tagged(400, 50)
    mixed, soft = mix(points, targets)
    sources = torch.nn.functional.one_hot(mixed[..., 3].long(), 400)
    torch.testing.assert_close(soft, sources.double().mean(1), rtol=0, atol=1e-6)
    own = mixed[..., 3] == points[..., 3]
    assert torch.equal(mixed[own], points[own])
    assert own.all(1).sum() == pytest.approx(200, abs=30)


def test_rsmix_moves_a_ball_rigidly_into_a_hole():
    points, targets = tagged(32, 200)
    mixed, _ = RSMix(probability=1)(points, targets)
    sizes = (mixed[..., 3] != points[..., 3]).sum(1)
    assert sizes.min() < 10
    assert sizes.max() == 100
    for cloud, result in zip(points, mixed, strict=True):
        new = result[:, 3] != cloud[:, 3]
        donor = points[result[new][0, 3].long(), :, :3]
        shift = result[new, :3] - donor[result[new, 4].long()]
        torch.testing.assert_close(shift, shift[:1].expand_as(shift))
        # The shift lays a point of the donor on a point of the cloud: the centre of the hole.
        centre = (cloud[:, None, :3] - (donor + shift[0])).norm(dim=-1).amin(1).min(0)
        assert centre.values < 1e-12
        if new.sum() < 100:
            distances = (cloud[:, :3] - cloud[centre.indices, :3]).norm(dim=-1)
            reach = (result[new, :3] - cloud[centre.indices, :3]).norm(dim=-1).max()
            assert max(distances[new].max(), reach) < distances[~new].min()


def test_exact_matching_names_points_that_are_not_finite():
    with pytest.raises(ValueError, match="points must be finite"):
        PointMixup()(torch.full((2, 4, 3), torch.nan), torch.eye(2))


@given(count=st.integers(1, 150), grid=st.sampled_from([1, 3, 1000]))
def test_approximate_matching_is_one_to_one_even_with_ties(count, grid):
    xyz, others = torch.randint(grid, (2, 3, count, 3)).float()
    assert torch.equal(approximate_matching(xyz, others).sort().values, torch.arange(count).expand(3, -1))


@pytest.mark.parametrize("count", [5, 64, 333])
def test_approximate_matching_on_a_cpu_equals_plain_torch(monkeypatch, count):
    xyz, others = torch.rand(2, 3, count, 3)
    fast = approximate_matching(xyz, others)
    monkeypatch.setenv("DESENAT_BACKEND", "torch")
    assert torch.equal(fast, approximate_matching(xyz, others))


def test_approximate_matching_is_near_the_optimum(device):
    xyz = torch.nn.functional.normalize(torch.randn(4, 500, 3, device=device), dim=-1)
    others = torch.rand(4, 500, 3, device=device) * torch.tensor([2, 1, 0.2], device=device) - 0.5
    rows = torch.arange(4, device=device)[:, None]
    least = total_distance(xyz, others[rows, exact_matching(xyz, others, rows >= 0)])
    found = total_distance(xyz, others[rows, approximate_matching(xyz, others)])
    assert (least <= found).all()
    assert (found < 1.03 * least).all()


def test_rsmix_can_append_its_patch_and_keep_the_rest_in_order():
    points = torch.cat([torch.rand(6, 50, 3), torch.arange(300.0).view(6, 50, 1)], dim=2)
    (in_place, targets), (appended, same) = (
        RSMix(probability=1, append=flag)(points, torch.eye(6), generator=torch.Generator().manual_seed(0))
        for flag in (False, True)
    )
    assert torch.equal(targets, same)
    for cloud, (row, found) in enumerate(zip(in_place, appended, strict=True)):
        own = row[:, 3] // 50 == cloud
        assert torch.equal(found, torch.cat([row[own], row[~own]]))
    assert not torch.equal(in_place, appended)
