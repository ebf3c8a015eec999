import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from desenat_aug import DesenAT, shapley_values
from desenat_integrations.models import create_model
from desenat_integrations.models.edgemax import Block, Stem
from tests.integrations.models.test_backbones import calibrated, clouds
from tests.integrations.models.test_blocks import (
    assert_equals_literal,
    batch_norm,
    both_modes,
    literal_mlp,
    pick,
)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return calibrated(create_model("edgemax_s", in_channels=4), channels=4)


@pytest.mark.parametrize("name", ["edgemax_s", "edgemax_m"])
def test_it_stores_under_a_million_numbers(name):
    assert sum(value.numel() for value in create_model(name, upright=True).state_dict().values()) < 1e6


def test_the_upright_head_leaves_the_logits_alone(model):
    points, with_head = clouds(2, 50, 4), create_model("edgemax_s", in_channels=4, upright=True).eval()
    missing = with_head.load_state_dict(model.state_dict(), strict=False).missing_keys
    assert {key.split(".")[0] for key in missing} == {"upright"}
    assert_close(with_head(points), model(points))
    assert with_head.upright_log_odds(points).shape == (2,)
    with pytest.raises(ValueError, match="built without upright=True"):
        model.upright_log_odds(points)


@given(size=st.integers(1, 500), repeats=st.integers(0, 600), grid=st.sampled_from([2, 8, 1000]))
@example(size=1, repeats=1023, grid=1000)
@example(size=2000, repeats=0, grid=1000)
@torch.no_grad()
@pytest.mark.slow
def test_neither_order_nor_repeats_change_the_logits(model, size, repeats, grid):
    # On a coarse grid, ties in distance and points that differ only in their last channel are common.
    points = clouds(2, size, 4).mul(grid).round() / grid
    rows = torch.cat([torch.arange(size), torch.randint(size, (repeats,))])[torch.randperm(size + repeats)]
    assert_close(model(points[:, rows]), model(points), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_each_cloud_may_have_its_own_padding_and_removal_matters(model):
    points = clouds(2, 200, 4)
    padded = torch.stack([points[0, torch.arange(200) % 7], points[1, torch.arange(200) % 150]])
    alone = torch.cat([model(points[:1, :7]), model(points[1:, :150])])
    assert_close(model(padded), alone, rtol=1e-4, atol=1e-4)
    assert (model(points) - alone).abs().amax(1).min() > 0.01


def test_training_on_repeats_is_training_on_the_points_that_remain():
    model, points = create_model("edgemax_s", 5).double(), clouds(4, 50).double()

    def gradients(points):
        torch.manual_seed(0)
        return torch.autograd.grad(F.cross_entropy(model(points), torch.arange(4)), list(model.parameters()))

    assert_close(gradients(points[:, torch.randperm(128) % 50]), gradients(points))


@both_modes
def test_the_stem_is_a_maximum_over_offsets(training):
    def literal(stem, points):
        centres = points[:, :6, :3]
        patches = pick(points, torch.cdist(centres, points[..., :3]).argsort(2)[..., :24])
        offsets = torch.cat([patches[..., :3] - centres[:, :, None], patches[..., 3:]], dim=3)
        extents = batch_norm(stem.norm, stem.directions(offsets).amax(2)).relu()
        return literal_mlp([stem.merge], torch.cat([extents, literal_mlp([stem.position], centres)], dim=2))

    def call(stem, points):
        return stem(points, torch.full((3, 1), 60), points[:, :6, :3])

    assert_equals_literal(Stem(5, 16), training, call, literal, torch.randn(3, 60, 5))


@both_modes
def test_a_block_is_a_maximum_over_edges(training):
    neighbours = torch.randint(20, (3, 20, 4))

    def literal(block, x):
        x = x + batch_norm(block.norm, block.edge(pick(x, neighbours) - x[:, :, None]).amax(2))
        return x + literal_mlp(block.mlp, x)

    assert_equals_literal(
        Block(12), training, lambda block, x: block(x, neighbours), literal, torch.randn(3, 20, 12)
    )


def test_shapley_values_add_up_and_online_scores_train(model):
    points, labels = clouds(2, 64, 4), torch.tensor([3, 7])
    scores = shapley_values(model, points, labels, regions=4)
    whole = model(points).softmax(1)[torch.arange(2), labels]
    assert_close(scores.sum(1), whole.detach() - 1 / 40, atol=1e-4, rtol=1e-3)
    fresh = create_model("edgemax_s", in_channels=4)
    DesenAT(fresh, scorer="online")(points, labels).loss.backward()
    assert all(parameter.grad.any() for parameter in fresh.parameters())


@torch.no_grad()
@pytest.mark.slow
def test_one_exported_program_serves_any_number_of_points(model):
    sizes = ({1: torch.export.Dim("points", min=1)},)
    exported = torch.export.export(model, (clouds(2, 40, 4),), dynamic_shapes=sizes).module()
    for size in (1, 17, 900):
        points = clouds(2, size, 4)
        assert_close(exported(points), model(points), rtol=1e-3, atol=1e-3)
