import pickle
import statistics
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn
from torch.optim.swa_utils import AveragedModel

from desenat_integrations import (
    PointCloudC,
    PointDataset,
    Report,
    ShapeNetC,
    create_model,
    evaluate,
    load_dataset,
)
from desenat_integrations._support.checkpoints import load_weights
from desenat_integrations.data import save_npz
from desenat_integrations.training import train
from desenat_integrations.workflows.reports import load_reports

MODEL = "--model foreign_nets:get_model --model-option normal_channel=false"
CALL = "--channels-first --select 0"


class ByHand(nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def same(first, second):
    assert first.conditions == second.conditions
    assert len(np.unique([*first.predictions.values()])) > 1
    return all(np.array_equal(row, second.predictions[name]) for name, row in first.predictions.items())


@pytest.fixture
def save(shapes_file):
    """Take a few steps, and save as those repositories do."""
    from foreign_nets import get_model

    def save(name):
        shapes = load_dataset(shapes_file)
        model = get_model(len(shapes.classes), normal_channel=False)
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(20):
            optimizer.zero_grad()
            nn.functional.nll_loss(model(shapes.points.mT)[0], shapes.labels).backward()
            optimizer.step()
        state = {"model_state_dict": model.state_dict(), "optimizer_state_dict": optimizer.state_dict()}
        torch.save({"epoch": 3, "instance_acc": np.mean([0.5, 0.6]), **state}, name)
        return model

    return save


@pytest.fixture
def command(desenat, shapes_file):
    return lambda words: desenat("evaluate", "--data", shapes_file, "--num-points", 64, *words.split())


@pytest.mark.slow
def test_one_command_evaluates_a_model_in_the_style_of_pointnet2_repositories(save, command, shapes_file):
    model = save("best.pth")
    code, output = command(
        f"{MODEL} {CALL} --weights best.pth --json best.json --device cpu --protocol official"
    )
    assert code == 0
    assert "best.pth (undeclared track)" in output
    assert sorted(path.name for path in Path().iterdir()) == ["best.json", "best.pth"]
    sets = PointCloudC.generate(load_dataset(shapes_file, "test"))
    torch.manual_seed(0)
    expected = evaluate(ByHand(model, lambda model, points: model(points.mT)[0]), sets)
    assert same(Report.load("best.json"), expected)


@pytest.mark.slow
def test_reports_of_several_seeds_give_a_mean_and_a_deviation(save, command, desenat):
    for seed in range(2):
        torch.manual_seed(seed)
        save("best.pth")
        assert command(f"{MODEL} {CALL} --weights best.pth --json mine_{seed}.json")[0] == 0
    assert desenat("compare", "mine_0.json", "mine_1.json", "--seeds", "--out", "table.md")[0] == 0
    moa = [100 * Report.load(f"mine_{seed}.json").moa for seed in range(2)]
    assert f"{statistics.mean(moa):.1f} ± {statistics.stdev(moa):.1f}" in Path("table.md").read_text("utf-8")


@pytest.mark.slow
def test_a_runs_weights_give_the_runs_report(tiny, command, desenat):
    train(tiny(lr=0.05, z_up=True), "run", cpu=True)
    assert desenat("evaluate", "run")[0] == 0
    assert (
        command("--model outside_nets:Small --weights run/weights.safetensors --z-up --json a.json")[0] == 0
    )
    assert same(Report.load("a.json"), *load_reports("run"))
    Path("zeros.safetensors").write_bytes(Path("run/weights.safetensors").read_bytes()[:-64] + bytes(64))
    assert "is damaged" in command("--model outside_nets:Small --weights zeros.safetensors")[0]


@pytest.mark.slow
def test_options_may_be_spelt_as_in_python(command):
    Path("spelt.py").write_text(
        "from outside_nets import Small\n"
        "def make(num_classes, **given):\n"
        "    assert given == {'a': False, 'b': True, 'c': None, 'd': 'None'}\n"
        "    return Small(num_classes)\n"
    )
    torch.save(create_model("outside_nets:Small", 10).state_dict(), "a.pth")
    options = " ".join(f"--model-option {pair}" for pair in ("a=False", "b=True", "c=None", "d='None'"))
    assert command(f"--model spelt:make --weights a.pth {options}")[0] == 0


@pytest.mark.slow
def test_a_model_may_import_the_files_beside_it(command):
    Path("their_models").mkdir()
    Path("their_models/their_layers.py").write_text("from outside_nets import Small\n")
    Path("their_models/net.py").write_text("from their_layers import Small\n")
    torch.save(create_model("outside_nets:Small", 10).state_dict(), "a.pth")
    assert command("--model their_models.net:Small --weights a.pth")[0] == 0


@pytest.mark.slow
def test_an_earlier_report_is_replaced_whatever_its_suffix(command):
    torch.save(create_model("outside_nets:Small", 10).state_dict(), "a.pth")
    for _ in range(2):
        assert command("--model outside_nets:Small --weights a.pth --json report.txt")[0] == 0


@pytest.mark.slow
def test_a_part_model_with_one_hot_categories_and_parts_last(desenat):
    from foreign_nets import get_part_model

    points, labels = torch.rand(4, 32, 3) - 0.5, torch.arange(4) % 2
    shapes = PointDataset(points, labels, ["a", "b"], parts=2 * labels[:, None] + (points[..., 1] > 0))
    save_npz("parts.npz", train=shapes, test=shapes)
    torch.save((model := get_part_model(4)).state_dict(), "parts.pth")
    words = "evaluate --model foreign_nets:get_part_model --weights parts.pth --data parts.npz --json a.json"
    words = f"{words} --num-points 32 --benchmark shapenet_c --protocol official {CALL}".split()
    assert "Pass --one-hot" in desenat(*words)[0]
    assert "pass --parts-last" in desenat(*words, "--one-hot")[0]
    assert desenat(*words, "--one-hot", "--parts-last")[0] == 0
    by_hand = ByHand(model, lambda model, points, labels: model(points.mT, torch.eye(2)[labels])[0].mT)
    assert same(
        Report.load("a.json"), evaluate(by_hand, ShapeNetC.generate(load_dataset("parts.npz", "test")))
    )


@pytest.mark.slow
def test_logits_are_taken_from_a_dict_and_spare_classes_must_be_named(command, shapes_file):
    from foreign_nets import InADict

    torch.save(InADict().state_dict(), "a.pt")
    words, names = (
        "--model foreign_nets:InADict --weights a.pt --select logits",
        load_dataset(shapes_file).classes,
    )
    assert "tells 12 classes apart, and the data has 10" in command(words)[0]
    assert command(f"{words} --class-names a,{','.join(names)},b")[0] == 0


@pytest.mark.slow
def test_each_mistake_names_its_flag(save, command):
    save("best.pth")
    before = Path("best.pth").read_bytes()
    Path("a.xyz").write_text("1 2 3")
    Path("a.h5").write_bytes(b"\x89HDF")
    for words, advice in {
        f"{MODEL} {CALL} --json a.xyz": "a.xyz would be overwritten",
        f"{MODEL} {CALL} --json a.h5": "a.h5 would be overwritten",
        f"{MODEL} --select 0": "Pass --channels-first",
        f"{MODEL} --channels-first": "the key of its logits with --select",
        f"{MODEL} --channels-first --select 2": "a tuple of (Tensor, Tensor), with no tensor at key=2",
        f"--model foreign_nets:get_model {CALL}": "size mismatch for sa.conv.weight",
        "--model foreign_nets:get_model": "takes (num_class, normal_channel=True)",
        f"{MODEL} --model-option num_class=40": "The data gives num_classes=10",
        "--model models/net.py:Net": "such as models.net:Net",
        f"{MODEL} --model-option width=3": "'width'. Give arguments as --model-option",
        f"{MODEL} {CALL} --one-hot": "are for part models",
        f"{MODEL} {CALL} --json best.pth": "is an input",
        f"{MODEL} run": "--model is for a checkpoint without a run",
        "": "or else --model, --weights",
    }.items():
        assert advice in command(f"{words} --weights best.pth")[0]
    assert Path("best.pth").read_bytes() == before


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Sequential(nn.Linear(4, 2)))


