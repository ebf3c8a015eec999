"""RegionMix, seen through channels that say where each point came from."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from desenat_integrations.augmentations import RegionMix


def traced(batch, count):
    """Channel 3 is a point's cloud, and channel 4 its row there."""
    origins = torch.cartesian_prod(torch.arange(batch), torch.arange(count)).view(batch, count, 2)
    return torch.cat([torch.rand(batch, count, 3), origins], 2)


def parts_of(points, mixed):
    """For each mixed cloud: the rows that it kept, those that it got, and how far the latter moved."""
    for own, cloud in enumerate(mixed):
        clouds, rows = cloud[:, 3:].long().T
        moves, kept = cloud[:, :3] - points[clouds, rows, :3], clouds == own
        assert not moves[kept].any()
        if not kept.all():
            yield own, rows[kept], rows[~kept], moves[~kept]


@given(batch=st.integers(2, 6), count=st.integers(1, 80), scored=st.booleans())
def test_a_cloud_keeps_half_or_more_and_its_label_has_that_share(batch, count, scored):
    points = traced(batch, count)
    mixed, targets = RegionMix()(points, torch.eye(batch), torch.rand(batch, count) if scored else None)
    torch.testing.assert_close(targets, F.one_hot(mixed[..., 3].long(), batch).float().mean(1))
    assert (targets.diagonal() >= 0.5).all()
    for _, kept, got, moves in parts_of(points, mixed):
        assert len(kept.unique()) + len(got.unique()) == count
        torch.testing.assert_close(moves, moves[:1].expand_as(moves))


def test_with_scores_the_lowest_points_give_way_to_the_highest():
    points, moved = traced(200, 40), 0
    mixed, _ = RegionMix(probability=1.0)(points, torch.eye(200), points[..., 4])
    for _, kept, got, moves in parts_of(points, mixed):
        if moves.any():
            moved += 1
            assert (kept.min(), got.min()) == (len(got), len(kept))
    assert 70 < moved < 120


def test_regions_leave_holes_and_scattered_points_leave_none():
    points, gaps = traced(32, 512), {True: [], False: []}
    mixed, _ = RegionMix(alpha=50.0, probability=1.0)(points, torch.eye(32))
    for own, kept, _, moves in parts_of(points, mixed):
        xyz = points[own, :, :3]
        gaps[bool(moves.any())].append(torch.cdist(xyz, xyz[kept]).amin(1).mean())
    assert torch.stack(gaps[True]).mean() > 1.3 * torch.stack(gaps[False]).mean()


def test_scores_of_other_points_are_refused():
    with pytest.raises(ValueError, match=r"scores must be \(4, 16\), got \(4, 8\)"):
        RegionMix()(torch.rand(4, 16, 3), torch.eye(4), torch.rand(4, 8))
