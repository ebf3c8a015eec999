"""`RandomDamage`, draws included, beside the same damage in plain torch."""

import pytest
import torch

from desenat_aug import RandomDamage
from desenat_integrations.data.synthetic import synthetic_shapes

DAMAGES = {"RandomDamage": RandomDamage, "simulated scans": lambda **how: RandomDamage.preset("scans", **how)}


@pytest.mark.parametrize("name", ["RandomDamage", pytest.param("simulated scans", marks=pytest.mark.long)])
def test_on_cpu(one_thread, compare, name):
    points, ours, plain = synthetic_shapes(64).points, DAMAGES[name](), DAMAGES[name](backend="torch")
    peers = {"ours in plain torch": lambda: plain(points)}
    compare(f"{name}, 64×1024, one thread", lambda: ours(points), peers, rounds=15)


@pytest.mark.parametrize(("name", "target"), [("RandomDamage", 3), ("simulated scans", None)])
def test_on_gpu(cuda, compare_on_gpu, name, target):
    torch.compiler.reset()
    points, ours = synthetic_shapes(64).points.to(cuda), DAMAGES[name]()
    compiled = torch.compile(DAMAGES[name](backend="torch"))
    peers = {"ours in compiled torch": lambda: compiled(points)}
    compare_on_gpu(f"{name}, 64×1024", lambda: ours(points), peers, target=target)
