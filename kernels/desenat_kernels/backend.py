"""Which implementation of an op runs.

An op's folder has a module for each engine, `triton_kernels`, `numba_kernels` and `reference` (plain torch),
with the same functions in each. The first two are imported late, as their compilers are slow to import and
may be absent.
"""

import os
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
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
    """Whether numba handles `tensor`. A compiler cannot trace it, so it runs only inside a registered op."""
    return (
        backend == "auto"
        and tensor.is_cpu
        and not torch.compiler.is_compiling()
        and not forces_torch(backend)
        and "numba_kernels" not in _failed
        and _numba_loads()
    )


@cache
def _numba_loads() -> bool:
    try:
        return _HAS_NUMBA and not import_module("numba").config.DISABLE_JIT
    except Exception as error:  # as when another package has brought a NumPy that this numba refuses
        _give_up("numba_kernels", error)
        return False


def dispatch(package: str, function: str, backend: str, first: Tensor, *rest: Any) -> Any:
    """Call `function(first, *rest)` of the engine in `package` that handles `first`."""
    if use_triton(backend, first):
        engine = "triton_kernels"
    elif use_numba(backend, first):
        engine = "numba_kernels"
    else:
        return getattr(_load(package, "reference"), function)(first, *rest)
    try:
        # Triton launches on the current GPU, not on the tensor's.
        with torch.cuda.device_of(first):
            return getattr(_load(package, engine), function)(first, *rest)
    # A failed build has no one type: it may come from LLVM, ptxas, gcc, the driver or a read-only cache.
    except Exception as error:
        if backend == "triton" or isinstance(error, (torch.OutOfMemoryError, MemoryError)):
            raise
        # Bad input raises here too, and so is not held against the engine.
        result = getattr(_load(package, "reference"), function)(first, *rest)
        _give_up(engine, error)
        return result


def numba_or_torch(kernel: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """`dispatch`'s fallback, for a loop that is no op of its own. Ask `use_numba` first."""
    try:
        return kernel()
    except MemoryError:
        raise
    except Exception as error:
        result = plain()
        _give_up("numba_kernels", error)
        return result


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
