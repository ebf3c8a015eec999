"""A bound launch, with stand-ins for CUDA tensors and for Triton: the interpreter never reaches this path."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from desenat_kernels.launching import Launcher


def pointer(address):
    return SimpleNamespace(data_ptr=lambda: address, get_device=lambda: 1, is_cuda=True, dtype=torch.float32)


@pytest.fixture
def gpu(monkeypatch):
    """Records each launch as (whether the kernel assumes alignment, grid, arguments)."""
    gpu = SimpleNamespace(current=1, launches=[], switches=0)

    def device_of(tensor):
        gpu.switches += 1
        return nullcontext()

    class Compiled:
        def __init__(self, aligned):
            self.aligned = aligned

        def __getitem__(self, grid):
            return lambda *arguments: gpu.launches.append((self.aligned, grid[0], arguments))

    class Kernel:
        def __getitem__(self, grid):
            def launch(*arguments, num_warps):
                compiled = Compiled(arguments[2].data_ptr() % 16 == 0)
                compiled[grid](*arguments)
                return compiled

            return launch

    monkeypatch.setattr(torch.cuda, "current_device", lambda: gpu.current)
    monkeypatch.setattr(torch.cuda, "device_of", device_of)
    gpu.launch = Launcher(Kernel()).bind(7, 4, (5, 0.5), (True,))
    return gpu


def test_alignment_picks_the_kernel(gpu):
    expected = []
    for size, address in enumerate([4, 32, 48, 20, 64]):
        pointers = pointer(16), None, pointer(address)
        gpu.launch(pointers, (size,))
        expected.append((address % 16 == 0, 7, (*pointers, size, 5, 0.5, True)))
    assert gpu.launches == expected


def test_the_device_is_switched_unless_it_is_current(gpu):
    switches = []
    for gpu.current in [0, 1, 1, 0, 1]:
        gpu.launch((pointer(16), None, pointer(32)))
        switches.append(gpu.switches)
    assert switches == [1, 2, 2, 3, 3]
