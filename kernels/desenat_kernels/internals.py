"""Every private call into torch. Each has a test in tests/kernels/test_internals.py."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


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
