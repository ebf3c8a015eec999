import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bench.baselines import literal_distillation
from desenat_aug import DesenATPlus, GraphSelfDistillLoss, RandomDamage
from tests.core.networks import Pooled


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


def test_channels_first_is_the_same_step_transposed():
    points, labels, model = torch.randn(4, 30, 3), torch.arange(4), Pooled()

    class Transposing(nn.Module):
        def forward(self, points):
            return model(points.mT)

    last = DesenATPlus(model)(points, labels, generator=torch.Generator().manual_seed(0))
    step = DesenATPlus(Transposing(), channels_first=True)
    first = step(points.mT, labels, generator=torch.Generator().manual_seed(0))
    assert_close((first.adv_points.mT, first.loss), (last.adv_points, last.loss))


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_given_damage_makes_the_copies_in_either_layout(channels_first):
    points, labels = torch.randn(4, 30, 3), torch.arange(4)
    damage = RandomDamage(1.0, kinds=["yaw", "thin"], channels_first=channels_first).eval()
    step = DesenATPlus(Pooled(), damage=damage, copies=1)
    out = step(points, labels, generator=torch.Generator().manual_seed(0))
    expected = RandomDamage(1.0, kinds=["yaw", "thin"])(points, generator=torch.Generator().manual_seed(0))
    assert torch.equal(out.adv_points, expected)


def test_the_chance_can_be_changed_between_steps():
    points, step = torch.randn(4, 30, 3), DesenATPlus(Pooled(), chance=1)
    assert step.chance == 1
    step.chance = 0
    assert torch.equal(step(points, torch.arange(4)).adv_points.sort(1).values, points.sort(1).values)


@pytest.mark.slow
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
    with pytest.raises(ValueError, match="chance has no effect beside damage"):
        DesenATPlus(Pooled(), chance=0.5, damage=RandomDamage())
    with pytest.raises(TypeError, match="damage must be a RandomDamage"):
        DesenATPlus(Pooled(), damage=0.5)
    with pytest.raises(ValueError, match="copies must be an integer of at least 1"):
        DesenATPlus(Pooled(), copies=0)
    with pytest.raises(TypeError, match="loss must be a GraphSelfDistillLoss"):
        DesenATPlus(Pooled(), loss=nn.CrossEntropyLoss())
    with pytest.raises(ValueError, match=r"must return \(B, C\) logits"):
        DesenATPlus(nn.Linear(3, 5))(torch.randn(2, 9, 3), torch.arange(2))
