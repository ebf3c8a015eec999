"""Which implementation of an op runs.

An op's folder has a module for each engine, `triton_kernels`, `numba_kernels` and `reference` (plain torch),
with the same functions in each. The first two are imported late, as their compilers are slow to import and
may be absent.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter
from types import ModuleType
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from desenat_kernels.checks import check_choice
from desenat_kernels.internals import has_tangent, in_func_transform

Backend = Literal["auto", "torch", "triton"]
Result = TypeVar("Result")

_HAS_TRITON = find_spec("triton") is not None
_HAS_NUMBA = find_spec("numba") is not None
# The engines that have failed in this process. "auto" does not try them again.
_failed: set[str] = set()
# The seconds that brief work may still spend in plain torch. Loading numba and its cache takes about one.
_patience = 1.0
_brief = ContextVar("brief", default=False)


def check_backend(backend: str) -> None:
    check_choice("backend", backend, ("auto", "torch", "triton"))


def forces_torch(backend: str) -> bool:
    """Whether the caller, or `DESENAT_BACKEND`, asks for plain torch."""
    if backend != "auto":
        check_backend(backend)
        return backend == "torch"
    setting = os.environ.get("DESENAT_BACKEND") or "auto"
    check_choice("DESENAT_BACKEND", setting, ("auto", "torch"))
    return setting == "torch"


def needs_torch(backend: str, *inputs: Tensor | None) -> bool:
    """Whether `torch.func` or forward-mode AD follows these inputs. Neither can see into a kernel."""
    followed = in_func_transform() or has_tangent(*inputs)
    if followed and backend == "triton":
        raise ValueError('backend="triton" cannot run under torch.func or forward-mode AD: use "auto"')
    return followed


def use_triton(backend: str, tensor: Tensor) -> bool:
    """Whether Triton handles `tensor`. `"triton"` raises where it cannot; it never falls back."""
    if backend != "triton":
        check_backend(backend)
        return _triton_supports(tensor) and not forces_torch(backend) and "triton_kernels" not in _failed
    if not _HAS_TRITON:
        raise ImportError('backend="triton" needs Triton, which comes with torch\'s CUDA builds for Linux')
    if not tensor.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f'backend="triton" needs CUDA tensors, got one on {tensor.device}. '
            "To run on a CPU, set TRITON_INTERPRET=1 before Python starts."
        )
    return True


def _triton_supports(tensor: Tensor) -> bool:
    # torch's own compiler draws the line at the same compute capability.
    return _HAS_TRITON and tensor.is_cuda and torch.cuda.get_device_capability(tensor.device)[0] >= 7


def use_numba(backend: str, tensor: Tensor) -> bool:
    """Whether `tensor` is for numba. A compiler cannot trace it, so it runs only inside a registered op."""
    return (
        backend == "auto"
        and tensor.is_cpu
        and _HAS_NUMBA
        and not torch.compiler.is_compiling()
        and not forces_torch(backend)
        and "numba_kernels" not in _failed
    )


def dispatch(package: str, function: str, backend: str, first: Tensor, *rest: Any) -> Any:
    """Call `function(first, *rest)` of the engine in `package` that handles `first`."""

    def call(engine: str = "reference") -> Any:
        return getattr(_load(package, engine), function)(first, *rest)

    if use_triton(backend, first):
        kernel = partial(call, "triton_kernels")
        # Triton launches on the current GPU, not on the tensor's.
        with torch.cuda.device_of(first):
            return kernel() if backend == "triton" else _attempt("triton_kernels", kernel, call)
    return numba_or_torch(partial(call, "numba_kernels"), call) if use_numba(backend, first) else call()


def numba_or_torch(kernel: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """Run a numba kernel, or else its equal in plain torch. Ask `use_numba` first."""
    global _patience
    if _patience > 0 and _brief.get():
        start = perf_counter()
        result = plain()
        _patience -= perf_counter() - start
        return result
    _patience = 0
    return _attempt("numba_kernels", lambda: kernel() if _numba_compiles() else plain(), plain)


def compiled_if_possible(loop: Callable[..., Result]) -> Callable[..., Result]:
    """For a loop over NumPy arrays that has no form in torch. Where numba does not run, Python does."""
    compiled = cache(lambda: import_module("desenat_kernels.simd").cached_jit(loop))

    def run(*arguments: Any) -> Result:
        if not use_numba("auto", torch.empty(0, device="cpu")):
            return loop(*arguments)
        return numba_or_torch(lambda: compiled()(*arguments), lambda: loop(*arguments))

    return run


@contextmanager
def brief_work(is_brief: bool = True) -> Iterator[None]:
    """Use plain torch in place of numba, until that has taken as long as numba takes to load."""
    token = _brief.set(is_brief)
    try:
        yield
    finally:
        _brief.reset(token)


def define_op(name: str) -> Callable[[Callable[..., Any]], Any]:
    """As `torch.library.custom_op`, whose first call would spend over a second importing the compiler.

    Give the op to `torch.library.register_fake` and `torch.library.register_autograd`.
    """

    def define(function: Callable[..., Any]) -> Any:
        schema = torch.library.infer_schema(function, mutates_args=())
        torch.library.define(f"desenat::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
        torch.library.impl(f"desenat::{name}", "default", function)
        return getattr(torch.ops.desenat, name).default

    return define


def _attempt(engine: str, kernel: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    try:
        return kernel()
    except (torch.OutOfMemoryError, MemoryError):
        raise
    # A failed build has no one type: it may come from LLVM, ptxas, gcc, the driver or a read-only cache.
    except Exception as error:
        # Bad input raises here too, and so is not held against the engine.
        result = plain()
        _give_up(engine, error)
        return result


@cache
def _numba_compiles() -> bool:
    """It raises where another package has brought a NumPy that this numba refuses."""
    return not import_module("numba").config.DISABLE_JIT


@cache
def _load(package: str, engine: str) -> ModuleType:
    return import_module(f"{package}.{engine}")


def _give_up(engine: str, error: Exception) -> None:
    if engine in _failed:
        return
    warnings.warn(
        f"{engine.replace('_', ' ')} failed, so plain torch runs instead, which is slower. "
        f"{type(error).__name__}: {error}",
        stacklevel=1,
    )
    _failed.add(engine)
