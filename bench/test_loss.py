"""The loss, forward and backward, beside its bare closed form, which is fastest under `torch.compile`."""

from functools import partial

import pytest
import torch

from bench.baselines import closed_form_loss
from desenat_aug import GraphSelfDistillLoss


def steps(shape, device, dtype=torch.float32):
    """The case's name, ours, and the peers."""
    torch.compiler.reset()
    logits = [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for _ in range(2)]
    labels = torch.randint(shape[1], (shape[0], *shape[2:]), device=device)

    def step(loss):
        return torch.autograd.grad(loss(*logits, labels), logits)

    peers = {
        "compiled torch": partial(step, torch.compile(closed_form_loss, dynamic=False)),
        "eager torch": partial(step, closed_form_loss),
    }
    return f"The loss, {'×'.join(map(str, shape))}", partial(step, GraphSelfDistillLoss()), peers


@pytest.mark.parametrize(
    ("shape", "calls", "target"),
    [
        pytest.param((32, 40), 50, 1.0, id="32x40"),
        pytest.param((256, 1000), 10, 1.2, id="256x1000"),
        pytest.param((16, 50, 2048), 4, 1.0, id="16x50x2048", marks=pytest.mark.long),
    ],
)
def test_on_cpu(compare_on_threads, shape, calls, target):
    case, ours, peers = steps(shape, "cpu")
    rows = shape[0] * (shape[2:] or [1])[0]
    torch.testing.assert_close(ours(), peers["compiled torch"](), rtol=1e-4, atol=1e-5 / rows)
    compare_on_threads(case, ours, peers, target=target, rounds=21, calls=calls)


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "target"),
    [
        ((32, 40), "float32", 1.2),
        ((256, 1000), "float32", 1.2),
        ((65536, 50), "bfloat16", None),
        ((8192, 32000), "bfloat16", None),
    ],
    ids=str,
)
def test_on_gpu(cuda, compare_on_gpu, shape, dtype, target, replayed):
    case, ours, peers = steps(shape, cuda, getattr(torch, dtype))
    compare_on_gpu(f"{case} {dtype}", ours, peers, target=target if replayed else None, replayed=replayed)
