"""The adversarial view: filter and perturbation, with their draws. Three quarters of the points stay."""

from functools import partial

import pytest
import torch

from bench.baselines import batched_view
from desenat_aug import ShapleyFilter, SpatialPerturb

CASE, PEER = "ShapleyFilter and SpatialPerturb, {}×{}", "batched torch"


def views(batch, total, device):
    """Ours, and the peer."""
    torch.compiler.reset()
    points, scores = torch.randn(batch, total, 3, device=device), torch.randn(batch, total, device=device)
    drop, perturb = ShapleyFilter(0.75), SpatialPerturb()
    return lambda: perturb(drop(points, scores)), partial(batched_view, points, scores, total * 3 // 4)


def test_on_cpu(one_thread, compare):
    ours, peer = views(32, 1024, "cpu")
    peers = {PEER: peer, "compiled torch": torch.compile(peer, dynamic=False)}
    compare(f"{CASE.format(32, 1024)}, one thread", ours, peers, target=3, rounds=21, calls=10)


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("size", [(32, 1024), (8, 16384), (1, 100_000)], ids=str)
def test_on_gpu(cuda, compare_on_gpu, size, replayed):
    ours, peer = views(*size, cuda)
    peers = {PEER: peer, "compiled torch": torch.compile(peer, dynamic=False)}
    compare_on_gpu(CASE.format(*size), ours, peers, replayed=replayed)
