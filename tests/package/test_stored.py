"""Files as each format version wrote them, from synthetic shapes. They are never rewritten."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from desenat_integrations import Report, load_dataset, load_model, load_scores
from desenat_integrations.benchmarks.manifest import read_manifest
from desenat_integrations.runs import open_run
from desenat_integrations.training import train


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
