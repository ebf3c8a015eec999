"""The command's allocator setting, by the page faults that it saves."""

import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource, sys
from desenat_integrations._support.allocator import keep_freed_memory

if sys.argv[1] == "keep":
    keep_freed_memory()
b"x" * 2**27
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(4):
    b"x" * 2**27
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.slow
def test_large_blocks_are_reused():
    kept, usual = (int(subprocess.check_output([sys.executable, "-c", PROGRAM, how])) for how in ("keep", ""))
    assert 10 * kept < usual
