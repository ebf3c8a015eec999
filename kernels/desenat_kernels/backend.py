"""Which implementation of an op runs."""

import os
import shutil
import sysconfig
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from desenat_kernels.checks import check_choice

Backend = Literal["auto", "torch", "triton"]

_HAS_TRITON = find_spec("triton") is not None
_HAS_NUMBA = find_spec("numba") is not None
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# `os.environ` raises twice to find that a name is unset, which is a tenth of the host's work for an op.
_ENVIRONMENT, _VARIABLE = os.environ._data, os.environ.encodekey("DESENAT_BACKEND")  # type: ignore[attr-defined]


def check_backend(backend: str) -> None:
    check_choice("backend", backend, ("auto", "torch", "triton"))


def forces_torch(backend: Backend) -> bool:
    """Whether the caller, or `DESENAT_BACKEND`, asks for plain torch."""
    if backend != "auto":
        check_backend(backend)
        return backend == "torch"
    if _VARIABLE not in _ENVIRONMENT:
        return False
    setting = os.environ.get("DESENAT_BACKEND") or "auto"
    check_choice("DESENAT_BACKEND", setting, ("auto", "torch"))
    return setting == "torch"


def in_func_transform() -> bool:
    """Whether `torch.func` is at work, as in `vmap` or `grad`. It can follow plain torch alone."""
    return not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether these tensors can be read directly: nothing traces, batches or wraps the ops on them."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or forward_ad._current_level >= 0
    ):
        return False
    for tensor in tensors:
        if tensor is not None and not (type(tensor) in _PLAIN_TYPES and torch._C._has_storage(tensor)):
            return False
    return True


def use_triton(backend: Backend, tensor: Tensor) -> bool:
    """Whether Triton handles `tensor`. `"triton"` raises where it cannot; it never falls back."""
    if backend != "triton":
        return not forces_torch(backend) and tensor.is_cuda and _HAS_TRITON and _triton_can_build()
    if not _HAS_TRITON:
        raise ImportError('backend="triton" needs Triton: pip install "desenat-aug[triton]"')
    if not tensor.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError(
            f'backend="triton" needs CUDA tensors, got one on {tensor.device}. '
            "To run on a CPU, set TRITON_INTERPRET=1 before Python starts."
        )
    return True


def _triton_can_build() -> bool:
    return _has_build_tools()


# As `torch.compiler.assume_constant_result`, which would load the compiler on import.
_triton_can_build._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _has_build_tools() -> bool:
    """Triton builds a C extension before its first launch, and slim images lack the tools. Warns once."""
    if os.name == "nt":  # Triton's port finds a compiler in its own way
        return True
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        missing = "a C compiler (install gcc, or set CC)"
    elif not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        missing = "Python's C headers (install python3-dev)"
    else:
        return True
    warnings.warn(f"Triton needs {missing}, so plain torch runs instead, which is slower", stacklevel=1)
    return False


def _numba_can_compile() -> bool:
    return _numba_works()


_numba_can_compile._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def _numba_works() -> bool:
    """Another package may have brought a numba that refuses this NumPy. Warns once."""
    try:
        return not import_module("numba").config.DISABLE_JIT
    except (ImportError, OSError) as error:
        warnings.warn(f"numba failed to load, so plain torch runs instead: {error}", stacklevel=1)
        return False


def choose_engine(backend: Backend, tensor: Tensor) -> str:
    """For an op that has all three: the name of the module that handles `tensor`."""
    if use_triton(backend, tensor):
        return "triton_kernels"
    if _HAS_NUMBA and tensor.is_cpu and not forces_torch(backend) and _numba_can_compile():
        return "numba_kernels"
    return "reference"


@cache
def lazy_module(name: str) -> ModuleType:
    """A module of this package that imports Triton or numba, which is slow to import and may be absent."""
    return import_module(f"desenat_kernels.{name}")
