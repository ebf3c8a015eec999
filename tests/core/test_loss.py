import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bench.baselines import literal_distillation, literal_loss
from desenat_aug import GraphSelfDistillLoss
from desenat_aug.functional import graph_self_distill_loss

# On a CPU, "auto" is numba.
backends = pytest.mark.parametrize("backend", ["auto", "torch", "triton"])


def run(criterion, clean, adv, *target):
    """The loss and both gradients, under an upstream gradient that is not 1."""
    clean, adv = clean.detach().requires_grad_(), adv.detach().requires_grad_()
    loss = criterion(clean, adv, *target)
    upstream = torch.linspace(0.5, 3, loss.numel()).view(loss.shape).to(loss)
    gradients = torch.autograd.grad(loss, (clean, adv), upstream, materialize_grads=True)
    return [result.detach().cpu().double() for result in (loss, *gradients)]


def assert_same(ours, theirs):
    assert_close(ours, theirs, rtol=2e-5, atol=2e-5)


@backends
@pytest.mark.parametrize("graph", ["paper", "symmetric"])
@given(
    rows=st.integers(1, 70),
    classes=st.sampled_from([1, 5, 40, 131]),
    alpha=st.sampled_from([0, 0.3, 1, 2]),
    temperature=st.sampled_from([1, 0.5, 3]),
    detach_clean=st.booleans(),
    spread=st.sampled_from([0.1, 4]),
)
@pytest.mark.slow
def test_equals_the_literal_equations(device, backend, graph, rows, classes, spread, **settings):
    torch.manual_seed(rows)
    clean, adv = spread * torch.randn(2, rows, classes, device=device)
    target = torch.randint(classes, (rows,), device=device)
    ours = run(GraphSelfDistillLoss(graph=graph, backend=backend, **settings), clean, adv, target)
    literal = run(lambda *x: literal_loss(*x, graph=graph, **settings), clean.double(), adv.double(), target)
    assert_same(ours, literal)


@backends
@given(
    extra=st.sampled_from([(), (5,), (2, 3), (37,), (4, 5)]),
    soft=st.booleans(),
    weighted=st.booleans(),
    label_smoothing=st.sampled_from([0, 0.2, 1]),
    ignore_index=st.sampled_from([-100, 2]),
    reduction=st.sampled_from(["mean", "sum", "none"]),
)
@pytest.mark.slow
def test_without_distillation_is_twice_both_cross_entropies(
    device, backend, extra, soft, weighted, **settings
):
    torch.manual_seed(1)
    clean, adv, shares = torch.randn(3, 6, 7, *extra, device=device)
    target = shares.sigmoid() if soft else shares.argmax(1)
    if soft:
        del settings["ignore_index"]
    else:
        target[1] = settings["ignore_index"]
    settings["weight"] = torch.rand(7, device=device) if weighted else None

    def theirs(clean, adv, target):
        return 2 * (cross_entropy(clean, target, **settings) + cross_entropy(adv, target, **settings))

    ours = GraphSelfDistillLoss(0, backend=backend, **settings)
    assert_same(run(ours, clean, adv, target), run(theirs, clean, adv, target))


@backends
@pytest.mark.parametrize(("rows", "classes"), [(150, 40), (3, 5000)])
@pytest.mark.parametrize("temperature", [1, 2])
@pytest.mark.slow
def test_many_tiles_with_every_option(device, backend, rows, classes, temperature):
    # The largest logit grows from tile to tile, and the first tile of a row is wholly masked.
    clean, adv = torch.randn(2, rows, classes, device=device) + torch.linspace(0, 4, classes, device=device)
    target = torch.randint(classes, (rows,), device=device)
    target[0] = -100
    options = {"weight": torch.rand(classes, device=device), "label_smoothing": 0.1}

    def theirs(clean, adv, target):
        both = sum(cross_entropy(x, target, **options) for x in (clean, adv))
        p, q = (clean[1:] / temperature).softmax(1), (adv[1:] / temperature).softmax(1)
        return 1.5 * both - 0.5 * temperature**2 * (p * (p * q).log()).sum(1).mean()

    ours = GraphSelfDistillLoss(0.5, temperature=temperature, backend=backend, **options)
    assert_same(run(ours, clean, adv, target), run(theirs, clean, adv, target))


@backends
def test_no_target_gives_distillation_alone(device, backend):
    clean, adv = torch.randn(2, 4, 9, device=device)
    ours = run(GraphSelfDistillLoss(0.25, backend=backend), clean, adv)
    assert_same(ours, run(lambda *x: literal_distillation(*x).mean(), clean, adv))


@pytest.mark.parametrize("settings", [{}, {"graph": "symmetric", "temperature": 2.0, "label_smoothing": 0.1}])
def test_reference_passes_gradcheck(settings):
    clean, adv, shares = (torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(3))
    criterion = GraphSelfDistillLoss(backend="torch", **settings)
    assert torch.autograd.gradcheck(criterion, (clean, adv, torch.tensor([0, -100, 3])))
    assert torch.autograd.gradcheck(criterion, (clean, adv, shares))
    assert torch.autograd.gradgradcheck(criterion, (clean, adv, torch.tensor([0, 1, 3])))


@backends
@pytest.mark.parametrize(("size", "dtype"), [(20, torch.float16), (20, torch.bfloat16), (200, torch.float32)])
def test_confident_disagreement(device, backend, size, dtype):
    clean = torch.tensor([[size, 0]], dtype=dtype, device=device, requires_grad=True)
    adv = torch.tensor([[0, size]], dtype=dtype, device=device, requires_grad=True)
    loss = GraphSelfDistillLoss(backend=backend)(clean, adv, torch.tensor([0], device=device))
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(2 * size)
    assert adv.grad[0].tolist() == pytest.approx([-2, 2], abs=0.01)
    assert clean.grad[0].tolist() == pytest.approx([0, 0], abs=1e-5)


