"""Every private call into torch. Each has a test in tests/kernels/test_internals.py."""

import ctypes
import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as modules
from torch.nn.modules.batchnorm import _BatchNorm

_PLAIN_TYPES = (Tensor, nn.Parameter)
_FIRST_PROCESS = os.getpid()

AnyBatchNorm = _BatchNorm
# Unlike `torch.compiler.disable`, this does not load the compiler on import.
uncompiled = torch._disable_dynamo


def in_func_transform() -> bool:
    """Whether `torch.func` is at work, as in `vmap` or `grad`."""
    return torch._C._are_functorch_transforms_active()


def has_tangent(*tensors: Tensor | None) -> bool:
    """Whether forward-mode AD follows any of these."""
    return any(x is not None and forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def is_plain(*tensors: Tensor | None) -> bool:
    """Whether these tensors can be read directly: nothing traces, batches or wraps the ops on them."""
    if (
        torch.compiler.is_compiling()
        or in_func_transform()
        or torch._C._len_torch_dispatch_stack()
        or torch.jit.is_tracing()
        or forward_ad._current_level >= 0
    ):
        return False
    return all(x is None or (type(x) in _PLAIN_TYPES and torch._C._has_storage(x)) for x in tensors)


def is_watched(module: nn.Module) -> bool:
    """Whether a hook, or a replaced `forward`, would see a call of this module."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def mark_dynamic(tensor: Tensor, axis: int) -> None:
    """Ask the compiler for one graph that serves every size of this axis."""
    torch._dynamo.maybe_mark_dynamic(tensor, axis)


def assert_on_device(condition: Tensor, message: str) -> None:
    """An assertion that does not wait for a GPU, and that can be compiled."""
    torch._assert_async(condition, message)


def sample_dirichlet(concentration: Tensor, generator: torch.Generator | None) -> Tensor:
    """`torch.distributions` calls this too, but takes no generator."""
    return torch._sample_dirichlet(concentration, generator=generator)


def openmp_parallel() -> Callable[..., object] | None:
    """`GOMP_parallel(function, data, threads, flags)` of the OpenMP that torch uses, if it can be called.

    In a forked child it would wait for ever for its parent's threads.
    """
    return _find_openmp_parallel() if os.getpid() == _FIRST_PROCESS else None


@cache
def _find_openmp_parallel() -> Callable[..., object] | None:
    # A symbol is also looked for in the libraries that this one is linked to.
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
