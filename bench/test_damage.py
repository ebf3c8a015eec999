"""`RandomDamage` beside the first release's damage, which has the same distribution, draws included."""

from functools import partial

import pytest
import torch

from bench import released_damage
from bench.test_edgemax import training_step
from desenat_aug import RandomDamage
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.data.synthetic import synthetic_shapes


def variants(batch, total, device):
    points = torch.rand(batch, total, 3, device=device) - 0.5
    return {
        "ours": partial(RandomDamage(), points),
        "released": partial(released_damage.damage, points, 0.2),
        "reference": partial(RandomDamage(backend="torch"), points),
    }


@pytest.mark.parametrize(("batch", "total"), [(64, 1024), (1, 1024), (1, 120_000)])
def test_on_one_thread(timed_in_turn, batch, total):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        timed_in_turn(variants(batch, total, "cpu"), case=f"damage {batch}×{total}, one thread", rounds=31)
    finally:
        torch.set_num_threads(threads)


def test_the_scanner_beside_the_step_that_it_feeds(timed_in_turn):
    keep_freed_memory()
    variants = {
        "ours": partial(RandomDamage.preset("scans"), synthetic_shapes(64).points),
        "edgemax_s step": training_step("edgemax_s", optimizer="muon"),
    }
    timed_in_turn(variants, case="simulated scans 64×1024", rounds=25)


def test_the_scanner_on_gpu(cuda, timed_on_gpu):
    function = partial(RandomDamage.preset("scans"), synthetic_shapes(64).points.to(cuda))
    timed_on_gpu(function, case="GPU simulated scans 64×1024", variant="ours")


@pytest.mark.parametrize("variant", ["ours", "released", "compiled"])
@pytest.mark.parametrize(("batch", "total"), [(64, 1024), (2, 120_000)])
def test_on_gpu(cuda, timed_on_gpu, batch, total, variant):
    torch.compiler.reset()
    found = variants(batch, total, cuda)
    function = torch.compile(found["released"]) if variant == "compiled" else found[variant]
    timed_on_gpu(function, case=f"GPU damage {batch}×{total}", variant=variant)
