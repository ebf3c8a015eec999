"""The trainer beside a bare loop that makes the same steps, and each method beside standard training."""

from itertools import count

import pytest
import torch
import torch.nn.functional as F

from desenat_integrations import create_model, load_dataset
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.training import train
from desenat_integrations.training.methods import METHODS, Job
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.training.stepper import Stepper

SHAPES, BATCH = 384, 32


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


@pytest.mark.parametrize(("epochs", "rounds"), [(2, 7), (9, 3)])
def test_trainer(timed_in_turn, tmp_path, epochs, rounds):
    """Ours is the whole of `train`: its checks, the run's folder and a checkpoint every epoch.

    In the shorter run it also measures BatchNorm's statistics afresh, which the bare loop does not.
    """
    data, folders = tmp_path / "shapes.npz", count()
    save_npz(data, train=synthetic_shapes(SHAPES))

    def ours(data, epochs):
        settings = resolve_settings({"data": str(data), "method": "standard", "epochs": epochs})
        train(settings, tmp_path / str(next(folders)), cpu=True)

    ours(data, 1), bare_loop(data, 1)
    timed_in_turn(
        {"ours": lambda: ours(data, epochs), "bare loop": lambda: bare_loop(data, epochs)},
        case=f"train pointnet2_tiny, {epochs} epochs of {SHAPES}x1024",
        rounds=rounds,
    )


def method_step(name, shapes):
    options = {"matching": "approximate"} if "matching" in METHODS[name].defaults else {}
    settings = resolve_settings({"data": "unread", "method": name, "options": options})
    accelerator = accelerator_for(cpu=True)
    job = Job(
        len(shapes.classes), SHAPES, (BATCH, 1024, 3), 10, 10 * SHAPES // BATCH, 0.0, accelerator.device
    )
    method = METHODS[name](create_model("pointnet2_tiny", job.classes), job, settings.options)
    scores = torch.rand(SHAPES, 1024) if "scores" in settings.options else None
    stepper = Stepper(method, shapes, scores, settings, accelerator)
    stepper.start_epoch(torch.randperm(SHAPES))
    stepper.step()
    return stepper.step


def test_methods(timed_in_turn):
    """Scores are already stored, and the mixes match points approximately."""
    shapes = synthetic_shapes(SHAPES)
    steps = {"ours" if name == "standard" else name: method_step(name, shapes) for name in METHODS}
    timed_in_turn(steps, case="standard step of the trainer, pointnet2_tiny 32×1024", rounds=11)
