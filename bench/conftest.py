"""Every benchmark times one variant of a case; `python -m bench.tables` sets each beside the case's "ours"."""

import pytest


@pytest.fixture
def timed(benchmark):
    def run(function, *, case, variant, rounds=None, **figures):
        """Time `function()` on the CPU. Give `rounds` for a slow one. `figures` are stored with the time."""
        benchmark.group = case
        benchmark.extra_info.update(variant=variant, **figures)
        if rounds is not None:
            return benchmark.pedantic(function, rounds=rounds)
        function()
        return benchmark(function)

    return run
