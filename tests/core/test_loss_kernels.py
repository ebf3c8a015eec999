"""What a fused loss could lose: layouts, threads, and all that torch does with plain ops."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from bench.baselines import literal_loss
from desenat_aug import GraphSelfDistillLoss
from desenat_kernels import threads
from tests.core.test_loss import assert_same, run

kernels = pytest.mark.parametrize("backend", ["auto", "triton"])


def by_rows(clean, adv, target, **settings):
    return literal_loss(clean.mT.flatten(0, 1), adv.mT.flatten(0, 1), target.flatten(), **settings)


def test_a_cpu_takes_the_kernel_unless_told_not_to(monkeypatch):
    logits = torch.randn(2, 3, requires_grad=True)
    assert "Eager" in GraphSelfDistillLoss()(logits, logits).grad_fn.name()
    monkeypatch.setenv("DESENAT_BACKEND", "torch")
    assert "Eager" not in GraphSelfDistillLoss()(logits, logits).grad_fn.name()


@kernels
@given(
    classes=st.sampled_from([1, 3, 13]),
    points=st.sampled_from([16, 33, 130]),
    transposed=st.tuples(st.booleans(), st.booleans()),
    graph=st.sampled_from(["paper", "symmetric"]),
    temperature=st.sampled_from([1, 3]),
    detach_clean=st.booleans(),
)
@pytest.mark.slow
def test_per_point_logits_equal_the_literal_equations(
    device, backend, classes, points, transposed, **settings
):
    torch.manual_seed(points)
    drawn = 3 * torch.randn(2, 2, classes, points, device=device)
    logits = [x.mT.contiguous().mT if last else x for x, last in zip(drawn, transposed, strict=True)]
    target = torch.randint(classes, (2, points), device=device)
    ours = run(GraphSelfDistillLoss(backend=backend, **settings), *logits, target)
    assert_same(ours, run(lambda *x: by_rows(*x, **settings), *drawn.double(), target))


@kernels
@pytest.mark.parametrize("classes_last", [False, True])
def test_per_point_logits_are_read_in_place(device, backend, classes_last):
    shape = (2, 20, 5) if classes_last else (2, 5, 20)
    leaves = [torch.randn(shape, device=device, requires_grad=True) for _ in range(2)]
    saved = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: (saved.add(x.data_ptr()), x)[1], lambda x: x):
        loss = GraphSelfDistillLoss(backend=backend)(*(x.mT if classes_last else x for x in leaves))
    assert {x.data_ptr() for x in leaves} <= saved
    assert all(gradient.is_contiguous() for gradient in torch.autograd.grad(loss, leaves))


def test_small_probabilities_keep_their_digits():
    # Without distillation, a class's gradient is twice its probability.
    logits = -torch.linspace(0, 85, 5000)[None]
    _, gradient, _ = run(GraphSelfDistillLoss(0), logits, logits, torch.tensor([0]))
    assert_close(gradient[0, 1:], logits.double().softmax(1)[0, 1:], rtol=1e-6, atol=2e-38)


@pytest.mark.parametrize("shape", [(70, 9), (3, 9, 70)])
def test_threads_change_nothing(monkeypatch, shape):
    inputs = *torch.randn(2, *shape), torch.randint(9, (shape[0], *shape[2:]))
    alone = run(GraphSelfDistillLoss(), *inputs)
    monkeypatch.setattr(threads, "thread_count", lambda nanoseconds: 3)
    assert_close(run(GraphSelfDistillLoss(), *inputs), alone, rtol=0, atol=0)


@kernels
@pytest.mark.parametrize("second", [torch.sin, lambda x: x, torch.Tensor.detach])
def test_second_derivative(device, backend, second):
    logits = torch.randn(2, 4, 17, device=device, requires_grad=True)
    target = torch.randint(4, (2, 17), device=device)
    results = []
    for criterion in (GraphSelfDistillLoss(backend=backend), by_rows):
        loss = criterion(logits, second(logits), target).square()
        (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
        results.append((gradient, *torch.autograd.grad(gradient.square().sum(), logits)))
    assert_same(*results)


def forward_mode(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


def vmap_of_backward(function, x):
    loss = function(x.requires_grad_())
    return torch.vmap(lambda upstream: torch.autograd.grad(loss, x, upstream)[0])(torch.arange(3.0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "use",
    [
        forward_mode,
        vmap_of_backward,
        lambda f, x: torch.func.grad(f)(x),
        lambda f, x: torch.func.hessian(f)(x),
        lambda f, x: torch.vmap(f)(torch.stack([x, -x])),
        lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
        lambda f, x: make_fx(lambda x: f(x))(x)(-x),
        pytest.param(
            lambda f, x: torch.jit.trace(lambda x: f(x), x)(-x),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace"),
        ),
        lambda f, x: torch.compile(f, backend="aot_eager", fullgraph=True)(x),
        lambda f, x: torch.inference_mode()(f)(x),
    ],
)
def test_transforms_on_a_cpu(use):
    x, target, criterion = torch.randn(3, 4), torch.tensor([0, 3, 1]), GraphSelfDistillLoss()
    ours = use(lambda x: criterion(x, x.sin(), target), x.clone())
    # torch 2.7 gives the literal form a float64 tangent.
    assert_same(ours, use(lambda x: literal_loss(x, x.sin(), target), x.clone()).float())


def test_settings_may_change_between_calls():
    inputs, criterion = (*torch.randn(2, 3, 4), torch.tensor([0, 3, 1])), GraphSelfDistillLoss()
    criterion(*inputs)
    criterion.alpha = 0.25
    assert_same(criterion(*inputs), literal_loss(*inputs, alpha=0.25))
    criterion.weight = torch.nn.Parameter(torch.rand(4))
    criterion(*inputs[:2], torch.rand(3, 4)).backward()
    assert criterion.weight.grad.any()
    criterion.alpha = [1]
    with pytest.raises(ValueError, match="alpha must be a number"):
        criterion(*inputs)
