"""The defences against forms written cloud by cloud, and on every backbone."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.stats import entropy
from torch import nn

from desenat_integrations.defences import (
    DEFENCES,
    AverageViews,
    Refocus,
    RemoveOutliers,
    _rows_beyond_entropy,
)
from desenat_integrations.models import MODELS, create_model
from tests.core.test_protocols import Dtypes


class Pooled(nn.Module):
    """The smallest max-pool classifier. It notes the clouds that it is given."""

    def __init__(self, channels=3):
        super().__init__()
        self.rows, self.head, self.seen = nn.Linear(channels, 48), nn.Linear(48, 5), []

    def local_features(self, points):
        return self.rows(points).relu(), points[..., :3]

    def forward(self, points):
        self.seen.append(points.detach())
        return self.head(self.local_features(points)[0].amax(1))


def numbered(batch, count, seed=0):
    """Clouds whose fourth channel is each point's index, small enough not to sway a model."""
    xyz = torch.randn(batch, count, 3, generator=torch.Generator().manual_seed(seed))
    return torch.cat([xyz, torch.arange(count).expand(batch, -1)[..., None] / 1024], dim=2)


def numbers(cloud):
    return (cloud[:, 3] * 1024).long().tolist()


def survivors(cloud):
    """The points of an output row, which must be in their order and then repeat in a cycle."""
    kept = sorted(set(numbers(cloud)))
    assert numbers(cloud) == np.resize(kept, len(cloud)).tolist()
    return kept


def gradient_refocus(model):
    return Refocus(model, influence="gradient")


def with_patches(model):
    return AverageViews(model, patches=2, subsets=1)


VARIANTS = [RemoveOutliers, Refocus, gradient_refocus, with_patches]
EVERY_DEFENCE = pytest.mark.parametrize("defence", VARIANTS)


@given(st.integers(12, 200), st.integers(1, 10), st.floats(0, 3), st.integers(0, 999))
@pytest.mark.slow
def test_outliers_are_those_of_a_kd_tree(count, neighbours, deviations, seed):
    points = numbered(3, count, seed).double()
    kept = RemoveOutliers(nn.Identity(), neighbours=neighbours, deviations=max(deviations, 0.01))(points)
    for cloud, row in zip(points[..., :3].numpy(), kept, strict=True):
        spacing = KDTree(cloud).query(cloud, neighbours + 1)[0][:, 1:].mean(1)
        limit = spacing.mean() + max(deviations, 0.01) * spacing.std()
        assert survivors(row) == np.flatnonzero(spacing <= limit).tolist()


@pytest.mark.slow
def test_an_evenly_spaced_cloud_has_no_outliers():
    angles = torch.linspace(0, 2 * math.pi, 65)[:-1]
    ring = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)[None]
    assert torch.equal(RemoveOutliers(nn.Identity(), deviations=0)(ring), ring)


@pytest.mark.parametrize("keep", [1.0, 0.95, 0.1, "adaptive"])
def test_refocus_drops_the_points_that_win_most_channels(keep):
    model, points = Pooled(4), numbered(4, 100)
    logits = Refocus(model, keep=keep)(points)
    (seen,) = model.seen
    assert torch.equal(logits, model(seen))
    for cloud, row in zip(points, seen, strict=True):
        features = model.rows(cloud).relu().detach().numpy()
        wins = np.bincount(features.argmax(0)[features.max(0) > 0], minlength=100)
        share = entropy(wins) / math.log(100) if keep == "adaptive" else keep
        kept = survivors(row)
        assert len(kept) == max(math.floor(share * 100), (wins == 0).sum())
        assert wins[kept].max() <= np.delete(wins, kept).min(initial=48)


def test_rounding_costs_no_row_where_the_entropy_is_exact():
    for rows in (*range(2, 200), 1024, 100_000):
        assert _rows_beyond_entropy(torch.full((1, rows), 0.3)) == 0
    assert _rows_beyond_entropy((torch.arange(1024)[None] < 32).float()) == 512


def test_refocus_credits_a_row_to_the_point_at_its_centre():
    class EveryThird(Pooled):
        def local_features(self, points):
            return super().local_features(points[:, ::3].flip(1))

    model, points = EveryThird(4), numbered(1, 90)
    Refocus(model, keep=0.1)(points)
    top, rows = model.rows(points[0, ::3]).max(0)
    assert set(range(90)) - set(survivors(model.seen[0][0])) == set((3 * rows[top > 0]).tolist())


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_gradient_refocus_drops_the_steepest_points(context):
    model, points = Pooled(4), numbered(3, 100)
    with context():
        Refocus(model, keep=0.95, influence="gradient")(points.clone())
    assert all(weight.grad is None for weight in model.parameters())
    for cloud, row in zip(points, model.seen[-1], strict=True):
        slopes = torch.func.grad(lambda cloud: model(cloud[None]).max())(cloud)[:, :3].norm(dim=1)
        assert survivors(row) == sorted(slopes.argsort()[:95].tolist())


