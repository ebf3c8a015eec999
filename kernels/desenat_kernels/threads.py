"""Threads for the numba kernels, which are serial and release the GIL.

numba's own parallel layers break forked DataLoader workers.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

# With less work than this for each, starting threads costs more than it saves.
_NANOSECONDS_A_THREAD = 400_000


def thread_count(nanoseconds: float) -> int:
    """How many of torch's threads are worth starting, for work that takes one about this long."""
    return max(1, min(torch.get_num_threads(), int(nanoseconds) // _NANOSECONDS_A_THREAD))


def share(work: Callable[[int, int], object], count: int, nanoseconds: float) -> None:
    """Call `work(start, stop)` on ranges that cover `count` items, each of which takes about this long."""
    threads = min(thread_count(count * nanoseconds), count)
    if threads <= 1:
        work(0, count)
        return
    # Several ranges a thread, since some items take longer than others.
    parts = min(count, 4 * threads)
    ranges = iter([(count * part // parts, count * (part + 1) // parts) for part in range(parts)])

    def drain() -> None:
        for start, stop in ranges:
            work(start, stop)

    # A pool that outlived the call would be dead in a forked child.
    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(drain) for _ in range(threads - 1)]
        drain()
        for other in others:
            other.result()
