"""`edgemax_s`, and its maximum over neighbours."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.models import create_model
from desenat_integrations.runs import Settings
from desenat_integrations.training.optimisers import create_optimiser, start
from desenat_kernels import knn, neighbour_max
from desenat_kernels.clouds import gather_points


def training_step(name, *, optimizer="adamw", half=False, device="cpu"):
    shapes = synthetic_shapes(64)
    points, labels = shapes.points.to(device), shapes.labels.to(device)
    model = create_model(name).to(device)
    optimiser = create_optimiser(model, 40, Settings(data="", optimizer=optimizer, cuda_graph=points.is_cuda))
    start(optimiser, torch.tensor(1e-3, device=device))

    def step():
        optimiser.zero_grad()
        with torch.autocast(points.device.type, torch.bfloat16, enabled=half, cache_enabled=False):
            loss = cross_entropy(model(points), labels)
        loss.backward()
        optimiser.step()

    step()
    return step


def test_step_on_cpu(timed_in_turn):
    keep_freed_memory()
    variants = {
        "ours": training_step("edgemax_s"),
        "with Muon": training_step("edgemax_s", optimizer="muon"),
        "pointnet2_tiny": training_step("pointnet2_tiny"),
    }
    # Elsewhere bfloat16 is emulated, and a step takes many seconds.
    if torch.cpu._is_avx512_bf16_supported():
        variants["in bfloat16"] = training_step("edgemax_s", half=True)
    timed_in_turn(variants, case="edgemax_s step 64×1024", rounds=25)


@pytest.mark.parametrize("variant", ["ours", "pointnet2_tiny"])
def test_step_on_gpu(cuda, timed_on_gpu, variant):
    step = training_step("edgemax_s" if variant == "ours" else variant, half=True, device=cuda)
    timed_on_gpu(step, case="GPU edgemax_s step 64×1024", variant=variant)


def gathered_max(values, neighbours):
    return gather_points(values, neighbours).max(dim=2).values


def pooling(variant, device):
    xyz = synthetic_shapes(64, num_points=128).points.to(device)
    values, neighbours = torch.randn(64, 128, 64, device=device, requires_grad=True), knn(xyz, xyz, 8)
    pool = {"ours": neighbour_max, "eager": gathered_max, "compiled": torch.compile(gathered_max)}[variant]

    def run():
        torch.autograd.grad(pool(values, neighbours), values, values.detach())

    run()
    return run


def test_neighbour_max_on_cpu(timed_in_turn):
    variants = {variant: pooling(variant, "cpu") for variant in ("ours", "eager", "compiled")}
    timed_in_turn(variants, case="neighbour_max 64×128×64, k 8, forward and backward", rounds=50)


@pytest.mark.parametrize("variant", ["ours", "eager", "compiled"])
def test_neighbour_max_on_gpu(cuda, timed_on_gpu, variant):
    case = "GPU neighbour_max 64×128×64, k 8, forward and backward"
    timed_on_gpu(pooling(variant, cuda), case=case, variant=variant)