def prefixed(prefix, model):
    return {prefix + name: value for name, value in model.state_dict().items()}


EXTRAS = {"args": Namespace(out=Path("a")), "accuracies": np.ones(3), "log": defaultdict(list, loss=[1.0])}
WAYS = {
    "bare": lambda model: model.state_dict(),
    "parallel": lambda model: {"state_dict": nn.DataParallel(model).state_dict(), **EXTRAS},
    "parallel_and_compiled": lambda model: {"model": prefixed("module._orig_mod.", model)},
    "one_layer_compiled": lambda model: {
        name.replace("2.0", "2._orig_mod.0"): value for name, value in model.state_dict().items()
    },
    "lightning": lambda model: {"state_dict": prefixed("model.", model), "epoch": 1},
    "lightning_with_a_loss_and_an_average": lambda model: {
        "state_dict": prefixed("classifier._orig_mod.", model)
        | prefixed("ema.module.", network())
        | {"criterion.weight": torch.ones(2)}
    },
    "averaged": lambda model: AveragedModel(model).state_dict(),
    "beside_a_name": lambda model: {"model": "pointnet", "net": model.state_dict()},
}


def holds(model, source):
    return all(torch.equal(value, source.state_dict()[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("way", WAYS)
def test_weights_load_as_people_save_them(way):
    source = network()
    torch.save(WAYS[way](source), "new.pth")
    load_weights(model := network(), Path("new.pth"))
    assert holds(model, source)
    torch.save(WAYS[way](source), "old.pth", _use_new_zipfile_serialization=False)
    if reads_the_old_format():
        load_weights(model := network(), Path("old.pth"))
        assert holds(model, source)
    else:
        with pytest.raises(ValueError, match=r"format of torch before 1\.6"):
            load_weights(network(), Path("old.pth"))


def reads_the_old_format():
    torch.save({}, "empty.pth", _use_new_zipfile_serialization=False)
    try:
        return torch.load("empty.pth", weights_only=True) == {}
    except pickle.UnpicklingError:
        return False


def test_what_other_libraries_allow_is_no_obstacle_and_stays_allowed():
    torch.save(WAYS["parallel"](source := network()), "a.pth")
    # Torch takes any one of a name's entries, so there are many.
    theirs = [(type("Theirs", (dict,), {}), "collections.defaultdict") for _ in range(200)]
    with torch.serialization.safe_globals(theirs):
        before = {*torch.serialization.get_safe_globals()}
        load_weights(model := network(), Path("a.pth"))
        assert {*torch.serialization.get_safe_globals()} == before
    assert holds(model, source)


def test_safetensors_may_leave_out_a_tied_weight():
    def tied():
        return nn.Sequential(*[nn.Linear(3, 3)] * 2)

    save_model(source := tied(), "tied.safetensors")
    load_weights(model := tied(), Path("tied.safetensors"))
    assert holds(model, source)


def test_a_layer_that_is_itself_named_module_keeps_its_weights_and_its_version():
    class Versioned(nn.Linear):
        _version = 7

        def _load_from_state_dict(self, state, prefix, metadata, *arguments):
            assert metadata["version"] == 7
            super()._load_from_state_dict(state, prefix, metadata, *arguments)

    def nested():
        model = nn.Linear(3, 3)
        model.module = Versioned(3, 3)
        return model

    torch.save(nn.DataParallel(source := nested()).state_dict(), "a.pth")
    load_weights(model := nested(), Path("a.pth"))
    assert holds(model, source)


def test_a_key_chooses_among_several_models():
    plain, averaged = network(), network()
    torch.save({"model": plain.state_dict(), "other": prefixed("ema.", averaged) | {"step": 3}}, "a.pth")
    for key, source in [(None, plain), ("other.ema", averaged)]:
        load_weights(model := network(), Path("a.pth"), key)
        assert holds(model, source)
    with pytest.raises(ValueError, match=r"no weights at 'ema'.*'model', 'other'"):
        load_weights(model, Path("a.pth"), "ema")


# The layouts of timm 1.0, ema-pytorch 0.8 and torch_ema 0.3.
AVERAGES = {
    "torch": lambda model: AveragedModel(model).state_dict(),
    "torch_around_parallel": lambda model: AveragedModel(nn.DataParallel(model)).state_dict(),
    "timm": lambda model: prefixed("module._orig_mod.", model),
    "ema_pytorch": lambda model: (
        {"initted": torch.tensor(True), "step": torch.tensor(9)}
        | prefixed("online_model.", network())
        | prefixed("ema_model.", model)
    ),
    "torch_ema": lambda model: {"decay": 0.9, "shadow_params": [each.data for each in model.parameters()]},
}


@pytest.mark.parametrize("library", AVERAGES)
def test_averaged_weights_load_by_their_key(library):
    plain, averaged = network(), network()
    for model in (plain, averaged):
        model[1].running_mean.fill_(3)
    state = AVERAGES[library](averaged)
    torch.save({"model": plain.state_dict(), "ema": state}, "script.pth")
    inside = {f"ema.{name}": value for name, value in state.items()}
    torch.save({"state_dict": prefixed("model.", plain) | inside, "epoch": 1}, "lightning.ckpt")
    for file in ("script.pth", "lightning.ckpt"):
        for key, source in [(None, plain), ("ema", averaged)]:
            load_weights(model := network(), Path(file), key)
            assert holds(model, source)


def test_averaged_parameters_are_not_used_without_their_buffers():
    torch.save(AVERAGES["torch_ema"](network()), "a.pth")
    with pytest.raises(ValueError, match=r"Missing.*running_mean"):
        load_weights(network(), Path("a.pth"))
    with pytest.raises(ValueError, match="6 averaged parameters, and the model has 2"):
        load_weights(nn.Linear(3, 4), Path("a.pth"))


def test_a_key_that_is_missing_or_left_over_is_named():
    whole = prefixed("module.", network())
    for state, message in [
        ({name: value for name, value in whole.items() if "2.0.bias" not in name}, r'Missing.*"2\.0\.bias"'),
        (whole | {"module.spare": torch.ones(1)}, r'Unexpected.*"spare"'),
        (whole | {"loss.weight": torch.ones(1)}, r'Unexpected.*"loss\.weight"'),
        (whole | {"0.bias": torch.ones(4)}, r'Unexpected.*"module\.0\.bias"'),
        (prefixed("model.", network()) | {"head.bias": torch.ones(1)}, "'model.0.weight'.*--weights-key"),
        ({"teacher": whole}, "has 'teacher'.*--weights-key"),
    ]:
        torch.save(state, "a.pth")
        with pytest.raises(ValueError, match=message):
            load_weights(network(), Path("a.pth"))


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_file_that_holds_no_weights_is_named():
    torch.save(network(), "whole.pth")
    torch.save(torch.ones(2), "tensor.pth")
    save_file(network().state_dict(), "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-8])
    Path("cut.pth").write_bytes(Path("whole.pth").read_bytes()[:-200])
    Path("list.pkl").write_bytes(pickle.dumps([1]))
    Path("empty.pth").touch()
    causes = {"whole.pth": "holds a pickled torch.nn.*would run code", "tensor.pth": "holds a Tensor"}
    for file in Path().iterdir():
        with pytest.raises(ValueError, match=f"{file} {causes.get(file.name, 'is damaged')}"):
            load_weights(network(), file)
