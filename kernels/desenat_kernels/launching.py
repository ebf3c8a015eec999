"""Launching a Triton kernel with little work on the host. At training sizes that work is most of the time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Launch = Callable[..., None]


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
    ) -> Any:
        """Launch, and return the compiled kernel. The interpreter has none."""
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
                return compiled
            launch = self._kernel[(programs,)]
            compiled = launch(*pointers, *numbers, *constants, num_warps=warps, **self._options)
        if not first.is_cuda:
            return None
        self._compiled[key] = compiled
        return compiled

    def bind(self, programs: int, warps: int, numbers: tuple[Any, ...], constants: tuple[Any, ...]) -> Launch:
        """One launch, to repeat with no look-up on any tensors that have the first ones' dtypes and device.

        It takes the pointers, and then any numbers that go before `numbers`. Those must be 32-bit integers
        that the kernel does not specialise on.
        """
        rest = (*numbers, *constants)
        run: Any = None
        device = -1

        def launch(pointers: tuple[Any, ...], varying: tuple[int, ...] = ()) -> None:
            nonlocal run, device
            addresses = 0
            for tensor in pointers:
                if tensor is not None:
                    addresses |= tensor.data_ptr()
            aligned = not addresses & 15
            if aligned and run is not None and torch.cuda.current_device() == device:
                run(*(pointers + varying + rest))
                return
            compiled = self(programs, warps, pointers, varying + numbers, constants)
            if aligned and compiled is not None and torch.cuda.current_device() == pointers[0].get_device():
                device, run = pointers[0].get_device(), compiled[programs, 1, 1]

        return launch
