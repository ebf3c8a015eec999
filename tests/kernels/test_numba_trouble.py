"""The loss ran without numba in the first release, so a numba that is present must not stop it."""

import sys

import pytest
import torch

from desenat_aug import GraphSelfDistillLoss
from desenat_kernels import backend, knn

numba = pytest.importorskip("numba")


@pytest.fixture(autouse=True)
def asked_anew():
    backend._numba_works.cache_clear()
    yield
    backend._numba_works.cache_clear()


def check_that_torch_runs():
    x = torch.randn(1, 5, 3, requires_grad=True)
    assert "Eager" not in GraphSelfDistillLoss()(x[0], x[0]).grad_fn.name()
    assert backend.choose_engine("auto", x) == "reference"
    assert knn(x, x, 1).flatten().tolist() == [0, 1, 2, 3, 4]


def test_a_numba_that_fails_to_load_gives_one_warning_and_then_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.warns(UserWarning, match="numba failed to load") as caught:
        check_that_torch_runs()
    assert len(caught) == 1


def test_torch_runs_where_numba_is_told_not_to_compile(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    check_that_torch_runs()


def test_a_kernel_compiles_where_it_cannot_be_cached(monkeypatch):
    from desenat_kernels.simd import kernel

    def refuse(locator):
        raise PermissionError("read-only file system")

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert kernel(lambda x: x + 1)(2) == 3
