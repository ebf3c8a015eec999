"""The loop itself: against a plain one, and with each of its settings."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR

from desenat_integrations.runs import load_model
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.runs.shapes import load_shapes
from desenat_integrations.training import train
from desenat_integrations.training.methods import METHODS, Batch, Job, Method
from desenat_integrations.training.methods.standard import Standard
from desenat_integrations.training.schedules import learning_rates
from desenat_integrations.training.stepper import Stepper
from tests.integrations.training.outside_nets import Small

FIXED_SHAPE = {"mode": "repeat", "scores": "random_regions", "regions": 4}


@pytest.fixture
def recorded(monkeypatch):
    """Offers the method `recorded`, and returns its first model and then every batch."""
    seen = []

    class Recorded(Standard):
        def forward(self, batch):
            seen.extend([batch] if seen else [copy.deepcopy(self.model), batch])
            return super().forward(batch)

    monkeypatch.setitem(METHODS, "recorded", Recorded)
    return seen


def torch_schedule(name, optimiser, peak, steps):
    if name == "cosine":
        return CosineAnnealingLR(optimiser, steps)
    return OneCycleLR(optimiser, peak, total_steps=steps, pct_start=0.1, cycle_momentum=False)


@pytest.mark.parametrize("schedule", ["one_cycle", "cosine"])
def test_the_trainer_equals_a_plain_loop_over_its_batches(tiny, recorded, schedule):
    recipe = {"lr": 0.02, "weight_decay": 0.3, "clip": 0.5, "label_smoothing": 0.1, "schedule": schedule}
    run = train(
        tiny(method="recorded", model="outside_nets:LazyAndTied", epochs=5, **recipe), "run", cpu=True
    )
    model, *batches = recorded
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.02, weight_decay=0.3)
    rates, losses = torch_schedule(schedule, optimiser, 0.02, len(batches)), []
    for batch in batches:
        optimiser.zero_grad()
        losses.append(F.cross_entropy(model(batch.points), batch.labels, label_smoothing=0.1))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimiser.step()
        rates.step()
    torch.testing.assert_close(load_model(run).state_dict(), model.state_dict())
    means = torch.stack(losses).view(5, -1).mean(1).tolist()
    assert [line["loss"] for line in run.metrics()] == pytest.approx(means, rel=1e-5)
    assert run.seconds() == {"training": sum(line["seconds"] for line in run.metrics())}


@pytest.mark.parametrize("steps", [1, 2, 9, 10, 11])
def test_a_very_short_cycle_stays_within_its_peak(steps):
    rates = learning_rates("one_cycle", 1.0, steps)
    assert ((rates > 0) & (rates <= 1)).all()


@pytest.mark.slow
def test_each_epoch_draws_new_batches_and_progress_counts_steps(tiny, recorded):
    train(tiny(method="recorded", model="outside_nets:LazyAndTied", epochs=2), "run", cpu=True)
    first, second = torch.stack([batch.rows for batch in recorded[1:]]).view(2, -1)
    assert len(first.unique()) == len(second.unique()) == 40
    assert not first.equal(second)
    assert [float(batch.progress) for batch in recorded[1:]] == pytest.approx([n / 10 for n in range(10)])


def test_points_are_shuffled_with_their_scores(tiny, device):
    settings = tiny()
    shapes, accelerator = load_shapes(settings), accelerator_for(cpu=device.type == "cpu")
    job = Job(10, 42, (8, 64, 3), 3, 15, 0.0, accelerator.device)
    method = Standard(torch.nn.Linear(3, 10), job, {}).to(device)
    stepper = Stepper(method, shapes, shapes.points[..., 0], settings, accelerator)
    stepper.start_epoch(torch.randperm(42))
    batch = stepper.batch_at(stepper.count)
    stored = shapes.points[batch.rows.cpu()].to(device)
    assert batch.scores.equal(batch.points[..., 0])
    assert batch.labels.cpu().equal(shapes.labels[batch.rows.cpu()])
    assert not batch.points.equal(stored)
    assert batch.points.sort(1).values.equal(stored.sort(1).values)


def test_a_methods_hooks_can_average_weights(tiny, monkeypatch):
    biases = []

    class Averaged(Method):
        def __init__(self, model, job, options):
            super().__init__(model, job, options)
            self.state["sum"] = torch.zeros_like(model.points.bias)

        forward = Standard.forward

        def after_step(self, batch):
            biases.append(self.model.points.bias.clone())
            self.state["sum"] += self.model.points.bias

        def finish(self):
            self.model.points.bias.copy_(self.state["sum"] / self.job.steps)

    monkeypatch.setitem(METHODS, "averaged", Averaged)
    model = load_model(train(tiny(method="averaged"), "run", cpu=True))
    torch.testing.assert_close(model.points.bias, torch.stack(biases).mean(0))


@pytest.mark.parametrize(("subset", "batch_size"), [(5, 2), (5, 32)])
def test_batchnorm_never_meets_a_last_batch_of_one(tiny, subset, batch_size):
    assert train(tiny(subset=subset, batch_size=batch_size), "run", cpu=True).finished


@pytest.mark.parametrize("frozen", [False, True])
def test_a_short_run_ends_with_the_statistics_of_its_last_weights(tiny, frozen):
    model = "outside_nets:Frozen" if frozen else "outside_nets:Small"
    settings = tiny(model=model, batch_size=42)
    model = load_model(train(settings, "run", cpu=True))
    features = model.points(load_shapes(settings).points).relu().amax(1)
    expected = (torch.full((16,), 2.0), torch.full((16,), 3.0)) if frozen else torch.var_mean(features, 0)
    torch.testing.assert_close((model.head[0].running_var, model.head[0].running_mean), expected)


@pytest.mark.slow
def test_mixed_precision_is_close_to_full(tiny, device):
    cpu = device.type == "cpu"
    losses = {
        precision: train(
            tiny(method="desenat_sd", options=FIXED_SHAPE, precision=precision), precision, cpu=cpu
        ).metrics()[-1]["loss"]
        for precision in ("fp32", "bf16", *([] if cpu else ["fp16"]))
    }
    assert len(set(losses.values())) == len(losses)
    assert list(losses.values()) == pytest.approx([losses["fp32"]] * len(losses), rel=0.1)


def test_the_baseline_and_its_run_share_no_loss_scaler(tiny, monkeypatch):
    # An accelerator has one scaler, which unscales every optimiser that it has ever prepared.
    preparers, prepare = [], Accelerator.prepare
    monkeypatch.setattr(
        Accelerator, "prepare", lambda self, *parts: preparers.append(self) or prepare(self, *parts)
    )
    train(tiny(method="desenat", epochs=1, options={"regions": 2}), "run", cpu=True)
    first, second = preparers
    assert first is not second


@pytest.mark.slow
def test_a_model_that_edits_its_input_leaves_the_training_set_alone(tiny):
    editing, careful = (
        train(tiny(model="outside_nets:Editing", model_options={"in_place": flag}), str(flag), cpu=True)
        for flag in (True, False)
    )
    torch.testing.assert_close(load_model(editing).state_dict(), load_model(careful).state_dict())


@pytest.mark.slow
def test_compile_trains_one_graph_to_the_same_weights(tiny, monkeypatch):
    graphs, compile_ = [], torch.compile
    # One engine on both sides: Adam would magnify numba's rounding in the bias before BatchNorm.
    monkeypatch.setenv("DESENAT_BACKEND", "torch")

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda module: compile_(module, backend=backend, fullgraph=True))
    eager, compiled = (
        load_model(train(tiny(method="desenat_pskd", options=FIXED_SHAPE, compile=flag), str(flag), cpu=True))
        for flag in (False, True)
    )
    assert len(graphs) == 1
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


@pytest.mark.parametrize(
    ("method", "options"),
    [("standard", {}), ("desenat_sd", FIXED_SHAPE), ("desenat_dlb", FIXED_SHAPE), ("wolfmix", {})],
)
def test_a_cuda_graph_trains_to_the_eager_weights(tiny, cuda, method, options):
    eager, replayed = (
        train(tiny(method=method, options=options, clip=1.0, tf32=False, cuda_graph=flag), str(flag))
        for flag in (False, True)
    )
    losses = [[line["loss"] for line in run.metrics()] for run in (eager, replayed)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    ours, theirs = (load_model(run).head.state_dict() for run in (replayed, eager))
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-2)


def test_the_strong_preset_replays_edgemax_from_a_cuda_graph(tiny, cuda):
    strong = {"model": "edgemax_s", "method": "damage", "preset": "strong", "lr": 1e-3}
    eager, replayed = (train(tiny(**strong, cuda_graph=flag), str(flag)) for flag in (False, True))
    losses = [[line["loss"] for line in run.metrics()] for run in (eager, replayed)]
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


def test_tensorboard_gets_each_epoch(tiny):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = train(tiny(), "run", cpu=True, tensorboard=True)
    logged = events.EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([line["loss"] for line in run.metrics()])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "desenat_sd", "options": {"alpha": 5}}, "alpha"),
        ({"method": "desenat_sd", "options": {"alpha": "high"}}, "alpha"),
        ({"method": "desenat_sd", "options": {"payoff": "money"}}, "payoff"),
        ({"method": "desenat_sd", "options": {"regions": 0}}, "regions"),
        ({"method": "desenat_pskd", "options": {"final_alpha": 2}}, "final_alpha"),
        ({"method": "desenat_sd", "cuda_graph": True}, 'set the option mode="repeat"'),
        ({"method": "mixup", "cuda_graph": True}, 'matching="approximate"'),
        ({"cuda_graph": True}, "needs a CUDA GPU"),
        ({"precision": "fp16"}, "needs a CUDA GPU"),
        ({"batch_size": 1}, "BatchNorm"),
        ({"model": "outside_nets:forty_logits"}, "gives 40 logits, but the data has 10 classes"),
        ({"model_options": {"depth": 3}}, "depth"),
        ({"model_options": {"in_channels": 6}}, "cannot set in_channels"),
        ({"model_options": {"num_classes": 5}}, "cannot set num_classes"),
    ],
)
def test_what_cannot_train_is_refused_before_a_folder_is_made(tiny, changes, message):
    with pytest.raises(ValueError, match=message):
        train(tiny(**changes), "run", cpu=True)
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_baseline_is_shared_only_where_it_is_needed_and_fits(tiny):
    baseline = train(tiny(), "standard", cpu=True).path
    robust = {"method": "desenat", "options": {"regions": 4}}
    shared, own = (
        train(tiny(**robust), "shared", baseline=baseline, cpu=True),
        train(tiny(**robust), "own", cpu=True),
    )
    assert not Path("shared/baseline").exists()
    assert set(shared.seconds()) == {"baseline", "scoring", "training"}
    torch.testing.assert_close(load_model(shared).state_dict(), load_model(own).state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="saw other shapes"):
        train(tiny(**robust, split="fit"), "leaky", baseline=baseline, cpu=True)
    with pytest.raises(ValueError, match="a baseline has no effect"):
        train(tiny(method="spatial"), "idle", baseline=baseline, cpu=True)


@pytest.mark.slow
def test_scale_shift_moves_each_axis_of_each_cloud_within_the_benchmarks_ranges(tiny, recorded):
    settings = tiny(method="recorded", model="outside_nets:LazyAndTied", augment="scale_shift", epochs=5)
    train(settings, "run", cpu=True)
    moved = torch.cat([batch.points for batch in recorded[1:]]).sort(1).values
    stored = load_shapes(settings).points[torch.cat([batch.rows for batch in recorded[1:]])].sort(1).values
    scales = moved.std(1, keepdim=True) / stored.std(1, keepdim=True)
    shifts = moved - scales * stored
    assert shifts.std(1).max() < 1e-5
    assert [scales.min(), scales.mean(), scales.max()] == pytest.approx([2 / 3, 13 / 12, 3 / 2], abs=0.03)
    assert [shifts.min(), shifts.max()] == pytest.approx([-0.2, 0.2], abs=0.01)


@pytest.mark.parametrize("method", ["pointwolf", "wolfmix"])
def test_scale_shift_follows_a_warp_that_would_undo_it(method):
    job, model = Job(10, 42, (8, 64, 3), 3, 15, 0.0, torch.device("cpu"), "scale_shift"), Small(10)
    seen = []
    model.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    warp = METHODS[method](model, job, METHODS[method].defaults)
    warp(Batch(torch.randn(40, 64, 3), torch.zeros(40, dtype=torch.int64), None, None, None))
    assert seen[0].mean(1).norm(dim=1).min() > 0.01


@pytest.mark.slow
def test_a_run_on_the_fit_split_records_its_validation_accuracy_and_learns_the_same(tiny, monkeypatch):
    run = train(tiny(split="fit", epochs=22, batch_size=4), "run", cpu=True)
    held_out = run.load_data("val")
    right = load_model(run)(held_out.points).argmax(1) == held_out.labels
    assert run.metrics()[-1]["val_accuracy"] == pytest.approx(right.float().mean().item())
    assert len({line["val_accuracy"] for line in run.metrics()}) > 1
    monkeypatch.setattr("desenat_integrations.training.stages._validation", lambda settings: None)
    unwatched = train(run.settings, "unwatched", cpu=True)
    torch.testing.assert_close(
        load_model(run).state_dict(), load_model(unwatched).state_dict(), rtol=0, atol=0
    )
