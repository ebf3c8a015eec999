"""The trainer and the evaluator beside bare loops, and each method beside standard training."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from itertools import count

import pytest
import torch
import torch.nn.functional as F

from bench.pages import ROOT
from bench.stepping import trainer_step
from desenat_aug import DesenAT, ShapleyFilter
from desenat_integrations import PointCloudC, create_model, evaluate, load_dataset
from desenat_integrations.benchmarks import write_benchmark
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.training import train
from desenat_integrations.training.cuda_graph import capture
from desenat_integrations.training.methods import METHODS
from desenat_integrations.training.recipes import resolve_settings

SHAPES, BATCH = 384, 32
AS_BARE = {"model": "pointnet2_tiny", "optimizer": "adamw", "batch_size": BATCH}


def bare_loop(data, epochs):
    shapes = load_dataset(data, num_points=1024)
    model = create_model("pointnet2_tiny", len(shapes.classes))
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, total_steps=epochs * SHAPES // BATCH, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(epochs):
        for index in torch.randperm(SHAPES).view(-1, BATCH):
            points = shapes.points[index[:, None], torch.rand(BATCH, 1024).argsort(1)]
            optimiser.zero_grad()
            F.cross_entropy(model(points), shapes.labels[index]).backward()
            optimiser.step()
            schedule.step()


@pytest.mark.long
@pytest.mark.parametrize(("epochs", "rounds"), [(2, 7), (9, 3)])
def test_trainer(compare, tmp_path, epochs, rounds):
    """Ours is the whole of `train`: its checks, the run's folder and a checkpoint every epoch.

    In the shorter run it also measures BatchNorm's statistics afresh, which the bare loop does not.
    """
    data, folders = tmp_path / "shapes.npz", count()
    save_npz(data, train=synthetic_shapes(SHAPES))

    def ours(data, epochs):
        settings = resolve_settings({"data": str(data), "method": "standard", "epochs": epochs} | AS_BARE)
        train(settings, tmp_path / str(next(folders)), cpu=True)

    ours(data, 1), bare_loop(data, 1)
    case = f"Training pointnet2_tiny, {epochs} epochs of {SHAPES}×1024"
    peers = {"a bare loop": partial(bare_loop, data, epochs)}
    compare(case, partial(ours, data, epochs), peers, rounds=rounds, warm_up=False)


@contextmanager
def stepping(source):
    """A function that takes a step, in a process that imports the package from `source`."""
    folders = os.pathsep.join(str(source.resolve() / folder) for folder in ("", "kernels", "integrations"))
    command = [sys.executable, "-P", ROOT / "bench" / "stepping.py"]
    environment = os.environ | {"PYTHONPATH": folders, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as child:

        def step():
            child.stdin.write(b"\n")
            assert child.stdout.readline()

        yield step


def test_default_step(compare, pytestconfig):
    if (release := pytestconfig.getoption("release")) is None:
        pytest.skip("the training step needs a worktree of 0448c8f: give --release=FOLDER")
    assert (release / "integrations").is_dir(), f"{release} is no worktree of this project"
    with stepping(ROOT) as ours, stepping(release) as before:
        case = "A training step: damage, edgemax_s, Muon, one thread"
        compare(case, ours, {"our previous release": before}, target=1.3, rounds=15, calls=4, cpu_time=False)


def method_step(name):
    options = {"matching": "approximate"} if "matching" in METHODS[name].defaults else {}
    return trainer_step(method=name, options=options, **AS_BARE)


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"standard"}))
def test_method(compare, name):
    """Scores are already stored, and the mixes match points approximately."""
    ours, peers = method_step(name), {"a standard step": method_step("standard")}
    compare(f"A step of {name}, pointnet2_tiny, {BATCH}×1024", ours, peers, rounds=SHAPES // BATCH - 1)


@pytest.mark.long
def test_evaluation(compare, tmp_path):
    """Ours checks the folder, reads each set and makes the report."""
    write_benchmark(synthetic_shapes(SHAPES), PointCloudC, tmp_path)
    model, sets = create_model("pointnet2_tiny").eval(), PointCloudC(tmp_path)
    batches = [batch for name in sets.sets for batch in sets.load(*name).split(BATCH)]
    peers = {"the model alone, on ready batches": torch.no_grad()(lambda: [*map(model, batches)])}
    case = f"Evaluating pointnet2_tiny on PointCloud-C's files, {SHAPES} shapes"
    compare(case, lambda: evaluate(model, PointCloudC(tmp_path)).moa, peers, rounds=1)


def desenat_step(device):
    shapes, scores = synthetic_shapes(BATCH), torch.rand(BATCH, 1024, device=device)
    points, labels = shapes.points.to(device), shapes.labels.to(device)
    step = DesenAT(create_model("pointnet2_tiny").to(device), filter=ShapleyFilter(mode="repeat"))
    optimiser = torch.optim.AdamW(step.parameters(), fused=True, capturable=True)

    def run():
        optimiser.zero_grad()
        step(points, labels, scores).loss.backward()
        optimiser.step()

    return run


def test_step_from_a_cuda_graph(cuda, compare_on_gpu):
    """Capture fails if anything waits for the host."""
    ours, peers = capture(desenat_step(cuda), []), {"without a graph": desenat_step(cuda)}
    compare_on_gpu(f"a captured DesenAT step of pointnet2_tiny, {BATCH}×1024", ours, peers, calls=4)
