"""Benchmarks time the variants of a case; `python -m bench.tables` sets each beside its "ours"."""

import os
import subprocess
import sys
import tracemalloc
from itertools import accumulate
from statistics import median
from time import perf_counter

import pytest
import torch


@pytest.fixture
def timed(benchmark):
    def run(function, *, case, variant, rounds=None, memory=False, **figures):
        """Time `function()` on the CPU. Give `rounds` for a slow one. `figures` are stored with the time."""
        benchmark.group = case
        benchmark.extra_info.update(variant=variant, **figures)
        if memory:
            function()
            benchmark.extra_info["peak_bytes"] = _peak_bytes(function)
        if rounds is not None:
            return benchmark.pedantic(function, rounds=rounds)
        function()
        return benchmark(function)

    return run


@pytest.fixture
def timed_in_turn(benchmark):
    def run(variants, *, case, rounds, calls=1, self_timed=False):
        """Time named functions by turns, so that a machine whose speed drifts slows them all alike.

        A turn is `calls` calls. A `self_timed` function returns its own seconds. Returns the medians.
        """
        seconds = {name: [] for name in variants}

        def one_round():
            for name, function in variants.items():
                start = perf_counter()
                for _ in range(calls - 1):
                    function()
                result = function()
                seconds[name].append(result if self_timed else (perf_counter() - start) / calls)
                del result

        benchmark.group = case
        benchmark.pedantic(one_round, rounds=rounds)
        benchmark.extra_info["in_turn"] = {name: median(times) for name, times in seconds.items()}
        return benchmark.extra_info["in_turn"]

    return run


@pytest.fixture
def check_first_call(timed_in_turn, tmp_path):
    def run(script, *, case):
        """Run a script that prints its seconds, numba's import included: with an empty cache, then again."""

        def first_call():
            environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
            return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

        variants = {"without numba's cache": first_call, "ours": first_call}
        seconds = timed_in_turn(variants, case=f"First call of a process, {case}", rounds=1, self_timed=True)
        assert seconds["ours"] < seconds["without numba's cache"] / 2

    return run


@pytest.fixture
def timed_on_gpu(benchmark):
    def run(function, *, case, variant, replay=True, moved_bytes=None):
        """Time `function()` as a loop calls it, and replayed from a CUDA graph, which leaves the host out."""
        function()
        if benchmark.disabled:
            return benchmark(function)
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        calls = 20 if _device_seconds(function) < 2e-3 else 2
        figures = {"peak_bytes": torch.cuda.max_memory_allocated() - held, "moved_bytes": moved_bytes}

        def loop():
            for _ in range(calls):
                function()

        if replay:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                loop()
            figures["replay_seconds"] = median(_device_seconds(graph.replay) for _ in range(9)) / calls
            del graph
        benchmark.group = case
        benchmark.extra_info.update(variant=variant, calls=calls, **figures)
        return benchmark.pedantic(lambda: (loop(), torch.cuda.synchronize()), rounds=15, warmup_rounds=2)

    return run


def _device_seconds(function):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    function()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def _peak_bytes(function):
    """The peak of torch's allocations plus the peak of Python's and NumPy's."""
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        function()
        others = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return others + max(
        accumulate((event.nbytes() for event in events if event.name() == "[memory]"), initial=0)
    )


def pytest_benchmark_update_machine_info(machine_info):
    from importlib.metadata import version

    machine_info["threads"] = torch.get_num_threads()
    machine_info["gpu"] = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    machine_info["versions"] = {name: version(name) for name in ("torch", "triton", "numba", "numpy")}
