import re
import shutil
import statistics
from pathlib import Path

import pytest
import torch

from desenat_integrations import PointDataset, Report, load_model
from desenat_integrations.data import save_npz
from desenat_integrations.training import train
from desenat_integrations.training.methods import METHODS, Batch, Job, Method
from desenat_integrations.training.methods.base import trains
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.workflows.reports import load_reports

ABLE = sorted(name for name, method in METHODS.items() if trains(method, "parts"))


def halves(count, categories=2):
    """Each category has a lower and an upper part, and some points have neither."""
    points, labels = torch.rand(count, 32, 3) - 0.5, torch.arange(count) % categories
    parts = (2 * labels[:, None] + (points[..., 1] > 0)).masked_fill(points[..., 1].abs() < 0.1, -1)
    return PointDataset(points, labels, list("abc"[:categories]), parts=parts)


@pytest.fixture
def parts():
    save_npz("halves.npz", train=halves(20), test=halves(4))
    usual = {"data": "halves.npz", "task": "parts", "model": "part_nets:Pointwise", "method": "standard"}
    usual |= {"num_points": 32, "normalize": False, "batch_size": 6, "epochs": 6, "lr": 0.5, "up": "y"}
    return lambda **changes: resolve_settings(usual, changes)


@pytest.mark.parametrize("method", ABLE)
@pytest.mark.slow
def test_each_able_method_learns_the_parts_of_a_sample_of_points(parts, method):
    options = {"regions": 2} if "regions" in METHODS[method].defaults else {}
    run = train(parts(method=method, options=options, split="fit", train_points=24), "run", cpu=True)
    # Labels that lost their points would give a third.
    assert run.metrics()[-1]["val_miou"] > 0.7


def test_damage_iou_adds_one_minus_the_miou_of_a_sure_answer():
    job = Job(4, 1, (1, 9, 3), 1, 1, 0.0, torch.device("cpu"), "none", torch.tensor([1]), [[0], [1, 2, 3]])
    method = METHODS["damage_iou"](torch.nn.Identity(), job, {})
    truth, answer = (
        torch.tensor([[1, 1, 1, 1, 1, 2, 2, 2, -100]]),
        torch.tensor([[1, 1, 1, 1, 2, 2, 2, 2, 3]]),
    )
    logits = 30.0 * torch.nn.functional.one_hot(answer, 4).mT
    loss = method.loss(logits, truth, Batch(None, truth, None, torch.tensor([0]), None))
    # With a point added to each: 4 of 5, 3 of 4, and a part that no labelled point has.
    miou = (5 / 6 + 4 / 5 + 1) / 3
    assert loss.item() == pytest.approx(30 / 8 + 1 - miou)
    with pytest.raises(ValueError, match="damage_iou cannot train classes"):
        resolve_settings({"data": "any", "method": "damage_iou"})


def test_a_method_keeps_its_own_members_named_parts_and_inputs():
    method = Method(torch.nn.Identity(), None, {})
    method.parts, method.inputs = torch.nn.ReLU(), torch.nn.Tanh()
    assert [method.model, method.parts, method.inputs] == list(method.children())


def test_the_defaults_are_the_papers():
    settings = resolve_settings({"data": "any", "task": "parts"})
    assert (settings.model, settings.num_points, settings.split) == ("edgemax_s", 2048, "trainval")


@pytest.mark.slow
def test_a_loaded_model_knows_its_parts_and_starts_a_run_with_more(parts):
    model = load_model(train(parts(model="edgemax_s", epochs=1, subset=6, lr=0.01), "run", cpu=True))
    assert (model.classes, model.category_parts) == (["a", "b"], [[0, 1], [2, 3]])
    save_npz("more.npz", train=halves(6, 3))
    tuned = load_model(
        train(parts(data="more.npz", model="edgemax_s", init="run", lr=0, epochs=1), "new", cpu=True)
    )
    assert tuned(torch.rand(1, 9, 3), torch.tensor([2])).shape == (1, 6, 9)
    assert torch.equal(tuned.widen.weight, model.widen.weight)


def test_what_cannot_do_parts_says_so(parts, tiny, shapes_file, desenat):
    for changes, message in [
        ({"method": "wolfmix"}, "wolfmix cannot train parts. These can .*damage"),
        ({"stream": True}, "cannot go with stream"),
        ({"model": "pointnet"}, "part model 'pointnet'"),
        ({"data": str(shapes_file)}, "has no parts.*--part-column"),
        ({"train_points": 33}, "at most num_points"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(parts(**changes), "refused", cpu=True)
    assert not Path("refused").exists()
    train(parts(epochs=1), "run", cpu=True)
    with pytest.raises(ValueError, match="trained for parts"):
        tiny(init="run")
    assert "choose the benchmark shapenet_c" in desenat("evaluate", "run", "--benchmark", "pointcloud_c")[0]
    defended = desenat("evaluate", "run", "--benchmark", "shapenet_c", "--defence", "remove_outliers")
    assert "for classifiers" in defended[0]


@pytest.mark.slow
def test_written_sets_give_the_report_of_generated_ones(parts, desenat):
    train(parts(), "run", cpu=True)
    flags = ["--benchmark", "shapenet_c"]
    assert not desenat("corrupt", "--data", "halves.npz", "--no-normalize", "--up=y", "--out=sets", *flags)[0]
    assert (
        "Clean class mIoU" in desenat("evaluate", "run", *flags, "--protocol=official", "--json", "a.json")[1]
    )
    assert not desenat("evaluate", "run", *flags, "--files", "sets", "--json", "b.json")[0]
    generated, read = Report.load("a.json"), Report.load("b.json")
    assert (generated.conditions, generated.accuracy) == (read.conditions, read.accuracy)


@pytest.mark.slow
def test_a_study_of_parts_and_the_spread_over_its_seeds(parts, desenat):
    Path("study.toml").write_text(
        '[settings]\ntask = "parts"\nnum_points = 32\nepochs = 1\n[grid]\nmodels = ["part_nets:Pointwise"]\n'
        'methods = ["standard", "spatial"]\nseeds = [0, 1]\n'
    )
    code, printed = desenat("study", "study.toml", "--data", "halves.npz", "--out", ".")
    assert not code
    assert "Instance mIoU (%): ShapeNet-C" in printed
    assert "Clean class mIoU" in printed

    runs = sorted(Path("runs").iterdir())
    for run in runs:
        method, seed = re.search(r"\.(\w+)\.seed(\d)", run.name).groups()
        shutil.copy(next(run.glob("reports/*.json")), f"{method}_{seed}.json")
    for sources in (runs, sorted(Path().glob("*_?.json"))):
        assert not desenat("compare", *sources, "--seeds", "--baseline", sources[-1], "--out", "table.md")[0]
        for method in ("standard", "spatial"):
            values = [100 * load_reports(run)[0].moa for run in runs if method in run.name]
            cell = f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
            assert re.search(rf"{method}.* \| 2 \|.* {cell} ", Path("table.md").read_text())
        assert re.search(r"standard.* 1\.000 ± ", Path("table.md").read_text())
    assert "±" not in desenat("compare", *runs)[1]
    assert "no two of these" in desenat("compare", runs[0], runs[-1], "--seeds")[0]
