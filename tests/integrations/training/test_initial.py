"""Pretrained models, fine-tuning, and the sampling that a run records."""

import json
import re
import shutil
from hashlib import sha256
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from desenat_integrations import PointDataset, load_dataset, load_model
from desenat_integrations._support import migrations
from desenat_integrations.data import save_npz
from desenat_integrations.runs import Settings, open_run, pretrained_models
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.study.results import read_result
from desenat_integrations.training import train

STILL = {"method": "standard", "epochs": 1, "num_points": 64, "lr": 0.0}


def edit_settings(run, edit):
    record = json.loads(Path(run, "run.json").read_bytes())
    edit(record["settings"])
    Path(run, "run.json").write_text(json.dumps(record))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def package(tiny, tmp_path, monkeypatch):
    run = train(tiny(epochs=1, method="damage"), tmp_path / "package/small-open", cpu=True)
    save_weights(run, load_model(run).half(), run.seconds())
    edit_settings(run.path, lambda settings: settings.update(data="shapes"))
    for name in (".lock", "metrics.jsonl"):
        (run.path / name).unlink(missing_ok=True)
    monkeypatch.setattr(pretrained_models, "FOLDER", run.path.parent)
    monkeypatch.setenv("DESENAT_CACHE", str(tmp_path / "cache"))
    return run.path.parent


@pytest.mark.slow
def test_every_command_reads_a_pretrained_model_and_none_writes_into_the_package(
    package, shapes_file, desenat
):
    name, before = "pretrained:small-open", contents(package)
    model = load_model(name)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    assert (model.classes, model.preparation.num_points) == (load_dataset(shapes_file).classes, 64)
    # A folder that happens to have the dataset's name is not taken for it.
    Path("shapes").mkdir()
    for command in ("evaluate", "attribute"):
        assert f"{name} was trained on shapes" in desenat(command, name)[0]
    assert "Choose from: small-open" in desenat("evaluate", "pretrained:../small")[0]
    assert "--init" in desenat("train", "--data", shapes_file, "--out", name)[0]
    for command in [
        f"evaluate {name} --data {shapes_file}",
        f"attribute {package / 'small-open'} --data {shapes_file} --regions 2",
        f"compare {name} --baseline {name}",
        f"train --data {shapes_file} --init {name} --method standard --epochs 1 --num-points 64 --out run",
    ]:
        assert desenat(*command.split())[0] == 0
    assert {path.name for path in Path().glob("cache/pretrained/*/small-open/*")} == {"reports", "scores"}
    assert contents(package) == before
    assert (open_run("run").settings.init, open_run("run").track) == (name, "open")


@pytest.mark.slow
def test_new_pretrained_weights_get_new_results_and_the_old_ones_still_open(
    package, shapes_file, desenat, monkeypatch
):
    name, weights = "pretrained:small-open", package / "small-open/weights.safetensors"
    monkeypatch.setattr(migrations, "_FIRST_WEIGHTS", {sha256(weights.read_bytes()).hexdigest()[:12]})
    attribute = ["attribute", name, "--data", shapes_file, "--regions", 2]
    assert desenat("evaluate", name, "--data", shapes_file, "--corruptions", "none")[0] == 0
    assert "cache/pretrained/small-open/scores" in desenat(*attribute)[1]
    earlier = desenat("compare", name)
    save_weights(run := open_run(name), run.create_model(), run.seconds())
    assert "has no report" in desenat("compare", name)[0]
    assert re.search(r"cache/pretrained/\w{12}/small-open/scores", desenat(*attribute)[1])
    assert desenat("compare", "cache/pretrained/small-open") == earlier
    assert earlier[0] == 0


@pytest.mark.slow
def test_a_study_trains_again_when_its_initial_weights_are_replaced(
    package, shapes_file, desenat, monkeypatch
):
    name, weights = "pretrained:small-open", package / "small-open/weights.safetensors"
    monkeypatch.setattr(migrations, "_FIRST_WEIGHTS", {sha256(weights.read_bytes()).hexdigest()[:12]: name})
    Path("study.toml").write_text(
        f'test_subset = 2\n[settings]\ninit = "{name}"\nepochs = 1\n[evaluations.pointcloud_c]\n'
        'protocol = "official"\n[grid]\nmodels = ["outside_nets:Small"]\nmethods = ["standard"]\n'
    )
    study = ["study", "study.toml", "--data", shapes_file, "--out", "out", "--cpu"]
    assert desenat(*study)[0] == 0
    assert "Nothing is left" in desenat(*study, "--dry-run")[1]
    assert "train " not in desenat(*study, "--results", "other", "--dry-run")[1]
    save_weights(run := open_run(name), run.create_model(), run.seconds())
    assert "weights was" in desenat(*study)[0]
    assert desenat(*study, "--results", "other")[0] == 0
    assert len(list(Path("out/runs").iterdir())) == 2

    # The first release did not store which weights a result started from.
    (path,) = Path("out/results/study").glob("*.json")
    result = json.loads(path.read_bytes())
    started = result["request"].pop("init")
    result["request"]["settings"] |= {"z_up": False, "xyz_only": False}
    path.write_text(json.dumps(result | {"version": 1}))
    assert read_result(path).request["init"] == started


