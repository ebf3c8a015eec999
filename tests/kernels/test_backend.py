"""CUDA with Triton, but without the tools that Triton builds with. The tensor is a stand-in."""

import sys
from types import SimpleNamespace

import pytest
import torch

from desenat_kernels import backend

ON_CUDA = SimpleNamespace(is_cuda=True, is_cpu=False)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Triton's port finds its own compiler")


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    """A folder with a compiler and a header, which are all that the machine seems to have."""
    (tmp_path / "gcc").touch(mode=0o755)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("DESENAT_BACKEND", raising=False)
    monkeypatch.setattr(backend, "sysconfig", SimpleNamespace(get_path=lambda *_: tmp_path))
    backend._has_build_tools.cache_clear()
    yield tmp_path
    backend._has_build_tools.cache_clear()


@pytest.mark.filterwarnings("error")
def test_with_the_tools_triton_runs():
    assert backend.choose_engine("auto", ON_CUDA) == "triton_kernels"


@pytest.mark.parametrize(("file", "named"), [("gcc", "a C compiler"), ("Python.h", "Python's C headers")])
def test_without_one_there_is_one_warning_and_then_torch(tools, file, named):
    (tools / file).unlink()
    with pytest.warns(UserWarning, match=f"Triton needs {named}") as caught:
        assert [backend.choose_engine("auto", ON_CUDA) for _ in range(3)] == ["reference"] * 3
    assert len(caught) == 1
    assert backend.use_triton("triton", ON_CUDA)


def test_cc_is_the_only_compiler_that_triton_would_try(monkeypatch):
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.warns(UserWarning, match="a C compiler"):
        assert not backend.use_triton("auto", ON_CUDA)


def test_the_check_does_not_break_a_graph(tools):
    (tools / "gcc").unlink()
    choose = torch.compile(lambda x: x + backend.use_triton("auto", ON_CUDA), fullgraph=True, backend="eager")
    with pytest.warns(UserWarning, match="a C compiler"):
        assert choose(torch.zeros(())) == 0
