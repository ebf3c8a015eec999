"""Every kind of derivative, through every op and backbone, is plain torch's. Only Triton may refuse one."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad, grad
from torch.nn.attention import SDPBackend, sdpa_kernel

from desenat_aug import RandomDamage
from desenat_aug.functional import graph_self_distill_loss, shapley_filter
from desenat_integrations.models import MODELS, PART_MODELS, create_model
from desenat_kernels import neighbour_max
from desenat_kernels.backend import use_numba


def loss(x, backend):
    return graph_self_distill_loss(x[0], x[1], x[0].argmax(1), reduction="none", backend=backend)


def per_point_loss(x, backend):
    return graph_self_distill_loss(x.mT.contiguous(), x.mT.flip(0).contiguous(), backend=backend)


def filtered(x, backend):
    return shapley_filter(x, x[..., 0].detach(), 0.5, backend=backend)[0]


def filtered_and_warped(x, backend):
    """Only the warp depends on `x`."""
    fixed = x.detach()
    return shapley_filter(fixed, fixed[..., 0], 0.5, matrix=x[:, :3], noise=x[:, :12], backend=backend)[0]


def damaged(x, backend):
    return RandomDamage(1.0, backend=backend)(x)


def pooled(x, backend):
    return neighbour_max(x, x.argsort(1), backend=backend)


def penalty_gradient(function, x, direction, weights=()):
    x = x.clone().requires_grad_()
    (slopes,) = grad(function(x).sin().sum(), x, create_graph=True)
    gradients = grad((slopes * direction).sum(), [x, *weights], materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def forward_mode(function, x, direction):
    with forward_ad.dual_level(), torch.no_grad():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent


def forward_over_reverse(function, x, direction):
    """The tangent enters only through the gradient that comes from above."""
    x = x.clone().requires_grad_()
    value = function(x)
    with forward_ad.dual_level():
        upstream = forward_ad.make_dual(value.detach(), value.detach().cos())
        return forward_ad.unpack_dual(grad(value, x, upstream)[0]).tangent


def batch_of_gradients(function, x, direction):
    x = x.clone().requires_grad_()
    value = function(x)
    return grad(value, x, torch.stack([value, value.cos()]).detach(), is_grads_batched=True)[0]


def func_jvp(function, x, direction):
    return torch.func.jvp(function, (x,), (direction,))[1]


def func_grad(function, x, direction):
    return torch.func.grad(lambda x: function(x).sin().sum())(x)


def seeded(derivative, *arguments):
    torch.manual_seed(1)
    return derivative(*arguments)


def assert_same(ours, expected, tolerance=1e-4):
    assert (ours - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("backend", ["auto", "triton"])
@pytest.mark.parametrize(
    "derivative",
    [penalty_gradient, forward_mode, forward_over_reverse, batch_of_gradients, func_jvp, func_grad],
)
@pytest.mark.parametrize("op", [loss, per_point_loss, filtered, filtered_and_warped, damaged, pooled])
def test_ops(device, op, derivative, backend):
    inputs = torch.randn(2, 2, 24, 3, device=device)
    if backend == "triton" and (op is damaged or derivative in (forward_mode, func_jvp, func_grad)):
        with pytest.raises(ValueError, match='use "auto"'):
            derivative(lambda x: op(x, backend), *inputs)
    else:
        expected = seeded(derivative, lambda x: op(x, "torch"), *inputs)
        assert_same(seeded(derivative, lambda x: op(x, backend), *inputs), expected)


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize(
    ("name", "categories"), [*((name, None) for name in MODELS), *((name, 2) for name in PART_MODELS)]
)
@pytest.mark.slow
def test_backbones(monkeypatch, name, categories, training):
    # The shortcuts are for float32. Here they run in float64, where no rounding moves a maximum or a ReLU.
    monkeypatch.setattr("desenat_integrations._support.cpu.has_shortcuts", lambda x: use_numba("auto", x))
    monkeypatch.setattr("desenat_integrations.models.cpu._FEWEST_ROWS", 1)
    model = create_model(name, 5, num_categories=categories).double().train(training)
    weights = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    inputs = torch.rand(2, 4, 24, 3, dtype=torch.float64) - 0.5

    @sdpa_kernel(SDPBackend.MATH)  # torch's fused attention, which APES uses, raises instead
    def logits(x):
        return model(x) if categories is None else model(x, torch.arange(4) % 2)

    def derivatives():
        # torch.func refuses a batch norm that updates its statistics.
        kinds = (forward_mode, forward_over_reverse, *(() if training else (func_jvp, func_grad)))
        others = (seeded(each, logits, *inputs) for each in kinds)
        return seeded(penalty_gradient, logits, *inputs, weights), *others

    found = derivatives()
    monkeypatch.setenv("DESENAT_BACKEND", "torch")
    for ours, expected in zip(found, derivatives(), strict=True):
        assert_same(ours, expected, 1e-8)