@pytest.mark.parametrize("classes", ["same", "renamed", "fewer"])
@pytest.mark.slow
def test_only_the_head_is_new_and_only_for_other_classes(classes, shapes_file):
    shapes = load_dataset(shapes_file, subset=10)
    save_npz("first.npz", train=shapes)
    options = {"order_independent": True}
    first = train(
        Settings(data="first.npz", model="pointnet", model_options=options, seed=1, **STILL), "first"
    )
    names = {"same": shapes.classes, "renamed": shapes.classes[::-1], "fewer": ["a", "b"]}[classes]
    save_npz("second.npz", train=PointDataset(shapes.points, shapes.labels % len(names), names))
    second = train(Settings(data="second.npz", init=first.path, **STILL), "second")
    assert (second.settings.model, second.settings.model_options) == ("pointnet", options)
    old, new = (dict(load_model(run).named_parameters()) for run in (first, second))
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert changed == (set() if classes == "same" else {"head.4.weight", "head.4.bias"})


@pytest.mark.slow
def test_a_run_continues_and_loads_after_its_initial_run_is_deleted(tiny, at_pass, desenat):
    train(tiny(model="outside_nets:Counting", seed=1), "first", cpu=True)
    settings = tiny(model="outside_nets:Counting", init="first")
    unbroken = train(settings, "unbroken", cpu=True)
    # The count of passes is among the weights, and goes on from 15.
    at_pass(26, Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        train(settings, "late", cpu=True)
    at_pass(0, None)
    shutil.copytree("late", "early", ignore=shutil.ignore_patterns("checkpoint*", "metrics*"))
    shutil.rmtree("first")
    flags = f"--data {settings.data} --init first --method standard --epochs 3 --batch-size 8 --num-points 64"
    for out in ("late", "early", "unbroken"):
        assert desenat("train", *flags.split(), "--preset", "quick", "--cpu", "--out", out)[0] == 0
        assert all(map(torch.equal, load_model(out).parameters(), load_model(unbroken).parameters()))
    assert "no run at first" in desenat("train", *flags.split(), "--out", "new")[0]


@pytest.mark.slow
def test_what_does_not_fit_is_refused_before_a_folder_is_made(tiny, shapes_file):
    train(tiny(epochs=1), "first", cpu=True)
    with pytest.raises(
        ValueError, match="a outside_nets:Small, do not fit this run's pointnet2_tiny"
    ) as error:
        train(tiny(model="pointnet2_tiny", init="first"), "second", cpu=True)
    assert len(str(error.value)) < 1000
    shapes = load_dataset(shapes_file)
    save_npz("wide.npz", train=PointDataset(shapes.points.repeat(1, 1, 2), shapes.labels, shapes.classes))
    with pytest.raises(ValueError, match=r"takes 3 channels.*--columns"):
        train(tiny(data="wide.npz", init="first", columns="all"), "second", cpu=True)
    assert not Path("second").exists()


@pytest.mark.slow
def test_a_run_keeps_the_sampling_that_it_began_with_and_predicts_by_strata(tiny, shapes_file):
    settings = tiny(num_points=40, epochs=1)
    train(tiny(num_points=40, epochs=1, sampling="random"), "random", cpu=True)
    run, drawn = (
        train(settings, "random", cpu=True),
        load_dataset(shapes_file, num_points=40, sampling="random"),
    )
    assert torch.equal(run.load_data().points, drawn.points)
    assert (run.preparation.sampling, run.preparation.drop_strays) == ("stratified", True)
    assert not torch.equal(train(settings, "usual", cpu=True).load_data().points, drawn.points)
    scored = tiny(num_points=40, epochs=1, method="desenat", options={"regions": 2})
    assert train(scored, "scored", baseline="random", cpu=True).settings.sampling == "random"
