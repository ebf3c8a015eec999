"""The op's registration. tests/core/test_loss.py holds both backends against the paper's equations."""

import pytest
import torch
from torch.testing import assert_close

from desenat_kernels import LossOptions, distill_loss
from desenat_kernels.distill.launch import backward_tile, forward_tile
from desenat_kernels.distill.op import backward_op, forward_op
from tests.kernels.ahead_of_time import assert_compiles


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_opcheck(device, reduction):
    clean, adv = (torch.randn(3, 5, device=device, requires_grad=True) for _ in range(2))
    rest = (torch.tensor([0, -100, 4], device=device), torch.rand(5, device=device))
    rest += LossOptions(temperature=2.0, reduction=reduction)
    torch.library.opcheck(forward_op, (clean, adv, *rest))
    loss, statistics = forward_op(clean.detach(), adv.detach(), *rest)
    torch.library.opcheck(
        backward_op, (torch.ones_like(loss), statistics, clean.detach(), adv.detach(), *rest)
    )


def test_compiles_ahead_of_time():
    variants = [("finish", _types("*fp32", "*i64"), {"MEAN": True, "BLOCK": 2048}, 8)]
    for rows, classes, logits, plain in [(32, 40, "*fp32", True), (999, 5000, "*bf16", False)]:
        types = _types(logits, "*i64" if plain else "*fp32")
        shared = {"CLASSES": classes, "HARD": plain} | ({"weight": None} if plain else {})
        shared |= dict.fromkeys(["DENSE", "SYMMETRIC", "TEMPERED"], not plain) | {"PER_ROW": False}
        forward = {"MEAN": True} | ({"partial_sums": None} if plain else {})
        for name, own, tile in [
            ("forward", forward, forward_tile(rows, classes)),
            ("backward", {"DETACH_CLEAN": False}, backward_tile(classes)),
        ]:
            variants.append((name, types, shared | own | {"ROWS": tile[0], "COLUMNS": tile[1]}, tile[2]))
    assert_compiles("desenat_kernels.distill.triton_kernels", variants)


def _types(logits, target):
    return {
        "target": target,
        **dict.fromkeys(["clean", "adv", "clean_gradient", "adv_gradient"], logits),
        **dict.fromkeys(["weight", "statistics", "loss", "partial_sums", "upstream"], "*fp32"),
        **dict.fromkeys(["rows", "tiles", "ignore_index"], "i32"),
        **dict.fromkeys(["distill_scale", "label_scale", "temperature", "smoothing"], "fp32"),
    }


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
