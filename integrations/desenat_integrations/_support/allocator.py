"""A setting for our own processes, which a library may not impose on its caller's."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_NEVER = -1


def keep_freed_memory() -> None:
    """Stop glibc from returning each CPU step's activations to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _NEVER)
        # Otherwise every block of over 32 MB is mapped afresh.
        libc.mallopt(_MMAP_MAX, 0)
