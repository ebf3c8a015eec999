"""Launching a Triton kernel with little work on the host. At training sizes that work is most of the time."""

from typing import Any

import torch
from torch import Tensor


def power_of_two(number: int) -> int:
    """The smallest power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()


class Launcher:
    """Launches a kernel whose arguments are pointers, then numbers, then constants.

    Triton looks the compiled kernel up anew on every call. This remembers it by what Triton specialises on:
    each pointer's dtype and alignment, and each integer's width and whether it is 1 or a multiple of 16.
    """

    def __init__(self, kernel: Any, *, asserts: bool = False) -> None:
        self._kernel = kernel
        self._options = {"debug": True, "sanitize_overflow": False} if asserts else {}
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(
        self,
        programs: int,
        warps: int,
        pointers: tuple[Any, ...],
        numbers: tuple[int | float, ...],
        constants: tuple[Any, ...],
    ) -> None:
        first: Tensor = pointers[0]
        key = (
            first.get_device(),
            warps,
            constants,
            *[None if tensor is None else (tensor.dtype, tensor.data_ptr() & 15) for tensor in pointers],
            *[(n == 1, not n & 15, n >> 31) for n in numbers if isinstance(n, int)],
        )
        compiled = self._compiled.get(key)
        # Triton launches on the current GPU, not on the tensor's.
        with torch.cuda.device_of(first):
            if compiled is not None:
                compiled[programs, 1, 1](*pointers, *numbers, *constants)
                return
            launch = self._kernel[(programs,)]
            compiled = launch(*pointers, *numbers, *constants, num_warps=warps, **self._options)
        if first.is_cuda:  # the interpreter compiles nothing
            self._compiled[key] = compiled
