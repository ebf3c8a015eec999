import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bench.baselines import literal_distillation
from desenat_aug import DesenATPlus, GraphSelfDistillLoss, damage
from desenat_aug.damage import Dice
from tests.core.networks import Pooled


def numbered(batch, total):
    """Clouds whose fourth channel numbers the points of the whole batch."""
    numbers = torch.arange(batch * total).view(batch, total, 1).float()
    return torch.cat([torch.rand(batch, total, 3) - 0.5, numbers], dim=2)


@pytest.mark.parametrize("copies", [1, 2, 3])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_loss_is_the_papers_averaged_over_the_copies_of_one_joint_pass(device, copies, reduction):
    points, labels, model = torch.randn(4, 30, 3, device=device), torch.arange(4, device=device), Pooled()
    loss = GraphSelfDistillLoss(0.5, temperature=2, label_smoothing=0.1, reduction=reduction)
    calls = []
    model.register_forward_hook(lambda _, inputs, logits: calls.append((*inputs, logits)))
    out = DesenATPlus(model.to(device), copies=copies, loss=loss)(points, labels)
    [(views, logits)] = calls
    assert len(views.unique(dim=0)) == 4 * (1 + copies)
    assert torch.equal(views[:8], torch.cat([points, out.adv_points]))
    clean, *damaged = logits.split(4)
    expected = 0
    for adv in damaged:
        both = sum(cross_entropy(x, labels, label_smoothing=0.1, reduction="none") for x in (clean, adv))
        expected += (0.5 * literal_distillation(clean, adv, temperature=2) + 1.5 * both) / copies
    expected = expected.mean() if reduction == "mean" else expected
    assert_close((out.logits, out.adv_logits, out.loss), (clean, damaged[0], expected), atol=1e-4, rtol=1e-4)


def test_each_copy_lines_up_with_its_cloud():
    points, model, seen = torch.randn(4, 30, 3), Pooled(), []
    model.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    DesenATPlus(model, chance=0, copies=3)(points, torch.arange(4))
    for view in seen[0].split(4):
        assert torch.equal(view.sort(1).values, points.sort(1).values)


def test_eval_mode_makes_the_clean_pass_alone():
    points, labels = torch.randn(4, 30, 3), torch.arange(4)
    step = DesenATPlus(Pooled()).eval()
    out = step(points, labels)
    assert out.adv_points is None
    assert_close(out.loss, cross_entropy(step.model(points), labels, label_smoothing=0.2))
    step.model.train()
    with pytest.raises(RuntimeError, match="DesenATPlus is in eval mode and its model in train"):
        step(points, labels)


@given(
    st.integers(1, 4),
    st.integers(1, 70),
    st.integers(3, 6),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
)
def test_any_batch_keeps_its_shape_and_dtype_and_follows_its_generator(batch, total, channels, dtype):
    clouds = (torch.rand(batch, total, channels) - 0.5).to(dtype)
    before, state = clouds.clone(), torch.get_rng_state()
    first, second = (damage.damage(clouds, 1.0, torch.Generator().manual_seed(1)) for _ in range(2))
    assert (first.shape, first.dtype) == (clouds.shape, dtype)
    assert first.isfinite().all()
    assert torch.equal(first, second)
    assert torch.equal(clouds, before)
    assert torch.equal(torch.get_rng_state(), state)


def test_with_no_chance_points_are_only_shuffled():
    clouds = numbered(5, 64)
    shuffled = damage.damage(clouds, 0.0)
    assert not torch.equal(shuffled, clouds)
    assert torch.equal(shuffled.take_along_dim(shuffled[..., 3:].argsort(1), 1), clouds)


def test_each_of_four_moves_hits_clouds_on_its_own():
    clouds = numbered(4000, 4)
    moved = damage.move(clouds, Dice(clouds, 0.25, None))
    assert torch.equal(moved[..., 3], clouds[..., 3])
    assert (moved == clouds).flatten(1).all(1).float().mean() == pytest.approx(0.75**4, abs=0.025)


