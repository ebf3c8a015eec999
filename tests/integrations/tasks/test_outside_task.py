"""Tasks from outside the package, in one file, from training to the page and to new scans."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from plyfile import PlyData
from typer.testing import CliRunner

from desenat_integrations import PointDataset, Report, classify, export_onnx, load_model, segment
from desenat_integrations.cli import app
from desenat_integrations.data import save_npz
from desenat_integrations.tasks import TASKS, Task

RECIPE = "--data scans.npz --out run --cpu --no-normalize --no-drop-strays --up y --epochs 20 --batch-size 4"
RECIPE += " --optimizer adamw --lr 0.5 --weight-decay 0"


def desenat(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def shapes(count):
    """Each grade is taller than the last, and each point is in the lower or the upper half."""
    labels, points = torch.arange(count) % 3, torch.rand(count, 32, 3) - 0.5
    points[..., 1] = torch.linspace(-1, 1, 32) * (0.2 + 0.3 * labels[:, None])
    return PointDataset(points, labels, ["low", "middle", "tall"], parts=(points[..., 1] > 0).long())


@pytest.fixture
def test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Collecting doctests has imported the file under another name.
    forget()
    shutil.copy(Path(__file__).with_name("outside_task.py"), tmp_path)
    save_npz("scans.npz", train=shapes(24), test=(test := shapes(6)))
    yield test
    forget()


def forget():
    """As in a new process."""
    sys.modules.pop("outside_task", None)
    for name in ("grade", "semantic"):
        TASKS.pop(name, None)


@pytest.mark.slow
def test_a_regression_is_trained_evaluated_and_reported(test):
    desenat(f"train --task outside_task:Grade {RECIPE}")
    forget()
    assert "Closeness by severity" in desenat("evaluate run --device cpu --json a.json")
    report, model = Report.load("a.json"), load_model("run")
    closeness = 1 - (model(test.points)[:, 0] - test.labels).abs()
    assert report.clean == pytest.approx(closeness.mean().item(), abs=1e-5)
    assert report.clean > 0.9 > 0.5 > report.accuracy["flatten"][-1]
    assert report.mistakes() == report.confusions() == []

    forget()
    desenat("report run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("<h2>Grade-C</h2>", "One minus the distance from the grade."))
    assert "Confusion matrix" not in page

    forget()
    np.save("scan.npy", test.points[2].numpy())
    file, grade = desenat("predict run scan.npy --device cpu").split()
    assert (file, float(grade)) == ("scan.npy", pytest.approx(model(test.points)[2, 0].item(), abs=1e-4))
    for refused, message in [
        (lambda: desenat("predict run scan.npy --top 2"), "--top is for classifiers"),
        (lambda: desenat("predict run scan.npy --out a.ply"), "are for part runs"),
        (lambda: desenat("evaluate run --saliency"), "for classifiers, and this task is grade"),
        (lambda: classify(model, test.points[0].numpy()), "for classifiers, and this task is grade"),
        (
            lambda: desenat("evaluate run --benchmark pointcloud_c"),
            "choose the benchmark outside_task:GradeC",
        ),
        (lambda: desenat(f"train --task grade --method wolfmix {RECIPE}"), "cannot train grade.*standard"),
    ]:
        with pytest.raises(ValueError, match=message):
            refused()


@pytest.mark.slow
def test_labels_of_points_follow_them_through_the_damage_and_into_files(test):
    onnxruntime = pytest.importorskip("onnxruntime")
    desenat(f"train --task outside_task:Semantic {RECIPE}")
    desenat("evaluate run --device cpu --protocol official --json a.json")
    reading = "--data scans.npz --no-normalize --no-drop-strays"
    desenat(f"corrupt {reading} --benchmark outside_task:SemanticC --out sets")
    assert "Point accuracy" in desenat("evaluate run --device cpu --files sets --json b.json")
    desenat("evaluate run --device cpu --protocol deployed --json c.json")
    right = (load_model("run")(test.points).argmax(1) == test.parts).float().mean().item()
    for report in map(Report.load, ("a.json", "b.json", "c.json")):
        assert report.clean == pytest.approx(right)
        assert report.moa > 0.85
    desenat("report run")
    assert "Truth and answer" in Path("run/report.html").read_text(encoding="utf-8")

    np.save("scan.npy", scan := test.points[0].numpy())
    expected = load_model("run")(test.points).argmax(1)[0].tolist()
    desenat("predict run scan.npy --device cpu --out scan.ply")
    assert PlyData.read("scan.ply")["vertex"]["label"].tolist() == segment("run", scan).tolist() == expected
    with pytest.raises(ValueError, match="semantic takes no category"):
        segment("run", scan, "low")
    export_onnx("run", "run.onnx")
    (logits,) = onnxruntime.InferenceSession("run.onnx").run(None, {"points": scan[None]})
    assert logits.argmax(1)[0].tolist() == expected


@pytest.mark.parametrize(
    ("name", "message"), [("grade", "unknown task 'grade'"), ("outside_task:GradeC", "subclass of Task")]
)
def test_an_unknown_task_is_an_error(test, name, message):
    with pytest.raises(ValueError, match=message):
        desenat(f"train --task {name} {RECIPE}")


def test_a_task_cannot_take_the_name_of_one_of_ours():
    with pytest.raises(ValueError, match="another task has it"):
        type("Mine", (Task,), {"name": "parts"})
