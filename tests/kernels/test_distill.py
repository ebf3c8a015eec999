"""The op's registration. tests/core/test_loss.py holds both backends against the paper's equations."""

import pytest
import torch
from torch.testing import assert_close

from desenat_kernels import LossOptions, distill_loss
from desenat_kernels.distill import triton_kernels
from desenat_kernels.distill.op import backward_op, forward_op
from desenat_kernels.distill.triton_kernels import backward_tile, forward_tile
from tests.kernels.ahead_of_time import assert_compiles


@pytest.mark.parametrize(("reduction", "points"), [("mean", ()), ("none", ()), ("none", (17,))])
@pytest.mark.slow
def test_opcheck(device, reduction, points):
    clean, adv = (torch.randn(3, 5, *points, device=device, requires_grad=True) for _ in range(2))
    target = torch.randint(5, (3, *points), device=device)
    target[1] = -100
    rest = (target, torch.rand(5, device=device))
    rest += (*LossOptions(temperature=2.0, reduction=reduction), "triton")
    torch.library.opcheck(forward_op, (clean, adv, *rest))
    loss, statistics = forward_op(clean.detach(), adv.detach(), *rest)
    torch.library.opcheck(
        backward_op, (torch.ones_like(loss), statistics, clean.detach(), adv.detach(), *rest)
    )


@pytest.mark.slow
def test_compiles_ahead_of_time():
    variants = [("_finish", _types("*fp32", "*i64"), {"MEAN": True, "BLOCK": 2048}, 8)]
    for shape, logits, plain in [
        ((32, 40), "*fp32", True),
        ((999, 5000), "*bf16", False),
        ((16, 50, 2048), "*fp32", True),
        ((2**22, 40), "*fp32", True),
    ]:
        types = _types(logits, "*i64" if plain else "*fp32")
        shared = {"CLASSES": shape[1], "HARD": plain} | ({"weight": None} if plain else {})
        shared |= dict.fromkeys(["DENSE", "SYMMETRIC", "TEMPERED"], not plain) | {"PER_ROW": False}
        shared |= {"points": None} if len(shape) == 2 else {}
        for name, own, tile in [
            ("_forward", {"MEAN": True, "ONE_TILE": shape == (32, 40)}, forward_tile(shape)),
            ("_backward", {"DETACH_CLEAN": False}, backward_tile(shape)),
        ]:
            variants.append((name, types, shared | own | {"ROWS": tile[0], "COLUMNS": tile[1]}, tile[2]))
    assert_compiles("desenat_kernels.distill.triton_kernels", variants)


def _types(logits, target):
    return {
        "target": target,
        **dict.fromkeys(["clean", "adv", "clean_gradient", "adv_gradient"], logits),
        **dict.fromkeys(["weight", "statistics", "loss", "upstream"], "*fp32"),
        **dict.fromkeys(["rows", "points", "tiles", "ignore_index"], "i32"),
        **dict.fromkeys(["distill_scale", "label_scale", "temperature", "smoothing"], "fp32"),
    }


def test_the_tile_for_many_short_rows(device, monkeypatch):
    monkeypatch.setattr(triton_kernels, "forward_tile", lambda shape: forward_tile((2**22, shape[1])))
    inputs = *torch.randn(2, 259, 24, device=device), torch.randint(24, (259,), device=device), None
    ours, theirs = (distill_loss(*inputs, LossOptions(), backend=name) for name in ("triton", "torch"))
    assert_close(ours, theirs)


def test_triton_never_falls_back(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(ValueError, match="needs CUDA tensors"):
        distill_loss(*torch.zeros(2, 1, 3), None, None, LossOptions(), backend="triton")


def test_auto_takes_triton_on_cuda_unless_told_not_to(cuda, monkeypatch):
    logits = torch.randn(2, 3, device=cuda, requires_grad=True)
    assert "Eager" in distill_loss(logits, logits, None, None, LossOptions()).grad_fn.name()
    monkeypatch.setenv("DESENAT_BACKEND", "torch")
    assert "Eager" not in distill_loss(logits, logits, None, None, LossOptions()).grad_fn.name()


def test_more_than_2_to_the_31_elements(cuda):
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    clean = torch.randn(2**21 + 1, 1024, device=cuda, dtype=torch.float16)
    adv = clean.roll(1, 0).requires_grad_()
    target, options = torch.randint(1024, (len(clean),), device=cuda), LossOptions(reduction="none")
    loss = distill_loss(clean, adv, target, None, options)
    last = adv[-1:].detach().requires_grad_()
    alone = distill_loss(clean[-1:], last, target[-1:], None, options, backend="torch")
    (loss.sum() + alone.sum()).backward()
    assert_close((loss[-1:], adv.grad[-1:]), (alone, last.grad))


def test_second_gpu(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    inputs = (*torch.randn(2, 9, 5, device="cuda:1"), None, None, LossOptions())
    assert_close(distill_loss(*inputs), distill_loss(*inputs, backend="torch"))