def test_a_sweep_lists_neighbours_together():
    clouds = numbered(200, 256)
    swept, shuffled = (damage.reorder(clouds, Dice(clouds, chance, None)) for chance in (1.0, 0.0))
    assert torch.equal(swept[..., 3].sort().values, clouds[..., 3])
    drift = [(x[:, :64, :3].mean(1) - x[:, -64:, :3].mean(1)).norm(dim=1).mean() for x in (swept, shuffled)]
    assert drift[0] > 4 * drift[1]


def test_removal_leaves_whole_points_in_order_and_then_repeats_them():
    clouds = numbered(300, 128)
    kept = damage.remove(clouds, Dice(clouds, 1.0, None))
    assert torch.equal(kept, clouds.flatten(0, 1)[kept[..., 3].long()])
    counts = []
    for numbers in kept[..., 3]:
        survivors = numbers.unique()
        assert torch.equal(numbers, survivors.repeat(128)[:128])
        counts.append(len(survivors))
    assert min(counts) >= 8
    assert sum(counts) / (300 * 128) == pytest.approx((1 - 0.55 / 2) * (1 - 0.8 / 2), abs=0.04)


def test_clutter_comes_from_other_shapes_and_takes_the_end_of_the_row():
    clouds = numbered(300, 200)
    cluttered = damage.add_clutter(clouds, clouds, Dice(clouds, 1.0, None))
    changed = (cluttered != clouds).any(2)
    assert torch.equal(changed, changed.sort().values)
    assert changed.float().mean() == pytest.approx((0.35 + 0.06) / 2, abs=0.02)
    foreign = cluttered[..., 3] // 200 != torch.arange(300)[:, None]
    assert foreign[changed].float().mean() > 0.98


def test_channels_first_is_the_same_step_transposed():
    points, labels, model = torch.randn(4, 30, 3), torch.arange(4), Pooled()

    class Transposing(nn.Module):
        def forward(self, points):
            return model(points.mT)

    last = DesenATPlus(model)(points, labels, generator=torch.Generator().manual_seed(0))
    step = DesenATPlus(Transposing(), channels_first=True)
    first = step(points.mT, labels, generator=torch.Generator().manual_seed(0))
    assert_close((first.adv_points.mT, first.loss), (last.adv_points, last.loss))


def test_compiles_as_one_graph_that_agrees_with_eager(device):
    points, labels = torch.randn(4, 30, 3, device=device), torch.arange(4, device=device)
    step, losses = DesenATPlus(Pooled().to(device)), []
    for module in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        losses.append(module(points, labels).loss)
    assert_close(*losses)


def test_runs_under_autocast(device):
    with torch.autocast(device.type, torch.bfloat16):
        out = DesenATPlus(Pooled().to(device))(
            torch.randn(4, 30, 3, device=device), torch.arange(4).to(device)
        )
    assert (out.adv_points.dtype, out.loss.dtype) == (torch.float32, torch.float32)


@pytest.mark.parametrize("training", [True, False])
def test_missing_labels_are_refused_though_the_loss_would_do_without(training):
    with pytest.raises(TypeError, match="labels must be a torch"):
        DesenATPlus(Pooled()).train(training)(torch.randn(2, 9, 3), None)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"chance must be a number in \[0, 1\]"):
        DesenATPlus(Pooled(), chance=33)
    with pytest.raises(ValueError, match="copies must be an integer of at least 1"):
        DesenATPlus(Pooled(), copies=0)
    with pytest.raises(TypeError, match="loss must be a GraphSelfDistillLoss"):
        DesenATPlus(Pooled(), loss=nn.CrossEntropyLoss())
    with pytest.raises(ValueError, match=r"must return \(B, C\) logits"):
        DesenATPlus(nn.Linear(3, 5))(torch.randn(2, 9, 3), torch.arange(2))