@backends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_equal_logits(device, backend, dtype, offset):
    logits = torch.full((3, 40), offset, dtype=dtype, device=device)
    labels = torch.tensor([[0], [1], [39]], dtype=torch.uint8, device=device)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        loss = GraphSelfDistillLoss(backend=backend)(logits, logits, labels)
    assert loss.dtype == dtype
    assert loss.item() == pytest.approx(4 * math.log(40))


@backends
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("masked", "temperature"), [(1, 1), (2100, 2)])
def test_masked_classes_change_nothing(device, backend, soft, masked, temperature):
    clean, adv, shares = torch.randn(3, 2, masked + 4, device=device)
    clean[:, :masked] = adv[:, :masked] = shares[:, :masked] = -torch.inf
    target = shares.softmax(1) if soft else shares.argmax(1)
    criterion = GraphSelfDistillLoss(temperature=temperature, backend=backend)
    loss, *gradients = run(criterion, clean, adv, target)
    without = run(
        criterion, clean[:, masked:], adv[:, masked:], target[:, masked:] if soft else target - masked
    )
    assert_same([loss, *(gradient[:, masked:] for gradient in gradients)], without)
    assert all(gradient[:, :masked].eq(0).all() for gradient in gradients)


@backends
def test_nan_is_not_hidden(device, backend):
    clean, adv = torch.randn(2, 2, 5, device=device)
    adv[1, 3] = torch.nan
    loss = GraphSelfDistillLoss(reduction="none", backend=backend)(clean, adv, clean.argmax(1))
    assert loss.isnan().tolist() == [False, True]


@backends
@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_nothing_to_learn_from_gives_zero(device, backend, rows, weighted):
    weight = torch.rand(5, device=device) if weighted else None
    criterion = GraphSelfDistillLoss(label_smoothing=0.1, weight=weight, backend=backend)
    results = run(
        criterion, *torch.randn(2, rows, 5, device=device), torch.full((rows,), -100, device=device)
    )
    assert all(result.eq(0).all() for result in results)


@backends
def test_strided_input_and_gradient(device, backend):
    wide = torch.randn(2, 6, 8, device=device, requires_grad=True)
    target = torch.randint(5, (6, 2), device=device)[:, 0]
    GraphSelfDistillLoss(reduction="none", backend=backend)(*wide[..., :5], target).sum().backward()
    narrow = wide[..., :5].detach().contiguous().requires_grad_()
    (6 * literal_loss(*narrow, target)).backward()
    assert_same(wide.grad[..., :5], narrow.grad)


@pytest.mark.parametrize("label", [40, -1])
@pytest.mark.parametrize("backend", ["auto", "torch", "triton"][: 2 if torch.cuda.is_available() else 3])
def test_bad_label_on_a_cpu(backend, label):
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
        GraphSelfDistillLoss(backend=backend)(*torch.zeros(2, 1, 40), torch.tensor([label]))


def test_bad_label_on_a_gpu(cuda):
    program = (
        "import torch, desenat_aug; x = torch.zeros(1, 40).cuda();"
        "desenat_aug.GraphSelfDistillLoss(backend='triton')(x, x, torch.tensor([40]).cuda()).item()"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode != 0
    assert "out of bounds for the classes" in result.stderr + result.stdout


def test_targets_that_learn(device):
    clean, adv, shares = torch.randn(3, 4, 5, device=device)
    shares.requires_grad_()
    GraphSelfDistillLoss(reduction="sum")(clean, adv, shares).backward()
    assert_close(shares.grad, -clean.log_softmax(1) - adv.log_softmax(1))
    with pytest.raises(ValueError, match="no gradient to target"):
        GraphSelfDistillLoss(backend="triton")(clean, adv, shares)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 2.5}, r"alpha must be a number in \[0, 2\], got 2.5"),
        ({"alpha": math.nan}, "alpha"),
        ({"graph": "full"}, "graph must be one of 'paper', 'symmetric'"),
        ({"temperature": 0}, "temperature"),
        ({"temperature": math.inf}, "temperature"),
        ({"label_smoothing": -0.1}, "label_smoothing"),
        ({"ignore_index": 0.5}, "ignore_index"),
        ({"reduction": "batchmean"}, "reduction"),
        ({"backend": "cuda"}, "backend"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        GraphSelfDistillLoss(**settings)
    with pytest.raises(ValueError, match=message):
        graph_self_distill_loss(*torch.zeros(2, 1, 3), **settings)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"adv_logits": torch.zeros(2, 4)}, r"one shape.*\(2, 3\) and \(2, 4\)"),
        ({"adv_logits": torch.zeros(2, 3, dtype=torch.long)}, "adv_logits must be floating point"),
        ({"adv_logits": torch.zeros(2, 3, device="meta")}, "cpu and meta"),
        ({"clean_logits": (torch.zeros(2, 3),)}, "must be a torch.Tensor, got tuple"),
        ({"target": torch.zeros(2)}, r"integer class indices of shape \(2,\)"),
        ({"target": torch.zeros(2, 3, dtype=torch.long)}, "probabilities of shape"),
        ({"target": torch.zeros(2, dtype=torch.bool)}, "target must hold integers"),
        ({"weight": torch.ones(4)}, r"weight must be \(C,\) = \(3,\)"),
    ],
)
def test_bad_input(changed, message):
    good = {
        "clean_logits": torch.zeros(2, 3),
        "adv_logits": torch.zeros(2, 3),
        "target": torch.tensor([0, 1]),
    }
    with pytest.raises((ValueError, TypeError), match=message):
        graph_self_distill_loss(**good | changed)
