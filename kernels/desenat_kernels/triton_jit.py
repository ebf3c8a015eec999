"""`triton.jit` for the kernels that are launched. The functions that they call use `triton.jit` itself."""

from collections.abc import Callable
from functools import partial
from typing import Any

import triton

from desenat_kernels.sources import source_digest


class Kernel(triton.JITFunction):
    @property
    def cache_key(self) -> str:
        return super().cache_key + source_digest(self.fn.__code__.co_filename)

    def run(self, *arguments: Any, enable_fp_fusion: bool = True, **options: Any) -> Any:
        # Left unsaid, it depends on Triton's version, and 3.9 warns.
        return super().run(*arguments, enable_fp_fusion=enable_fp_fusion, **options)


def kernel(function: Callable[..., None] | None = None, **options: Any) -> Any:
    """As `triton.jit`, but the cache notices any edit to the kernel's file or to what that imports."""
    if function is None:
        return partial(kernel, **options)
    jitted = triton.jit(function, **options)
    # The interpreter has another type, and no cache.
    return Kernel(function, **options) if isinstance(jitted, triton.JITFunction) else jitted
