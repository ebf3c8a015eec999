"""`"auto"` gives torch's result wherever Triton or numba cannot run."""

import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
import trimesh
from torch.testing import assert_close
from typer.testing import CliRunner

from desenat_aug import RandomDamage
from desenat_aug.functional import graph_self_distill_loss
from desenat_integrations import load_model
from desenat_integrations.augmentations._matching import approximate_matching
from desenat_integrations.cli import app
from desenat_integrations.models.cpu import PooledLinear
from desenat_kernels import backend, ball_query, farthest_point_sample, knn, mask_points, neighbour_max
from desenat_kernels.distill import triton_kernels as distill_kernels
from desenat_kernels.simd import kernel

OPS = {
    "loss": lambda x, backend: graph_self_distill_loss(
        x[0], x[1], torch.ones(20).to(x.device).long(), backend=backend
    ),
    "mask": lambda x, backend: mask_points(x, x[..., 0], 7, matrix=x[:, :3], backend=backend)[0],
    "damage": lambda x, backend: RandomDamage(1.0, backend=backend)(x.detach()),
    "pool": lambda x, backend: neighbour_max(x, x.argsort(1), backend=backend),
    "sample": lambda x, backend: farthest_point_sample(x, 5, backend=backend),
    "ball": lambda x, backend: ball_query(x, x, 1.0, 5, backend=backend),
    "knn": lambda x, backend: knn(x, x, 5, backend=backend),
}


@pytest.fixture(autouse=True)
def asked_anew(monkeypatch):
    monkeypatch.setattr(backend, "_failed", set())
    backend._numba_compiles.cache_clear()
    yield
    backend._numba_compiles.cache_clear()


@pytest.fixture
def points(device, monkeypatch):
    """Points that `"auto"` sends to Triton, and never to numba, as on a GPU."""
    monkeypatch.setattr(backend, "_triton_supports", lambda tensor: True)
    backend._failed.add("numba_kernels")
    return torch.randn(2, 20, 3, device=device, requires_grad=True)


def fail_launches(monkeypatch, error):
    def launch(*_):
        raise error

    monkeypatch.setattr("triton.runtime.KernelInterface.__getitem__", launch)
    monkeypatch.setattr(type(distill_kernels._forward), "__getitem__", launch)


def value_and_gradient(op, points, backend):
    torch.manual_seed(0)
    value = op(points, backend)
    return value, torch.autograd.grad(value.square().sum(), points) if value.requires_grad else None


@pytest.mark.parametrize(("capability", "used"), [((6, 1), False), ((7, 0), True), ((12, 0), True)])
def test_an_old_gpu_gets_torch(monkeypatch, capability, used):
    monkeypatch.setattr(torch.cuda, "get_device_capability", {"cuda:1": capability}.get)
    assert backend.use_triton("auto", SimpleNamespace(is_cuda=True, device="cuda:1")) == used


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", OPS)
def test_a_kernel_that_fails_gives_one_warning_and_then_torch(points, monkeypatch, name, compiled):
    fail_launches(monkeypatch, RuntimeError("Failed to find C compiler"))
    torch.compiler.reset()
    op = torch.compile(OPS[name], fullgraph=True, backend="aot_eager") if compiled else OPS[name]
    with pytest.warns(UserWarning, match="plain torch runs instead.*C compiler") as caught:
        results = [value_and_gradient(op, points, "auto") for _ in range(2)]
    assert sum("plain torch" in str(warning.message) for warning in caught) == 1
    assert_close(results, [value_and_gradient(OPS[name], points, "torch")] * 2)
    with pytest.raises(RuntimeError, match="C compiler"):
        OPS[name](points, "triton")


@pytest.mark.parametrize("name", ["loss", "pool"])
def test_the_backward_kernel_alone_may_fail(points, monkeypatch, name):
    value = OPS[name](points, "auto")
    fail_launches(monkeypatch, OSError("read-only file system"))
    with pytest.warns(UserWarning, match="plain torch runs instead"):
        gradient = torch.autograd.grad(value.square().sum(), points)
    assert_close(gradient, value_and_gradient(OPS[name], points, "torch")[1])


def test_running_out_of_memory_is_not_held_against_triton(points, monkeypatch):
    fail_launches(monkeypatch, torch.OutOfMemoryError())
    with pytest.raises(torch.OutOfMemoryError):
        knn(points, points, 2)
    assert backend.use_triton("auto", points)


def test_bad_input_is_not_held_against_numba():
    logits = torch.zeros(1, 3)
    with pytest.raises(IndexError, match="out of bounds"):
        graph_self_distill_loss(logits, logits, torch.tensor([3]))
    assert backend.use_numba("auto", logits)


