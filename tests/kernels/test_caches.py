"""A cache serves a kernel again, until a file that the kernel draws on changes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import desenat_kernels

NUMBA = """
from desenat_kernels.simd import cached_jit
from desenat_trial.middle import VALUE

@cached_jit
def read():
    return VALUE

print(read(), bool(read.stats.cache_hits))
"""

TRITON = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from desenat_kernels.triton_jit import kernel
from desenat_trial import middle

@kernel
def write(out):
    tl.store(out, middle.VALUE)

compiled = triton.compile(triton.compiler.ASTSource(write, {"out": "*i32"}), target=GPUTarget("cuda", 80, 32))
print(*(value for value in ("12345", "54321") if value in compiled.asm["ttir"]))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script whose constant comes from two files away."""
    package = tmp_path / "desenat_trial"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from desenat_trial.spec import VALUE")
    caches = {"NUMBA_CACHE_DIR": str(tmp_path / "numba"), "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    script = tmp_path / "script.py"

    def run(source, value):
        if not script.exists():
            script.write_text(source)
        (package / "spec.py").write_text(f"VALUE = {value}")
        environment = os.environ | caches | {"TRITON_INTERPRET": "0"}
        return subprocess.check_output([sys.executable, "-B", script], env=environment, text=True).strip()

    return run


@pytest.mark.slow
def test_numba(run):
    assert [run(NUMBA, value) for value in (1, 1, 2)] == ["1 False", "1 True", "2 False"]


@pytest.mark.slow
def test_triton(run):
    assert [run(TRITON, value) for value in (12345, 54321)] == ["12345", "54321"]


def test_every_launched_kernel_is_keyed_on_its_sources():
    for file in Path(desenat_kernels.__file__).parent.rglob("*.py"):
        source = file.read_text("utf-8")
        launched = set(re.findall(r"(\w+)\[.+\]\(", source))
        assert not launched & set(re.findall(r"@triton\.jit.*\ndef (\w+)", source)), f"use @kernel in {file}"
