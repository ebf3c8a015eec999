import multiprocessing
import os
import threading

import pytest
import torch

from desenat_kernels import internals, threads


@pytest.fixture(params=["torch's threads", "new threads"])
def two_threads(request, monkeypatch):
    if request.param == "new threads":
        monkeypatch.setattr(threads, "openmp_parallel", lambda: None)
    elif internals.openmp_parallel() is None:
        pytest.skip("torch has no OpenMP that we can call")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("count", [0, 1, 2, 7, 1000])
@pytest.mark.parametrize("nanoseconds", [1, 300, 1e6])
def test_every_item_is_done_once(count, nanoseconds):
    done = []
    threads.share(lambda start, stop: done.extend(range(start, stop)), count, nanoseconds)
    assert sorted(done) == list(range(count))


@pytest.mark.usefixtures("two_threads")
def test_two_threads_work_at_once_and_the_helpers_error_reaches_the_caller():
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def work(start, stop):
        both.wait()
        if threading.get_ident() != caller:
            raise MemoryError("in the helper")

    with pytest.raises(MemoryError, match="in the helper"):
        threads.share(work, 2, 1e6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.usefixtures("two_threads")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    threads.share(lambda start, stop: None, 2, 1e6)
    child = multiprocessing.get_context("fork").Process(target=threads.share, args=(range, 2, 1e6))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