def test_a_numba_that_fails_to_load_gives_one_warning_and_then_torch(monkeypatch):
    model, clouds = load_model("pretrained:modelnet40-open"), torch.rand(2, 64, 3)
    expected = model(clouds)
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setitem(sys.modules, "desenat_integrations.models.numba_matmul", None)
    backend._numba_compiles.cache_clear()
    with pytest.warns(UserWarning, match="numba kernels failed") as caught:
        assert_close(model(clouds), expected, atol=1e-4, rtol=1e-4)
    assert sum("plain torch" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize(
    "loop",
    [
        "desenat_integrations.models.numba_matmul._pool_groups",
        "desenat_integrations.models.numba_matmul._add_gradients",
        "desenat_integrations.augmentations._matching_cpu.best_offers",
    ],
)
def test_a_loop_that_fails_to_compile_gives_one_warning_and_the_same_result(monkeypatch, loop):
    def results():
        torch.manual_seed(0)
        groups, weight = torch.rand(4, 9, 3), torch.rand(5, 3, requires_grad=True)
        (maxima,) = PooledLinear.apply(groups, weight, False)
        shuffled = approximate_matching(groups, groups.flip(1))
        return maxima, torch.autograd.grad(maxima.square().sum(), weight), shuffled

    expected = results()
    monkeypatch.setattr(loop, None)
    with pytest.warns(UserWarning, match="numba kernels failed") as caught:
        assert_close(results(), expected)
    assert sum("plain torch" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize(("scans", "imports"), [(1, 0), (9, 1)])
@pytest.mark.slow
def test_predict_needs_no_numba_and_tries_it_only_for_many_scans(tmp_path, scans, imports):
    (tmp_path / "numba.py").write_text('raise ImportError("Numba needs an older NumPy")')
    np.savetxt(tmp_path / "scan.xyz", np.random.default_rng(0).random((64, 3)))
    command = "from desenat_integrations.cli import app; app()"
    arguments = [sys.executable, "-c", command, "predict", "pretrained:modelnet40-open", "--up=y"]
    arguments += ["scan.xyz"] * scans
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "scan.xyz" in done.stdout
    assert done.stderr.count("Numba needs an older NumPy") == imports


@pytest.mark.slow
def test_corrupted_sets_are_the_same_without_numba(tmp_path):
    (tmp_path / "numba.py").write_text('raise ImportError("Numba needs an older NumPy")')
    for name, mesh in (("box", trimesh.creation.box()), ("ball", trimesh.creation.icosphere(1))):
        (tmp_path / "data" / name / "test").mkdir(parents=True)
        mesh.export(tmp_path / "data" / name / "test" / "shape.off")
    arguments = ["corrupt", f"--data={tmp_path / 'data'}", "--benchmark=modelnet40_c", "--up=y", "--out"]
    command = [sys.executable, "-c", "from desenat_integrations.cli import app; app()", *arguments, "plain"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Numba needs an older NumPy") == 1

    assert CliRunner().invoke(app, [*arguments, str(tmp_path / "compiled")]).exit_code == 0
    sets = sorted((tmp_path / "compiled").glob("data_*.npy"))
    assert len(sets) == 1 + 15 * 5
    for file in sets:
        assert np.array_equal(np.load(tmp_path / "plain" / file.name), np.load(file))


def test_rows_of_the_wrong_width_are_refused():
    with torch.no_grad(), pytest.raises(RuntimeError, match="cannot be multiplied"):
        load_model("pretrained:modelnet40-open").classify_pooled(torch.rand(256, 500))


def test_torch_runs_where_numba_is_told_not_to_compile(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert backend.numba_or_torch(lambda: "numba", lambda: "torch") == "torch"


def test_brief_work_takes_torch_until_that_has_cost_as_much_as_loading_numba(monkeypatch):
    def engine():
        return backend.numba_or_torch(lambda: "numba", lambda: "torch")

    monkeypatch.setattr(backend, "perf_counter", count(step=0.4).__next__)
    monkeypatch.setattr(backend, "_patience", 1.0)
    with backend.brief_work():
        assert [engine() for _ in range(5)] == ["torch"] * 3 + ["numba"] * 2
    monkeypatch.setattr(backend, "_patience", 1.0)
    assert engine() == "numba"
    with backend.brief_work():
        assert engine() == "numba"


def test_a_kernel_compiles_where_it_cannot_be_cached(monkeypatch):
    def refuse(locator):
        raise PermissionError("read-only file system")

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert kernel(lambda x: x + 1)(2) == 3
