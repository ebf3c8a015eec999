"""The trainer and the evaluator beside bare loops, and each method beside standard training."""

from functools import partial
from itertools import count

import pytest
import torch
import torch.nn.functional as F

from desenat_aug import DesenAT, ShapleyFilter
from desenat_integrations import PointCloudC, create_model, evaluate, load_dataset
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.benchmarks import write_benchmark
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.training import train
from desenat_integrations.training.cuda_graph import capture
from desenat_integrations.training.methods import METHODS, Job
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.training.stepper import Stepper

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


def method_step(name, shapes):
    options = {"matching": "approximate"} if "matching" in METHODS[name].defaults else {}
    settings = resolve_settings({"data": "unread", "method": name, "options": options} | AS_BARE)
    accelerator = accelerator_for(cpu=True)
    job = Job(
        len(shapes.classes), SHAPES, (BATCH, 1024, 3), 10, 10 * SHAPES // BATCH, 0.0, accelerator.device
    )
    method = METHODS[name](create_model("pointnet2_tiny", job.classes), job, settings.options)
    scores = torch.rand(SHAPES, 1024) if "scores" in settings.options else None
    stepper = Stepper(method, shapes, scores, settings, accelerator)
    stepper.start_epoch(torch.randperm(SHAPES))
    return stepper.step


@pytest.mark.long
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"standard"}))
def test_method(compare, name):
    """Scores are already stored, and the mixes match points approximately."""
    keep_freed_memory()
    shapes = synthetic_shapes(SHAPES)
    ours, peers = method_step(name, shapes), {"a standard step": method_step("standard", shapes)}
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
