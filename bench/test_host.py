"""The host's work for a call of the Triton loss and view, beside the first release's. See host_work.py."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RELEASE = "24b4bed"


@pytest.fixture(scope="module")
def timers(tmp_path_factory):
    """For this tree and the release, a function that times a named case in a process of its own."""
    folder = tmp_path_factory.mktemp("release")
    archive = ["git", "archive", "--output", folder / "release.zip", RELEASE, "desenat_aug", "kernels"]
    if subprocess.run(archive, cwd=ROOT).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    shutil.unpack_archive(folder / "release.zip", folder)
    with ExitStack() as stack:
        yield {name: start(root, stack) for name, root in {"ours": ROOT, "released": folder}.items()}


def start(root, stack):
    environment = os.environ | {"PYTHONPATH": f"{root}{os.pathsep}{root / 'kernels'}", "PYTHONUTF8": "1"}
    environment |= {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    child = subprocess.Popen([sys.executable, ROOT / "bench/host_work.py"], env=environment, **pipes)
    stack.enter_context(child)
    assert Path(child.stdout.readline()).parents[1] == root

    def seconds(case):
        print(case, file=child.stdin, flush=True)
        return float(child.stdout.readline())

    return seconds


def ratio(timed_in_turn, timers, case):
    variants = {name: partial(timer, case) for name, timer in timers.items()}
    seconds = timed_in_turn(variants, case=f"host's work, {case}", rounds=31, self_timed=True)
    return seconds["released"] / seconds["ours"]


@pytest.mark.parametrize(
    "case", ["loss 32×40, forward", "loss 256×1000, forward", "view 32×1024", "filter 32×1024"]
)
def test_at_most_half_the_releases(timed_in_turn, timers, case):
    assert ratio(timed_in_turn, timers, case) >= 2


@pytest.mark.parametrize(
    "case", ["loss 32×40, forward and backward", "loss 256×1000, forward and backward", "view with its draws"]
)
def test_less_with_torchs_own_work(timed_in_turn, timers, case):
    """These include autograd's engine or torch's random draws, which are the same on both sides."""
    assert ratio(timed_in_turn, timers, case) > 1
