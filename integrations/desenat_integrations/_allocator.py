"""A setting for our own processes, which a library may not impose on its caller's."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each CPU step's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
        # The most that every version accepts.
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
