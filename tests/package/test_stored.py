"""Files as each format version wrote them, from synthetic shapes. They are never rewritten."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

from desenat_integrations import Report, classify, load_dataset, load_model, load_scores
from desenat_integrations.benchmarks.layout import read_manifest
from desenat_integrations.cli import app
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.study.results import read_results
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings


@pytest.fixture(params=["v1"])
def stored(request):
    return Path(__file__).with_name("stored") / request.param


@pytest.fixture
def expected(stored):
    """What the release that stored the files computed from them."""
    return json.loads((stored / "expected.json").read_bytes())


def test_a_run_opens_and_its_weights_give_the_same_logits(stored, expected):
    run, test = open_run(stored / "run"), load_dataset(stored / "shapes.npz", "test")
    assert (run.settings.method, run.classes) == ("standard", test.classes)
    assert [line["epoch"] for line in run.metrics()] == list(range(1, 41))
    assert_close(load_model(run)(test.points[:2]), torch.tensor(expected["logits"]), atol=1e-3, rtol=1e-3)


def test_an_unfinished_run_continues(stored, tmp_path):
    run = open_run(shutil.copytree(stored / "unfinished", tmp_path / "run"))
    (first,) = run.metrics()
    train(replace(run.settings, data=str(stored / "shapes.npz")), run.path, cpu=True)
    assert run.finished
    assert run.metrics()[0] == first
    assert len(run.metrics()) == 2


def test_scores_open_for_their_dataset(stored, expected):
    scores = load_scores(stored / "scores.safetensors", load_dataset(stored / "shapes.npz", "train"))
    assert scores.shape == (20, 64)
    assert scores[0, :4].tolist() == expected["scores"]


def test_a_report_opens_whole(stored, expected, tmp_path):
    report = Report.load(stored / "report.json")
    assert (report.clean, report.moa) == pytest.approx((expected["clean"], expected["moa"]))
    report.save(tmp_path / "again.json")
    old, new = (json.loads(path.read_bytes()) for path in (stored / "report.json", tmp_path / "again.json"))
    assert all(new[key] == old[key] for key in ("name", "classes", "labels", "sets", "accuracy"))


def test_the_manifest_of_generated_sets_opens(stored):
    manifest = read_manifest(stored)
    assert (manifest.benchmark, manifest.seed, manifest.num_points) == ("pointcloud_c", 3, 64)


@pytest.fixture
def second(tmp_path, monkeypatch):
    """What 0448c8f stored of ragged z-up scans with normals, parts and strays, and of HDF5 in metres."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("stored"))
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored") / "0448c8f", tmp_path / "stored"))
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("name", ["all_columns", "stratified", "normals", "metres", "parts"])
def test_a_run_reads_the_points_that_its_scores_belong_to(second, name):
    run = open_run(f"runs/{name}")
    (scores,) = run.path.glob("scores/*.safetensors")
    assert load_scores(scores, run.load_data()).shape[1] == 32
    test = run.load_data("test")
    logits = load_model(run)(test.points[:1], *[test.labels[:1]] * (name == "parts"))
    assert_close(logits.flatten()[:4], torch.tensor(second[name]["logits"]))


@pytest.mark.parametrize("name", ["all_columns", "stratified", "normals"])
def test_a_run_predicts_from_the_channels_that_it_trained_on_in_the_safe_frame(second, name):
    run, file = open_run(f"runs/{name}"), "scans/disc/test/0.csv"
    ours, trained_on = (
        cloud.unique(dim=0) for cloud in (run.preparation(file), run.load_data("test").points[0])
    )
    assert_close(ours[:, 3:], trained_on[:, 3:])
    scan = np.loadtxt(file, delimiter=",", skiprows=1)[:, : run.channels]
    with pytest.warns(UserWarning, match="dropped 1 point"):
        assert classify(run, np.vstack([scan, 0 * scan[0]])) == classify(run, file)


def test_a_run_on_hdf5_in_metres_is_given_metres(second):
    record = Path("runs/metres/run.json")
    record.write_text(record.read_text().replace('"shards"', json.dumps(str(Path("shards").absolute()))))
    with h5py.File("shards/test.h5") as file:
        scan = file["data"][0, :32]
    assert open_run("runs/metres").preparation(scan).tolist() == scan.tolist()


def test_the_command_that_made_a_run_finds_it_and_its_scores_serve_a_new_one(second):
    usual = {"data": "scans", "model": "stored_nets:Net", "epochs": 2, "batch_size": 2, "num_points": 32}
    assert train(Settings(**usual, method="standard", z_up=True), "runs/all_columns", cpu=True).channels == 7
    settings = Settings(**usual, method="desenat", z_up=True, options={"regions": 4})
    run = train(settings, "new", baseline="runs/all_columns", cpu=True)
    assert (run.preparation.drop_strays, len([*Path("runs/all_columns/scores").glob("*.safetensors")])) == (
        True,
        1,
    )


@pytest.mark.parametrize("name", ["report", "parts_report"])
def test_reports_give_their_figures(second, name):
    report = Report.load(f"{name}.json")
    assert [report.clean, report.moa] == pytest.approx(second[name])


def test_sets_are_scored_as_they_were(second):
    command = ["evaluate", "runs/stratified", "--files", "sets", "--partial", "--json", "new.json"]
    CliRunner().invoke(app, command, catch_exceptions=False)
    report = Report.load("new.json")
    assert (report.clean, report.accuracy["jitter"][4]) == (second["report"][0], second["jitter"])


def test_a_study_keeps_its_results_after_the_changelogs_upgrade_step(second):
    Path("study.toml").write_text("""
        [settings]
        epochs = 1
        batch_size = 2
        num_points = 32
        sampling = "random"
        up = "y"
        size = false
        preset = "quick"
        columns = "all"

        [grid]
        methods = ["standard"]
        models = ["pointnet2_tiny"]

        [evaluations.pointcloud_c]
        protocol = "official"
    """)
    command = ["study", "study.toml", "--data", "scans", "--results", "study", "--dry-run"]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert (result.exit_code, result.output) == (0, "Nothing is left to do.\n")


def test_released_results_have_every_option_that_their_methods_have_now():
    """Or a study would take them for those of other runs."""
    folder = Path(__file__).parents[2] / "bench" / "results"
    results = [result for name in ("edgemax", "strict") for result in read_results(folder / name)]
    assert "region_mix" in {result.settings["method"] for result in results}
    for result in results:
        stored = {name: result.settings[name] for name in ("method", "options")}
        assert resolve_settings({"data": "", **stored}).options.keys() == stored["options"].keys()
        # That release warped every cloud.
        assert stored["options"].get("warp", 1) == 1
