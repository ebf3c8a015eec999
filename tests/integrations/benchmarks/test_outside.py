"""A benchmark from outside the package, in one file, from training to the page."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from desenat_integrations import PointCloudC, Report, evaluate, load_dataset, load_model
from desenat_integrations.benchmarks import Benchmark, Corruption, find_benchmark
from desenat_integrations.benchmarks.layout import MARK
from desenat_integrations.cli import app
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.evaluation import predict
from desenat_integrations.study.results import read_results

NAME = "outside_benchmark:Warehouse"
STUDY = f"""
settings = {{ epochs = 1, batch_size = 8, num_points = 32 }}
grid = {{ models = ["pointnet"], methods = ["standard"] }}
evaluations.mine = {{ benchmark = "{NAME}", saliency = true, protocol = "official" }}
"""


def desenat(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(Path(__file__).with_name("outside_benchmark.py"), tmp_path)
    train, test = (synthetic_shapes(count, num_points=32, seed=count) for count in (40, 10))
    save_npz("scans.npz", train=train, test=test)
    yield
    sys.modules.pop("outside_benchmark", None)


@pytest.mark.slow
def test_it_is_trained_for_evaluated_and_reported():
    recipe = "--model pointnet --method standard --epochs 5 --batch-size 8 --num-points 32"
    desenat(f"train --data scans.npz --out run {recipe} --cpu")
    assert "Warehouse <C>, generated sets" in desenat(
        f"evaluate run --benchmark {NAME} --json a.json --device cpu --protocol official"
    )
    report, test = Report.load("a.json"), load_dataset("scans.npz", "test")
    flat = predict(load_model("run"), test.points * torch.tensor([1, 0, 1]))
    assert (
        report.predictions["flatten", 5].tolist() == flat.tolist() != report.predictions["clean", 0].tolist()
    )
    assert report.groups["handling"]["er"] == pytest.approx(1 - sum(report.accuracy["flatten"]) / 5)

    desenat(f"corrupt --data scans.npz --benchmark {NAME} --out sets")
    desenat(f"evaluate run --benchmark {NAME} --files sets --json b.json --device cpu")
    assert Report.load("b.json").accuracy == report.accuracy
    with pytest.raises(ValueError, match="holds sets of warehouse, not of pointcloud_c"):
        PointCloudC("sets")
    # As if the benchmark's authors had made them.
    Path("sets/generated.json").unlink()
    for path in Path("sets").glob("[!.]*"):
        path.write_bytes(path.read_bytes().replace(MARK.encode(), b" " * len(MARK)))
    published = evaluate(load_model("run"), find_benchmark(NAME)("sets"))
    assert published.official["drift"].ce == pytest.approx((1 - published.official["drift"].oa) / 0.25)

    # A report opens without the benchmark's code.
    Path("outside_benchmark.py").unlink()
    del sys.modules["outside_benchmark"]
    desenat("report run --benchmark warehouse")
    page = Path("run/report.html").read_text(encoding="utf-8")
    for text in (
        "<h2>Warehouse &lt;C&gt;</h2>",
        "pressed towards the floor",
        "undamaged shapes only",
        "mOA (generated)",
    ):
        assert text in page
    assert all(f'<td class="word">{fact}</td>' in page for fact in ("scans.npz", "standard", "pointnet"))


@pytest.mark.slow
def test_a_study_takes_it():
    Path("study.toml").write_text(STUDY)
    output = desenat("study study.toml --data scans.npz --results results --cpu")
    (result,) = read_results(Path("results"))
    assert (list(result.accuracy), list(result.saliency)) == (
        ["flatten", "drift"],
        ["saliency_100", "saliency_200"],
    )
    heading = "clean flatten (generated) drift (generated) mOA (generated) saliency_100 saliency_200"
    assert heading in " ".join(output.split())
    assert "Nothing is left" in desenat("study study.toml --data scans.npz --results results --dry-run")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("warehouse", "unknown benchmark 'warehouse'"),
        ("outside_benchmark:Shop", "cannot import benchmark"),
        ("outside_benchmark:drift", "must be a subclass of Benchmark"),
        ("outside_benchmark:Benchmark", "that has corruptions"),
    ],
)
def test_an_unknown_name_is_an_error(name, message):
    with pytest.raises((ValueError, ImportError), match=message):
        desenat(f"corrupt --data scans.npz --benchmark {name} --out sets")
    assert not Path("sets").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": None}, "its own name and title"),
        ({"name": "../up"}, "cannot use the name"),
        ({"corruptions": {"bare": abs}}, "must map names to Corruption"),
        ({"groups": {"all": ["other"]}}, "unknown corruption"),
        ({"baseline": {"same": 0.5}}, "needs a score for 'clean'"),
    ],
)
def test_a_mistake_in_the_class_is_refused_as_it_is_defined(change, message):
    attributes = {"name": "mine", "title": "Mine", "corruptions": {"same": Corruption(abs, "")}} | change
    with pytest.raises(ValueError, match=message):
        type("Mine", (Benchmark,), {key: value for key, value in attributes.items() if value is not None})
