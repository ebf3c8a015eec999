"""The backbones and their maximum over neighbours, beside their usual forms in plain torch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from bench.plain_geometry import PlainSSG
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.models import create_model
from desenat_kernels import knn, neighbour_max
from desenat_kernels.clouds import gather_points

POOLING = "neighbour_max, 64×128×64, k 8, forward and backward"


@pytest.mark.long
@pytest.mark.parametrize("task", ["inference", "training"])
def test_pointnet2_ssg(compare, task):
    points, training = synthetic_shapes(32).points, task == "training"

    @torch.set_grad_enabled(training)
    def run(model):
        model.train(training).zero_grad()
        loss = F.cross_entropy(model(points), torch.arange(len(points)))
        if training:
            loss.backward()

    ours, peer = partial(run, create_model("pointnet2_ssg")), partial(run, PlainSSG())
    compare(f"pointnet2_ssg {task}, 32×1024", ours, {"plain torch": peer}, rounds=2)


def gathered_max(values, neighbours):
    return gather_points(values, neighbours).max(dim=2).values


def poolings(device):
    """Ours, and the peers."""
    xyz = synthetic_shapes(64, num_points=128).points.to(device)
    values, neighbours = torch.randn(64, 128, 64, device=device, requires_grad=True), knn(xyz, xyz, 8)

    def run(pool):
        torch.autograd.grad(pool(values, neighbours), values, values.detach())

    peers = {"eager torch": gathered_max, "compiled torch": torch.compile(gathered_max)}
    return partial(run, neighbour_max), {name: partial(run, pool) for name, pool in peers.items()}


@pytest.mark.long
def test_neighbour_max_on_cpu(compare):
    compare(POOLING, *poolings("cpu"), rounds=50)


def test_neighbour_max_on_gpu(cuda, compare_on_gpu):
    compare_on_gpu(POOLING, *poolings(cuda), replayed=True)
