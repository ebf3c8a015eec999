"""Whole training steps and epochs."""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import pytest
import torch
from torch.nn.functional import cross_entropy

from desenat_aug import DesenAT, ShapleyFilter
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.data import load_dataset
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.models import create_model
from desenat_integrations.training import train
from desenat_integrations.training.cuda_graph import capture
from desenat_integrations.training.recipes import resolve_settings


def training_step(name, mode, device):
    """A step of AdamW on 32×1024 points: standard for `mode=None`. In "shrink" mode r is its mean, 0.75."""
    shapes = synthetic_shapes(32)
    points, labels = shapes.points.to(device), shapes.labels.to(device)
    scores = torch.rand(32, 1024, device=device)
    model = create_model(name).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True, capturable=points.is_cuda)
    step = mode and DesenAT(model, filter=ShapleyFilter(0.75 if mode == "shrink" else (0.5, 1), mode=mode))

    def run():
        optimiser.zero_grad()
        (step(points, labels, scores).loss if step else cross_entropy(model(points), labels)).backward()
        optimiser.step()

    return run


@cache
def seeded_step(name, mode):
    torch.manual_seed(0)
    return training_step(name, mode, "cpu")


def step_on_cpu(name, mode):
    seeded_step(name, mode)()


@pytest.mark.parametrize("setting", [keep_freed_memory, None], ids=["kept", "returned"])
@pytest.mark.parametrize(("name", "rounds"), [("pointnet2_tiny", 60), ("pointnet2_ssg", 21)])
def test_step_on_cpu(timed_in_turn, name, rounds, setting):
    """`desenat train` keeps freed memory, and a user's loop may not. The setting is a whole process's."""
    modes = {"ours": None, "DesenAT repeat": "repeat", "DesenAT shrink": "shrink"}
    with ProcessPoolExecutor(1, get_context("spawn"), setting) as process:

        def step(mode):
            process.submit(step_on_cpu, name, mode).result()

        for mode in modes.values():
            step(mode)
        timed_in_turn(
            {variant: partial(step, mode) for variant, mode in modes.items()},
            case=f"standard {name} step 32×1024, freed memory {'kept' if setting else 'returned'}",
            rounds=rounds,
        )


@pytest.mark.parametrize("variant", ["ours", "eager"])
def test_step_from_a_cuda_graph(cuda, timed_on_gpu, variant):
    """Capture fails if anything waits for the host."""
    run = training_step("pointnet2_tiny", "repeat", cuda)
    case = "GPU DesenAT step of pointnet2_tiny, from a CUDA graph"
    timed_on_gpu(capture(run, []) if variant == "ours" else run, case=case, variant=variant, replay=False)


def test_epoch_on_gpu(cuda, real_data, benchmark, tmp_path):
    """The third epoch of a real run. Where scores come from does not change what a step costs."""
    data = real_data / "modelnet40"
    settings = {"data": str(data), "model": "pointnet2_ssg", "method": "desenat_sd", "epochs": 3}
    settings |= {"precision": "bf16", "compile": True, "cuda_graph": True}
    options = {"mode": "repeat", "scores": "random_regions"}
    benchmark.group = f"GPU epoch of desenat_sd, pointnet2_ssg, {len(load_dataset(data, 'train')):,} shapes"
    benchmark.pedantic(
        partial(train, resolve_settings(settings, {"options": options}), tmp_path / "run"), rounds=1
    )
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    benchmark.extra_info.update(variant="ours", seconds=last["seconds"])
