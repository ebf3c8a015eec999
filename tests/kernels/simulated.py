"""For the PTX simulator's `--script`: the tests that are marked `simulated`."""

import sys

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main(["-q", "-m", "simulated", "tests/kernels"]))