def test_views_are_patches_and_subsets_and_their_probabilities_are_averaged():
    model, points = Pooled(4), numbered(2, 60)
    logits = AverageViews(model, patches=3, patch_keep=0.5, subsets=4, subset_keep=0.75)(points)
    views = model.seen.copy()
    assert [view.shape[1] for view in views] == [30] * 3 + [45] * 4
    torch.testing.assert_close(logits.exp(), sum(model(view).softmax(1) for view in views) / 7)
    for index, cloud in enumerate(points[..., :3]):
        distances, anchors = torch.cdist(cloud.double(), cloud.double()), [0]
        for patch in views[:3]:
            assert numbers(patch[index]) == sorted(distances[anchors[-1]].argsort()[:30].tolist())
            anchors.append(int(distances[anchors].amin(0).argmax()))
        subsets = [numbers(subset[index]) for subset in views[3:]]
        assert all(subset == sorted(set(subset)) for subset in subsets)
        assert np.bincount(np.ravel(subsets)).tolist() == [3] * 60


@pytest.mark.parametrize("defence", [*DEFENCES.values(), gradient_refocus])
def test_the_order_of_the_points_does_not_matter(defence):
    defended, points = defence(Pooled()), torch.randn(8, 200, 3)
    torch.testing.assert_close(defended(points[:, torch.randperm(200)]), defended(points))


@EVERY_DEFENCE
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
@pytest.mark.slow
def test_every_backbone_gives_a_cloud_the_same_answer_in_any_batch(name, defence, device):
    defended = defence(create_model(name, 7, in_channels=4)).to(device, torch.float64).eval()
    points = torch.rand(2, 24, 4, device=device, dtype=torch.float64)
    before = points.clone()
    logits = defended(points)
    assert logits.shape == (2, 7)
    torch.testing.assert_close(defended(points[1:]), logits[1:])
    assert torch.equal(points, before)


@EVERY_DEFENCE
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 2, 3), (0, 9, 3)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_tiny_and_collapsed_clouds(defence, shape, dtype):
    defended = defence(Pooled()).to(dtype)
    for points in (torch.rand(shape, dtype=dtype), torch.zeros(shape, dtype=dtype)):
        logits = defended(points)
        assert logits.shape == (shape[0], 5)
        assert logits.isfinite().all()


@pytest.mark.parametrize("defence", [*VARIANTS, lambda model: Refocus(model, keep="adaptive")])
def test_nothing_is_read_on_the_host_or_made_on_another_device(defence):
    # Meta tensors have no values, and refuse to mix with a CPU's.
    logits = defence(Pooled()).to("meta")(torch.empty(2, 50, 3, device="meta"))
    assert (logits.device.type, logits.shape) == ("meta", (2, 5))


@pytest.mark.parametrize("defence", [*VARIANTS, lambda model: Refocus(model, keep="adaptive")])
def test_float32_makes_no_float64(defence):
    with Dtypes() as dtypes:
        defence(Pooled())(torch.rand(2, 50, 3))
    assert {torch.float32, torch.float64} & dtypes.seen == {torch.float32}


@pytest.mark.parametrize("influence", ["pooling", "gradient"])
def test_the_extra_pass_of_refocus_leaves_modes_and_statistics_alone(influence):
    model = create_model("pointnet2_tiny", 5)
    Refocus(model, influence=influence)(torch.rand(2, 64, 3))
    assert all(module.training for module in model.modules())
    assert {int(count) for name, count in model.named_buffers() if name.endswith("tracked")} == {1}


def test_defences_stack():
    model, points = Pooled(), torch.rand(2, 100, 3)
    points[:, 7] = 9
    RemoveOutliers(AverageViews(Refocus(model)))(points)
    assert torch.cat(model.seen, dim=1).max() < 1


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: RemoveOutliers(len), TypeError, "must be an nn.Module"),
        (lambda: RemoveOutliers(Pooled(), neighbours=0), ValueError, "neighbours must be"),
        (lambda: RemoveOutliers(Pooled(), deviations=-1), ValueError, "deviations must be"),
        (lambda: Refocus(Pooled(), keep=0), ValueError, "keep must be a number"),
        (lambda: Refocus(Pooled(), keep="auto"), ValueError, "keep must be one of 'adaptive'"),
        (lambda: Refocus(Pooled(), influence="attention"), ValueError, "influence must be"),
        (lambda: Refocus(nn.Flatten()), ValueError, 'Flatten does not show .* influence="gradient"'),
        (lambda: AverageViews(Pooled(), subsets=0), ValueError, "not both 0"),
        (lambda: AverageViews(Pooled(), subsets=1.5), ValueError, "must be integers"),
        (lambda: AverageViews(Pooled(), patch_keep=1.1), ValueError, "patch_keep must be"),
        (lambda: AverageViews(nn.Identity())(torch.rand(2, 20, 3)), ValueError, r"\(B, C\) logits"),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_model_without_gradients_is_refused():
    model = Pooled()
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(ValueError, match="have a gradient at the points"):
        gradient_refocus(model)(torch.rand(2, 20, 3))


@EVERY_DEFENCE
def test_transposed_points_are_refused(defence):
    with pytest.raises(ValueError, match="looks transposed"):
        defence(Pooled())(torch.rand(2, 3, 1024))
