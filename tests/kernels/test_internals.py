"""torch may change its private calls in any release, so each is held to what we rely on."""

import ctypes
import re
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from desenat_kernels import internals

ROOT = Path(__file__).parents[2]


def test_no_other_file_makes_a_private_call():
    files = [
        file
        for folder in ("desenat_aug", "kernels", "integrations")
        for file in (ROOT / folder).rglob("*.py")
    ]
    private = re.compile(r"\b(torch|forward_ad|environ)(\.\w+)*\._[a-zA-Z]")
    assert [file.name for file in files if private.search(file.read_text("utf-8"))] == ["internals.py"]


def test_every_batch_norm_has_one_base():
    assert all(
        issubclass(kind, internals.AnyBatchNorm)
        for kind in (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)
    )
    assert not issubclass(nn.InstanceNorm1d, internals.AnyBatchNorm)


def test_a_func_transform_is_seen():
    seen = []
    torch.vmap(lambda x: seen.append(internals.in_func_transform()) or x)(torch.zeros(1))
    assert seen == [True]
    assert not internals.in_func_transform()


def test_whatever_follows_a_tensor_makes_it_not_plain():
    x = torch.zeros(2, requires_grad=True)
    assert internals.is_plain(x, nn.Parameter(x), None)
    with FlopCounterMode(display=False):
        assert not internals.is_plain(x)
    with forward_ad.dual_level():
        assert not internals.is_plain(x)
    seen, y = [], x * 2
    y.register_hook(lambda upstream: seen.append(internals.is_plain(upstream)))
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen == [False]


def test_an_uncompiled_function_hands_a_dynamic_size_to_one_graph():
    @internals.uncompiled
    def ones(size):
        assert not torch.compiler.is_compiling()
        made = torch.ones(size)
        internals.mark_dynamic(made, 0)
        return made

    assert torch.compile(lambda: ones(4).sum(), backend="eager")() == 4
    total = torch.compile(lambda x: x.sum(), backend="eager")
    total(ones(5))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert total(ones(6)) == 6


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_every_hook_is_seen(kind):
    module = nn.Identity()
    own, shared = (
        getattr(module, f"register_{kind}_hook"),
        getattr(nn.modules.module, f"register_module_{kind}_hook"),
    )
    for register in (own, shared):
        assert not internals.is_watched(module)
        with register(print):
            assert internals.is_watched(module)


def test_an_assertion_gives_its_message():
    internals.assert_on_device(torch.tensor(True), "fine")
    with pytest.raises(RuntimeError, match="too long"):
        internals.assert_on_device(torch.tensor(False), "too long")


def test_dirichlet_draws_are_those_of_torchs_distribution():
    concentration = torch.rand(9, 2) + 0.1
    torch.manual_seed(3)
    expected = torch.distributions.Dirichlet(concentration).sample()
    assert_close(internals.sample_dirichlet(concentration, torch.Generator().manual_seed(3)), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere new threads may have to do")
def test_openmp_is_the_one_whose_threads_torch_sets():
    before, seen = torch.get_num_threads(), set()
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: seen.add(threading.get_ident()))
    torch.set_num_threads(3)
    try:
        internals.openmp_parallel()(note, None, 0, 0)  # 0 threads stands for the library's setting
    finally:
        torch.set_num_threads(before)
    assert len(seen) == 3
