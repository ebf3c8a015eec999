import re
import subprocess
import sys
from functools import partial

import pytest
import torch

from desenat_kernels import ball_query, knn

# A matrix of these distances alone would take 1.2 GB.
LARGE_CLOUD = """
import torch
from desenat_aug import ShapleyFilter
from desenat_kernels import ball_query, farthest_point_sample, knn

points = torch.rand(1, 100_000, 3)
centres = points[:, farthest_point_sample(points, 3000)[0]]
ball_query(points, centres, 0.05, 32, order_independent=True)
knn(points, centres, 20)
ShapleyFilter()(points, torch.rand(1, 100_000))
print(open("/proc/self/status").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.slow
def test_a_cloud_of_100_000_points_takes_under_1_gb():
    status = subprocess.run(
        [sys.executable, "-c", LARGE_CLOUD], capture_output=True, text=True, check=True
    ).stdout
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 < 1e9


@pytest.mark.parametrize(
    "search", [partial(ball_query, radius=0.1, k=4), partial(knn, k=4)], ids=["ball", "knn"]
)
@pytest.mark.slow
def test_the_reference_never_holds_every_distance(monkeypatch, search):
    points = torch.rand(2, 600, 3)
    monkeypatch.setattr("desenat_kernels.geometry.reference._PAIRS", 60_000)
    with torch.profiler.profile(profile_memory=True) as profile:
        search(points, points, backend="torch")
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 60_000 * 4 <= largest < 2 * 600 * 600 * 4 / 2


def test_the_reference_gives_the_same_in_blocks(monkeypatch):
    points = torch.rand(2, 50, 3)
    monkeypatch.setattr("desenat_kernels.geometry.reference._PAIRS", 700)
    assert torch.equal(knn(points, points, 5, backend="torch"), knn(points, points, 5))
    assert torch.equal(
        ball_query(points, points, 0.3, 5, backend="torch"), ball_query(points, points, 0.3, 5)
    )
