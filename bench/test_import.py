"""What `import desenat_aug` adds to `import torch`."""

import subprocess
import sys
from statistics import median

SCRIPT = (
    "import torch, time; start = time.perf_counter(); import desenat_aug; print(time.perf_counter() - start)"
)


def test_import(timed, benchmark):
    seconds = []
    timed(
        lambda: seconds.append(float(subprocess.check_output([sys.executable, "-c", SCRIPT]))),
        case="import desenat_aug, after torch",
        variant="ours",
        rounds=5,
    )
    benchmark.extra_info["seconds"] = median(seconds)
