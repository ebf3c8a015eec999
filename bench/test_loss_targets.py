"""The CPU loss against its fastest peer, the closed form under `torch.compile`, and its first call."""

import os
from functools import partial

import pytest
import torch

from bench.baselines import closed_form_loss
from desenat_aug import GraphSelfDistillLoss

FIRST_CALL = """
import time, torch, desenat_aug
logits = torch.randn(32, 40, requires_grad=True)
start = time.perf_counter()
desenat_aug.GraphSelfDistillLoss()(logits, logits, logits.argmax(1)).backward()
print(time.perf_counter() - start)
"""


@pytest.fixture(params=[1, 2], ids=["one_thread", "two_threads"])
def threads(request):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if cores < request.param:
        pytest.skip("needs two cores")
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("shape", "calls", "target"),
    [((32, 40), 100, 1.0), ((256, 1000), 20, 1.2), ((16, 50, 2048), 4, 1.0)],
    ids=["32x40", "256x1000", "16x50x2048"],
)
def test_ahead_of_compiled(timed_in_turn, threads, shape, calls, target):
    torch.compiler.reset()
    logits = [torch.randn(shape, requires_grad=True) for _ in range(2)]
    labels = torch.randint(shape[1], (shape[0], *shape[2:]))

    def step(loss):
        return torch.autograd.grad(loss(*logits, labels), logits)

    variants = {
        "ours": partial(step, GraphSelfDistillLoss()),
        "compiled": partial(step, torch.compile(closed_form_loss, dynamic=False)),
    }
    torch.testing.assert_close(
        variants["ours"](), variants["compiled"](), rtol=1e-4, atol=1e-5 / labels.numel()
    )
    case = f"loss {'×'.join(map(str, shape))}, forward and backward, {threads} thread{'s' * (threads > 1)}"
    seconds = timed_in_turn(variants, case=case, rounds=21, calls=calls)
    assert seconds["compiled"] / seconds["ours"] >= target


def test_first_call(check_first_call):
    check_first_call(FIRST_CALL, case="loss 32×40, forward and backward")
