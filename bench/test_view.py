"""The adversarial view: the filter and perturbation together. Three quarters of the points stay."""

from functools import partial

import pytest
import torch

from bench.baselines import batched_view, drawn_view, looped_view
from desenat_aug import DesenAT, ShapleyFilter
from desenat_aug.functional import shapley_filter


def cases(sizes):
    return [
        pytest.param(batch, total, dtype, variant, id=f"{batch}x{total}-{dtype}-{variant}")
        for batch, total, dtype in sizes
        for variant in ("ours", "eager", "compiled", "literal")
        if variant != "literal" or batch <= 32
    ]


def fused_view(points, scores, matrix, noise):
    return shapley_filter(points, scores, 0.75, matrix=matrix, noise=noise)[0]


def prepare(batch, total, dtype, variant, device, *, backward=False):
    """The view from given draws."""
    torch.compiler.reset()
    view = {"ours": fused_view, "literal": looped_view}.get(variant, batched_view)
    if variant == "compiled":
        view = torch.compile(view, dynamic=False)
    options = {"dtype": getattr(torch, dtype), "device": device}
    points, matrix, noise = (torch.randn(batch, rows, 3, **options) for rows in (total, 3, total * 3 // 4))
    inputs = points.requires_grad_(backward), torch.randn(batch, total, device=device), matrix, noise
    name = f"view {batch}×{total} {dtype}"
    if backward:
        return f"{name}, forward and backward", lambda: torch.autograd.grad(view(*inputs), points, noise)
    return name, partial(view, *inputs)


def prepare_with_draws(variant, device):
    torch.compiler.reset()
    points, scores = torch.randn(32, 1024, 3, device=device), torch.randn(32, 1024, device=device)
    if variant == "ours":
        step = DesenAT(torch.nn.Identity(), filter=ShapleyFilter(0.75))
        return partial(step._adversarial_view, points, scores, None)
    return partial(torch.compile(drawn_view) if variant == "compiled" else drawn_view, points, scores, 768)


@pytest.mark.parametrize(
    ("batch", "total", "dtype", "variant"),
    cases([(32, 1024, "float32"), (32, 1024, "bfloat16"), (320, 1024, "float32"), (32, 10240, "float32")]),
)
def test_on_cpu(timed, batch, total, dtype, variant):
    name, function = prepare(batch, total, dtype, variant, "cpu")
    timed(function, case=name, variant=variant, memory=True)


@pytest.mark.parametrize("variant", ["ours", "eager", "compiled"])
def test_with_draws_on_cpu(timed, variant):
    timed(
        prepare_with_draws(variant, "cpu"), case="view 32×1024 with its draws", variant=variant, memory=True
    )


@pytest.mark.parametrize("variant", ["ours", "eager", "compiled"])
def test_with_gradient_on_cpu(timed, variant):
    name, function = prepare(32, 1024, "float32", variant, "cpu", backward=True)
    timed(function, case=name, variant=variant, memory=True)


@pytest.mark.parametrize(
    ("batch", "total", "dtype", "variant"),
    cases(
        [
            (32, 1024, "float32"),
            (256, 2048, "bfloat16"),
            (65536, 1024, "float32"),
            (8, 16384, "float32"),
            (1, 100000, "float32"),
        ]
    ),
)
def test_on_gpu(cuda, timed_on_gpu, batch, total, dtype, variant):
    name, function = prepare(batch, total, dtype, variant, cuda)
    # Scores and points are read; each survivor's noise is read, and its xyz and index are written.
    point = 3 * getattr(torch, dtype).itemsize
    moved = batch * (total * (4 + point) + total * 3 // 4 * (2 * point + 8))
    timed_on_gpu(function, case=f"GPU {name}", variant=variant, moved_bytes=moved)


@pytest.mark.parametrize("variant", ["ours", "eager", "compiled"])
def test_with_draws_on_gpu(cuda, timed_on_gpu, variant):
    timed_on_gpu(prepare_with_draws(variant, cuda), case="GPU view 32×1024 with its draws", variant=variant)


def test_device_copy(cuda, timed_on_gpu):
    source, copy = torch.randn(2, 2**28, device=cuda)
    timed_on_gpu(partial(copy.copy_, source), case="GPU copy of 1 GiB", variant="copy", moved_bytes=2**31)
