"""Threads for the numba kernels, which are serial and release the GIL.

numba's own parallel layers break forked DataLoader workers. So work goes to torch's OpenMP threads where it
can: after each of torch's ops they spin for milliseconds, on the cores that new threads would need.
"""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from desenat_kernels.internals import openmp_parallel

# With less work than this for each, a thread costs more than it saves: a new one, and one of torch's.
_NANOSECONDS_A_THREAD, _NANOSECONDS_A_TEAM_THREAD = 400_000, 100_000
_MOST_RANGES_A_THREAD = 16
_TeamFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_this_thread = threading.local()


def thread_count(nanoseconds: float) -> int:
    """How many of torch's threads are worth starting, for work that takes one about this long."""
    return max(1, min(torch.get_num_threads(), int(nanoseconds) // _NANOSECONDS_A_THREAD))


def share(work: Callable[[int, int], object], count: int, nanoseconds: float) -> None:
    """Call `work(start, stop)` on ranges that cover `count` items, each of which takes about this long."""
    total, team = count * nanoseconds, torch.get_num_threads()
    # The whole team or none of it, as OpenMP ends the threads that a smaller team leaves over.
    parallel = openmp_parallel() if 1 < team <= total / _NANOSECONDS_A_TEAM_THREAD else None
    threads = min(team if parallel else thread_count(total), count)
    if threads <= 1:
        work(0, count)
        return
    # Several ranges a thread where they are long enough, since some items take longer than others.
    each = min(max(int(total / threads / _NANOSECONDS_A_THREAD), 1), _MOST_RANGES_A_THREAD)
    parts = min(count, each * threads)
    ranges = iter([(count * part // parts, count * (part + 1) // parts) for part in range(parts)])
    errors: list[BaseException] = []

    def drain(_: object = None) -> None:
        try:
            if parallel and not hasattr(_this_thread, "state"):
                # Held for good, or Python would make and free a state for each call from an OpenMP thread.
                _this_thread.state = ctypes.pythonapi.PyGILState_Ensure()
            for start, stop in ranges:
                work(start, stop)
        except BaseException as error:  # it cannot pass through C
            errors.append(error)
            list(ranges)

    if parallel:
        parallel(_TeamFunction(drain), None, team, 0)
        drain()  # in case an interrupt came before the `try`, and ctypes dropped it
    else:
        # A pool that outlived the call would be dead in a forked child.
        with ThreadPoolExecutor(threads - 1) as pool:
            for _ in range(threads - 1):
                pool.submit(drain)
            drain()
    if errors:
        raise errors[0]
