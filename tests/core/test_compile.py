import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from desenat_aug import DesenAT, GraphSelfDistillLoss, ShapleyFilter, SpatialPerturb
from tests.core.networks import Pooled

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # Otherwise Inductor draws other numbers than eager does, or on CUDA draws them in another order.
    in_order = {"reorder_for_locality": False, "reorder_for_peak_memory": False}
    with torch._inductor.config.patch(fallback_random=True, **in_order):
        yield


def assert_agrees_with_eager(function, *inputs, wrt):
    results = []
    for run in (function, torch.compile(function, fullgraph=True)):
        torch.manual_seed(2)
        out = run(*inputs)
        results.append((out, torch.autograd.grad(out.square().sum(), wrt)))
    assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_loss(device, backend):
    logits = [torch.randn(4, 7, device=device, requires_grad=True) for _ in range(2)]
    criterion = GraphSelfDistillLoss(
        0.5, temperature=2, label_smoothing=0.1, weight=torch.rand(7), backend=backend
    )
    assert_agrees_with_eager(
        criterion.to(device), *logits, torch.tensor([0, -100, 6, 2], device=device), wrt=logits
    )


def test_perturbation(device):
    points = torch.randn(2, 9, 6, device=device, requires_grad=True)
    perturb = SpatialPerturb((0.1, 0.2), scale=(0.8, 1.2), rotate=10, normals=slice(3, 6))
    assert_agrees_with_eager(perturb, points, wrt=points)


@pytest.mark.parametrize("backend", ["auto", "triton"])
def test_whole_step_in_repeat_mode(device, backend):
    parts = {
        "filter": ShapleyFilter(mode="repeat", backend=backend),
        "loss": GraphSelfDistillLoss(backend=backend),
    }
    # Under torch 2.7, Inductor gives the maximum of a tanh NaN gradients, with or without this package.
    step = DesenAT(Pooled(activation=torch.relu), **parts).to(device)
    points = torch.randn(4, 30, 3, device=device, requires_grad=True)
    batch = points, torch.arange(4, device=device), torch.rand(4, 30, device=device)
    assert_agrees_with_eager(lambda *x: step(*x).loss, *batch, wrt=[points, step.model.lift.weight])


@pytest.mark.parametrize("mode", ["shrink", "repeat"])
def test_twenty_steps_stop_recompiling_and_still_vary(device, mode):
    counter = CompileCounterWithBackend("aot_eager")
    step = DesenAT(Pooled(), filter=ShapleyFilter(mode=mode), perturb=SpatialPerturb(shear=0)).to(device)
    compiled = torch.compile(step, backend=counter, fullgraph=mode == "repeat")
    points = 100 * torch.arange(200.0, device=device)[None, :, None].repeat(2, 1, 3)
    compiles, counts, noises = [], set(), set()
    for _ in range(20):
        out = compiled(points, torch.arange(2, device=device), points[..., 0])
        out.loss.backward()
        compiles.append(counter.frame_count)
        counts.add(out.adv_points.div(100).round().max().item())
        noises.add(out.adv_points[0, 0, 0].item())
    assert 1 <= compiles[-1] == compiles[2]
    assert len(counts) > 10
    assert len(noises) == 20


def test_padded_and_tempered_filter_is_one_graph():
    drop = torch.compile(ShapleyFilter(mode="repeat", temperature=1), backend="aot_eager", fullgraph=True)
    _, indices = drop(
        torch.randn(2, 9, 3), torch.rand(2, 9), lengths=torch.tensor([9, 2]), return_indices=True
    )
    assert indices[1].max() < 2
