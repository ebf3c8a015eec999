"""The loss against its literal form, a bare closed form, and that form compiled."""

import pytest
import torch

from bench.baselines import closed_form_loss, literal_loss
from desenat_aug import GraphSelfDistillLoss


def cases(sizes):
    """The literal form is left out where one of its C×C tensors would pass 1 GiB."""
    return [
        pytest.param(rows, classes, dtype, variant, id=f"{rows}x{classes}-{dtype}-{variant}")
        for rows, classes, dtype in sizes
        for variant in ("ours", "eager", "compiled", "literal")
        if variant != "literal" or (rows * classes**2 <= 2**28 and dtype == "float32")
    ]


def prepare(rows, classes, dtype, variant, backward, device):
    torch.compiler.reset()
    loss = {"ours": GraphSelfDistillLoss(), "literal": literal_loss}.get(variant, closed_form_loss)
    if variant == "compiled":
        loss = torch.compile(loss, dynamic=False)
    options = {"dtype": getattr(torch, dtype), "device": device, "requires_grad": True}
    logits = [torch.randn(rows, classes, **options) for _ in range(2)]
    target = torch.randint(classes, (rows,), device=device)
    name = f"loss {rows}×{classes} {dtype}, {'forward and backward' if backward else 'forward'}"
    if backward:
        return name, lambda: torch.autograd.grad(loss(*logits, target), logits)
    return name, lambda: loss(*logits, target)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("rows", "classes", "dtype", "variant"),
    cases(
        [
            (32, 40, "float32"),
            (64, 1000, "float32"),
            (256, 1000, "float32"),
            (256, 1000, "bfloat16"),
            (2560, 1000, "float32"),
            (256, 10000, "float32"),
        ]
    ),
)
def test_on_cpu(timed, rows, classes, dtype, variant, backward):
    name, function = prepare(rows, classes, dtype, variant, backward, "cpu")
    slow = variant == "literal" and classes > 100
    timed(function, case=name, variant=variant, rounds=3 if slow else None, memory=True)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("rows", "classes", "dtype", "variant"),
    cases(
        [
            (32, 40, "float32"),
            (256, 1000, "float32"),
            (65536, 50, "bfloat16"),
            (4194304, 40, "float32"),
            (131072, 1000, "float32"),
            (8192, 32000, "bfloat16"),
        ]
    ),
)
def test_on_gpu(cuda, timed_on_gpu, rows, classes, dtype, variant, backward):
    name, function = prepare(rows, classes, dtype, variant, backward, cuda)
    # Both logits are read once a pass, and both gradients written once.
    moved = rows * classes * getattr(torch, dtype).itemsize * (6 if backward else 2)
    timed_on_gpu(function, case=f"GPU {name}", variant=variant, moved_bytes=moved)
