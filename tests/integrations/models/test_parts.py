import pytest
import torch
from torch.testing import assert_close

from desenat_integrations.models import PART_MODELS, create_model
from desenat_kernels.clouds import gather_points

CATEGORIES = torch.tensor([2, 0])


def part_model(name, **options):
    return create_model(name, 5, num_categories=3, **options)


@pytest.mark.parametrize("name", PART_MODELS)
def test_any_size_trains_every_weight_and_heeds_the_category(name):
    model, points = part_model(name, in_channels=4), torch.rand(2, 50, 4) - 0.5
    model(points, CATEGORIES).square().mean().backward()
    assert [key for key, value in model.named_parameters() if not value.grad.any()] == []
    model.eval()
    for size in (1, 3, 50):
        logits = model(points[:, :size], CATEGORIES)
        assert logits.shape == (2, 5, size)
        assert logits.isfinite().all()
    assert not torch.allclose(logits, model(points, CATEGORIES.flip(0)))
    with torch.autocast("cpu", torch.bfloat16):
        assert model.train()(points, CATEGORIES).isfinite().all()


@pytest.mark.parametrize(("name", "size"), [("edgemax_s", 1500), ("pointnet2_ssg", 60), ("dgcnn", 60)])
@torch.no_grad()
def test_logits_follow_their_points(name, size):
    model, points = part_model(name, order_independent=True).eval(), torch.rand(2, size, 3) - 0.5
    order = torch.randperm(size)
    if name == "edgemax_s":
        order = torch.cat([order, order[:200]])
    assert_close(model(points[:, order], CATEGORIES), model(points, CATEGORIES)[..., order])


@pytest.mark.parametrize("gradients", [False, True])
def test_a_point_is_read_from_its_two_nearest_centres_by_inverse_squared_distance(gradients):
    reader = part_model("edgemax_s").reader.eval()
    points, centres, features = torch.rand(3, 3000, 3), torch.rand(3, 20, 3), torch.randn(3, 20, 64)
    distances, nearest = (points[:, :, None] - centres[:, None]).square().sum(3).topk(2, largest=False)
    offsets = points[:, :, None] - gather_points(centres, nearest)
    hidden = (gather_points(reader.centre(features), nearest) + reader.offset(10 * offsets)).relu()
    weights = 1 / (distances + 1e-6)
    expected = reader.logits((hidden * (weights / weights.sum(2, keepdim=True))[..., None]).sum(2))
    with torch.set_grad_enabled(gradients):
        assert_close(reader(points, centres, features), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_edgemax_exports_for_any_size():
    model, size = part_model("edgemax_s").eval(), torch.export.Dim("size")
    program = torch.export.export(
        model, (torch.rand(2, 300, 3), CATEGORIES), dynamic_shapes=({1: size}, None)
    )
    for count in (5, 1300):
        points = torch.rand(2, count, 3)
        assert_close(program.module()(points, CATEGORIES), model(points, CATEGORIES), atol=1e-4, rtol=1e-4)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="part model 'pointnet'"):
        part_model("pointnet")
    with pytest.raises(ValueError, match=r"categories must be \(B,\) = \(2,\)"):
        part_model("edgemax_s")(torch.rand(2, 9, 3), torch.eye(3, dtype=torch.long)[:2])
