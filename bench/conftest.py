"""Each benchmark times our code beside its peers, and gives rows of the table that ends the run."""

import os
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import pytest
import torch
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from bench import speed_table

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
MEASURED = pytest.StashKey[dict]()
# Two threads should keep this share of the ratio that one has.
KEPT_ON_TWO = 0.8


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long benchmarks")
    parser.addoption("--hold-targets", action="store_true", help="fail a benchmark that misses its target")
    parser.addoption("--cpu-time", action="store_true", help="on a busy machine: time one thread's CPU time")
    parser.addoption("--release", type=Path, help="a worktree of 0448c8f, to time the training step against")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a benchmark that runs only with --long")
    config.stash[MEASURED] = {}
    # Its own table would give the time of a round, which is ours and the peers' together.
    config.option.benchmark_quiet = True
    if config.option.benchmark_only:
        # Neither the tests nor the scripts here need importing.
        config.option.doctestmodules = False
        if config.args_source is config.ArgsSource.TESTPATHS:
            config.args = [str(Path(__file__).parent)]


def pytest_collection_modifyitems(config, items):
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def _cpu_time():
    """With that of the child processes that have ended."""
    return process_time() + os.times().children_user + os.times().children_system


@pytest.fixture
def compare(benchmark, pytestconfig):
    def run(case, ours, peers, *, target=None, rounds, calls=1, warm_up=True, cpu_time=True):
        """Time `ours` and the named `peers` by turns, so that a machine that drifts slows them all alike.

        A turn is `calls` calls. A peer may be a list, one for each of its settings, of which the best counts.
        The `target` is for the fastest peer's time over ours. `cpu_time` says whether that can be taken.
        """
        clock = _cpu_time if cpu_time and pytestconfig.getoption("cpu_time") else perf_counter
        named = {"ours": ours} | peers
        turns = [
            (name, function, [])
            for name, each in named.items()
            for function in (each if isinstance(each, list) else [each])
        ]

        def one_round():
            for _, function, times in turns:
                start = clock()
                for _ in range(calls):
                    function()
                times.append((clock() - start) / calls)

        for _, function, _ in turns * warm_up:
            function()
        benchmark.pedantic(one_round, rounds=rounds)
        seconds = {name: min(median(times) for each, _, times in turns if each == name) for name in named}
        pytestconfig.stash[MEASURED][case] = {"in_turn": seconds, "target": target}
        if target is not None and pytestconfig.getoption("hold_targets"):
            assert speed_table.ratio(seconds) >= target

    return run


def _on_threads(count):
    if count > CORES:
        pytest.skip(f"needs {count} cores")
    before = torch.get_num_threads()
    # A peer may have its own copy of OpenMP, which must be loaded by now.
    with pytest.importorskip("threadpoolctl").threadpool_limits(count):
        torch.set_num_threads(count)
        yield count
    torch.set_num_threads(before)


@pytest.fixture
def one_thread():
    yield from _on_threads(1)


@pytest.fixture(params=[1, 2], ids=["one_thread", "two_threads"])
def threads(request):
    yield from _on_threads(request.param)


@pytest.fixture
def compare_on_threads(threads, compare, pytestconfig):
    def run(case, ours, peers, *, target, keeps_ratio=True, **timing):
        """`compare` on one thread, and then on two, which should keep most of the ratio."""
        on_one = f"{case}, one thread"
        if threads == 2 and keeps_ratio and (measured := pytestconfig.stash[MEASURED].get(on_one)):
            target = max(target, KEPT_ON_TWO * speed_table.ratio(measured["in_turn"]))
        case = on_one if threads == 1 else f"{case}, two threads"
        compare(case, ours, peers, target=target, cpu_time=threads == 1, **timing)

    return run


@pytest.fixture
def compare_on_gpu(cuda, compare):
    def run(case, ours, peers, *, target=None, replayed=False, calls=20):
        """`compare` as a loop makes the calls, or `replayed` from a CUDA graph, which leaves the host out."""

        def turn(function):
            function()
            loop = partial(_repeat, function, calls)
            if replayed:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    loop()
                loop = graph.replay
            return lambda: (loop(), torch.cuda.synchronize())

        case = f"GPU: {case}, {calls} calls{' from a CUDA graph' * replayed}"
        compare(
            case, turn(ours), {name: turn(peer) for name, peer in peers.items()}, target=target, rounds=15
        )

    return run


def _repeat(function, times):
    for _ in range(times):
        function()


@pytest.fixture
def compare_scaling(compare):
    def run(case, large, small, *, most, **timing):
        """Ten times the work should take at `most` so many times as long."""
        peer = {"a tenth of it, ten times": partial(_repeat, small, 10)}
        compare(case, large, peer, target=10 / most, **timing)

    return run


def _benchmarks(config):
    return [{"group": case, "extra_info": figures} for case, figures in config.stash[MEASURED].items()]


def pytest_benchmark_update_json(config, output_json):
    """Only what the table needs, so that the file can be kept in results/."""
    found = output_json["machine_info"]
    packages = {name: version(name) for name in ("torch", "numba", "numpy")}
    machine = {
        "cpu": {"brand_raw": found["cpu"].get("brand_raw", found["machine"])},
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "clock": "CPU time" if config.getoption("cpu_time") else "wall time",
        "versions": {"Python": found["python_version"], **packages},
    }
    output_json.clear()
    output_json.update(machine_info=machine, benchmarks=_benchmarks(config))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if rows := list(speed_table.rows(_benchmarks(config))):
        terminalreporter.section("ours beside each peer: a ratio is the peer's time over ours")
        table = Table(*rows[0], box=SIMPLE_HEAD)
        for row in rows:
            table.add_row(*row.values())
        console = Console(width=160, markup=False)
        with console.capture() as captured:
            console.print(table)
        terminalreporter.write(captured.get())
