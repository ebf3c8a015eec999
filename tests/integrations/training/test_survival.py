"""Kills, full disks, divergence, and folders that hold something else."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from desenat_integrations._support.tensors import read_tensors
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.training import train

COUNTING = "outside_nets:Counting"
STEPS = 5


def same_weights(first, second):
    ours, theirs = (load_model(run).state_dict() for run in (first, second))
    return all(ours[name].equal(theirs[name]) for name in ours)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_sigkill_in_any_stage_or_save_changes_no_weight_and_repeats_nothing(tiny):
    given = tiny().stored() | {"method": "desenat", "options": {"regions": 4}}
    Path("settings.json").write_text(json.dumps(given))
    command = [sys.executable, Path(__file__).with_name("kill_trial.py"), "settings.json", "trials", "1"]
    done = subprocess.run(
        [*command, "desenat_sd", "desenat_dlb", "desenat_pskd"],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    assert set(json.loads(done.stdout)) == {
        "at a random time",
        "while saving",
        "baseline",
        "scoring",
        "training",
    }


@pytest.mark.slow
def test_a_finished_run_is_left_alone(tiny):
    settings = tiny(method="desenat_sd", options={"regions": 4})
    train(settings, "run", cpu=True)
    before = contents("run")
    assert train(settings, "run", cpu=True).finished
    assert contents("run") == before


@pytest.mark.slow
def test_the_seed_decides_the_weights(tiny):
    first, again, other = (
        train(tiny(seed=seed), name, cpu=True) for name, seed in zip("abc", (0, 0, 1), strict=True)
    )
    assert same_weights(first, again)
    assert not same_weights(first, other)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"optimizer": "muon"}, "optimizer was 'adamw' and is now 'muon'"),
        ({"lr": 0.1}, "lr was 0.005 and is now 0.1"),
        ({"options": {"noise": [0, 0.1]}}, r"options.noise was \[0.0, 0.03\] and is now \[0.0, 0.1\]"),
        ({"method": "standard"}, "another run: method was 'spatial' and is now 'standard'. Choose"),
    ],
)
@pytest.mark.slow
def test_other_settings_are_refused_by_name(tiny, changes, message):
    train(tiny(method="spatial"), "run", cpu=True)
    before = contents("run")
    with pytest.raises(ValueError, match=message):
        train(tiny(**{"method": "spatial"} | changes), "run", cpu=True)
    assert contents("run") == before


@pytest.mark.slow
def test_the_strong_preset_continues_to_the_same_weights(tiny, interrupted):
    settings = tiny(model="outside_nets:Deep", preset="strong", method="damage")
    interrupted(settings, "run")
    assert (
        "muon.model.hidden.weight.exp_avg"
        in read_tensors(Path("run/checkpoint.safetensors"), "checkpoint")[0]
    )
    assert same_weights(train(settings, "run", cpu=True), train(settings, "unbroken", cpu=True))


@pytest.mark.slow
def test_moved_data_continues_and_other_data_is_refused(tiny, shapes_file, interrupted):
    interrupted(tiny(model=COUNTING), "run")
    with pytest.raises(ValueError, match="has not finished training"):
        load_model("run")
    save_npz("other.npz", train=synthetic_shapes(42, num_points=64, seed=5))
    with pytest.raises(ValueError, match=r"the shapes in other\.npz are not those"):
        train(tiny(model=COUNTING, data="other.npz"), "run", cpu=True)
    shutil.copy(shapes_file, "moved.npz")
    train(tiny(model=COUNTING, data="moved.npz"), "run", cpu=True)
    assert same_weights("run", train(tiny(model=COUNTING), "unbroken", cpu=True))
    assert open_run("run").settings.data == str(Path("moved.npz").resolve())


@pytest.mark.slow
def test_a_run_cannot_continue_with_other_scores(tiny, interrupted):
    first, second = (train(tiny(seed=seed), f"baseline{seed}", cpu=True).path for seed in (0, 1))
    settings = tiny(model=COUNTING, method="desenat", options={"regions": 4})
    interrupted(settings, "run", baseline=first)
    with pytest.raises(ValueError, match="started with other scores"):
        train(settings, "run", baseline=second, cpu=True)


def test_a_folder_in_use_or_with_other_files_is_refused(tiny):
    with FileLock("busy/.lock"), pytest.raises(ValueError, match="in use by another process"):
        train(tiny(), "busy", cpu=True)
    Path("thesis").mkdir()
    Path("thesis/chapter.tex").write_text("precious")
    with pytest.raises(ValueError, match="holds other files"):
        train(tiny(), "thesis", cpu=True)
    assert os.listdir("thesis") == ["chapter.tex"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("number", "spoil", "cause"),
    [
        (STEPS + 2, lambda model: model.points.bias.data.fill_(torch.nan), "the loss became nan"),
        (
            2 * STEPS,
            lambda model: model.points.bias.register_hook(lambda gradient: gradient * torch.nan),
            "the weights stopped being finite",
        ),
    ],
)
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tiny, at_pass, number, spoil, cause):
    at_pass(number, spoil)
    with pytest.raises(FloatingPointError, match=f"{cause}.* of epoch 2. The checkpoint of epoch 1 is kept"):
        train(tiny(model=COUNTING), "run", cpu=True)
    tensors, entries = read_tensors(open_run("run").checkpoint_path, "checkpoint")
    assert len(entries["note"]["history"]) == 1
    assert all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_it_continues_once_there_is_room(tiny, at_pass, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        at_pass(STEPS + 1, lambda model: patch.setattr(os, "fsync", full))
        with pytest.raises(OSError, match=r"No space left on device.*checkpoint\.safetensors"):
            train(tiny(model=COUNTING), "run", cpu=True)
    assert [line["epoch"] for line in open_run("run").metrics()] == [1]
    assert not list(Path("run").glob("*partial*"))
    at_pass(0, None)
    assert same_weights(*(train(tiny(model=COUNTING), name, cpu=True) for name in ("run", "unbroken")))


@pytest.mark.parametrize("name", ["weights.safetensors", "run.json"])
def test_a_truncated_file_is_named(tiny, name):
    path = train(tiny(epochs=1), "run", cpu=True).path / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=name):
        load_model("run")
