import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from typer.testing import CliRunner

from desenat_integrations import load_dataset, load_model, load_scores
from desenat_integrations.cli import app
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes

# The real command, whose process kills itself as it starts on its third batch.
KILLED = """
import itertools, os, signal
from desenat_integrations.__main__ import main
from desenat_integrations.scores import scoring
real, batches = scoring.shapley_values, itertools.count(1)
def dying(*arguments, **options):
    if next(batches) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments, **options)
scoring.shapley_values = dying
main()
"""


def desenat(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def train(data, out, *more):
    flags = "--model pointnet --epochs 1 --batch-size 8 --num-points 64 --seed 3 --cpu"
    return desenat("train", "--data", data, "--out", out, *flags.split(), *more)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "data.npz"
    save_npz(
        path, train=synthetic_shapes(20, num_points=64), test=synthetic_shapes(10, num_points=64, seed=1)
    )
    train(path, path.with_name("run"), "--method", "standard")
    return path


@pytest.fixture
def run(data, tmp_path):
    return shutil.copytree(data.with_name("run"), tmp_path / "run")


@pytest.mark.slow
def test_training_takes_the_scores_that_the_command_stored(run, data, tmp_path):
    said = desenat("attribute", run, "--data", data)
    (path,) = run.glob("scores/*.safetensors")
    assert f"{path} holds scores for 20 clouds of 64 points" in said
    stored = path.read_bytes()
    train(data, tmp_path / "robust", "--method", "desenat_sd", "--baseline", run)
    assert [file.read_bytes() for file in run.glob("scores/*.safetensors")] == [stored]


def test_options_reach_the_estimator(run, data, tmp_path):
    out, shapes = tmp_path / "mine.safetensors", load_dataset(data, "test", num_points=64)
    desenat("attribute", run, "--split", "test", "--payoff", "logit", "--regions", 2, "--out", out)
    scores = load_scores(out, shapes)
    torch.testing.assert_close(scores.sum(1), load_model(run)(shapes.points)[range(10), shapes.labels])
    assert len(scores[0].unique()) == 2


def test_the_remaining_flags_are_recorded(run):
    flags = "--regions 2 --permutations 3 --removal repeat --shortcut never --seed 5"
    desenat("attribute", run, *flags.split())
    assert [path.stem for path in run.glob("scores/[!.]*")] == [
        "train-seed=5-regions=2-permutations=3-removal=repeat-shortcut=never"
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.slow
def test_the_command_continues_after_a_kill(run, data, tmp_path):
    words = ["attribute", str(run), "--batch-size", "4", "--device", "cpu", "--out"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *words, tmp_path / "killed"], timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert "Continuing after 8 of 20 clouds" in desenat(*words, tmp_path / "killed")
    desenat(*words, tmp_path / "whole")
    shapes = load_dataset(data, num_points=64)
    torch.testing.assert_close(
        load_scores(tmp_path / "killed", shapes), load_scores(tmp_path / "whole", shapes)
    )


@pytest.mark.slow
def test_other_data_and_bad_options_are_refused(run, tmp_path):
    desenat("attribute", run)
    other, path = synthetic_shapes(20, num_points=64, seed=9), tmp_path / "other.npz"
    for shapes, message in [
        (other, "holds scores for other points"),
        (replace(other, classes=["new", *other.classes[1:]]), "other classes"),
    ]:
        save_npz(path, train=shapes)
        with pytest.raises(ValueError, match=message):
            desenat("attribute", run, "--data", path)
    save_npz(path, train=replace(other, points=other.points.repeat(1, 1, 2)))
    with pytest.raises(ValueError, match="6 channels"):
        desenat("attribute", run, "--data", path, "--columns", "all")
    for option in ("payoff", "removal", "shortcut", "split", "device"):
        with pytest.raises(ValueError, match=option):
            desenat("attribute", run, f"--{option}", "nonsense")


@pytest.mark.slow
def test_the_report_shows_the_analyses_on_request(run, data, tmp_path):
    desenat("evaluate", run, "--data", data)
    other = shutil.copytree(run, tmp_path / "other")
    desenat("report", run, "--baseline", other, "--analyse", 2)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert page.count('class="plate"') == 4
    assert page.index("other, clean") < page.index("run, pointcloud_c/jitter 5")
    for words, message in [(["--data", data], "goes with"), (["--analyse", 2, "--out", "a.csv"], "HTML")]:
        with pytest.raises(ValueError, match=message):
            desenat("report", run, *words)
