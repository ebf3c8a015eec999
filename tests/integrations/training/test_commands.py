"""`desenat train` and `desenat demo`, as people type them, alone and under torchrun."""

import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from desenat_integrations import training
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.evaluation import Report
from desenat_integrations.runs import load_model, open_run
from desenat_integrations.training.recipes import resolve_settings


def torchrun(*arguments, module="desenat_integrations"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(
        [sys.executable, *launcher, "-m", module, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""} | loopback,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr


def test_train_says_what_it_read_and_which_class_is_empty(desenat):
    shapes = synthetic_shapes(20, num_points=64)
    save_npz("data.npz", train=replace(shapes, classes=[*shapes.classes, "sofa"]))
    flags = (
        "--data data.npz --model outside_nets:Small --method standard --epochs 1 --num-points 64 --out run"
    )
    code, output = desenat("train", *flags.split())
    assert code == 0
    assert f"read 20 shapes in {len(shapes.classes) + 1} classes; none is of the class 'sofa'\n" in output


@pytest.mark.slow
def test_two_ranks_train_to_equal_weights_and_evaluate_as_one_process_does(desenat, shapes_file):
    data = ["--data", shapes_file]
    sizes = ["--epochs", 2, "--batch-size", 8, "--num-points", 64, "-o", "regions=4"]
    torchrun(
        "train", *data, "--model", "outside_nets:reporting", "--method", "desenat_sd", *sizes, "--out", "run"
    )
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    record = Path("run/run.json")
    # From here on the same network, without its report at exit.
    record.write_text(record.read_text().replace("outside_nets:reporting", "outside_nets:Small"))
    saved = dict(load_model("run").named_parameters())
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, saved, rtol=0, atol=0)

    torchrun("evaluate", "run", *data, "--json", "two.json")
    assert desenat("evaluate", "run", *data, "--device", "cpu", "--json", "one.json")[0] == 0
    one, two = Report.load("one.json"), Report.load("two.json")
    assert two.conditions.shapes == 11
    np.testing.assert_equal(two.predictions, one.predictions)


@pytest.mark.slow
def test_a_network_from_outside_trains_resumes_and_is_evaluated_on_a_folder_of_scans(desenat):
    shapes = synthetic_shapes(60, num_points=90)
    for number, (points, label) in enumerate(zip(shapes.points, shapes.labels, strict=True)):
        folder = Path("my scans", shapes.classes[label], "train" if number < 40 else "test")
        folder.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{number}.xyz", 300 * points[: 70 + number % 20] + 50)
    Path("my_own_net.py").write_text(
        "import os, outside_nets\n"
        "class Net(outside_nets.Counting):\n"
        "    def forward(self, points):\n"
        "        if self.passes == 7 and os.path.exists('power cut'):\n"
        "            raise OSError('power cut')\n"
        "        return super().forward(points)\n"
    )
    Path("run.toml").write_text(
        'data = "my scans"\nnum_points = 64\nepochs = 9\n[options]\nkeep = [0.6, 1]\n'
    )
    command = ["train", "--config", "run.toml", "--model", "my_own_net:Net", "--epochs", 2, "--batch-size", 8]
    command += ["-o", "regions=4", "-o", "mode=repeat", "-o", "detach_clean=true", "--out", "run", "--cpu"]
    command += ["--method", "desenat_sd"]
    Path("power cut").touch()
    assert desenat(*command)[0] == "error: power cut"
    Path("power cut").unlink()
    code, printed = desenat(*command)
    assert code == 0
    assert "standard, epoch 1/2" not in printed
    assert "standard, epoch 2/2" in printed
    expected = {"keep": [0.6, 1.0], "regions": 4, "mode": "repeat", "detach_clean": True}
    assert expected.items() <= open_run("run").settings.options.items()
    assert "already finished" in desenat(*command)[1]
    assert desenat("evaluate", "absent")[0] == "error: there is no run at absent: no such folder"
    assert desenat("evaluate", "run", "--data", "my scans", "--json", "report.json")[0] == 0
    assert Report.load("report.json").conditions.shapes == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "error: no data"),
        (["--data", "nowhere"], "error: there is no dataset at"),
        (["--data", "x", "-o", "alpha"], "error: --option takes KEY=VALUE"),
        (["--data", "x", "-o", "alpha=1", "-o", "alpha=2"], "error: --option gives 'alpha' twice"),
        (["--config", "absent.toml"], "absent.toml"),
    ],
)
def test_bad_input_ends_in_one_message(desenat, arguments, message):
    assert message in desenat("train", "--out", "run", *arguments)[0]


def test_every_flag_reaches_its_setting(desenat, monkeypatch):
    calls = []
    monkeypatch.setattr(
        training, "train", lambda settings, out, **how: calls.append((resolve_settings(settings.given), how))
    )
    flags = (
        "--data shapes --model pointnet --method rsmix --epochs 2 --seed 3 --split fit --subset 4 "
        "--num-points 5 --normalize --z-up --xyz-only --batch-size 6 --lr 0.7 --weight-decay 0.8 "
        "--schedule cosine --clip 0.9 --label-smoothing 0.1 --precision bf16 --no-tf32 --compile "
        "--cuda-graph -o alpha=2.0 --model-option input_transform=true --tensorboard --cpu "
        "--augment scale_shift --optimizer muon --columns 2,1,0 --drop-nan --scale-colors --test-share 0.3 "
        "--split-seed 7 --suffixes .ply,.PCD --max-bytes 8 --max-memory 9 --max-classes 10 --cache c "
        "--workers 11 --sampling stratified --train-points 3 --task classes --part-column 4 "
        "--no-drop-strays --published --skip raw --group-by a --no-group-copies --no-size"
    )
    assert desenat("train", "--out", "run", *flags.split())[0] == 0
    assert desenat("train", "--out", "run", "--data", "shapes", "--preset", "paper_apes")[0] == 0
    assert desenat("train", "--out", "run", "--data", "shapes", "--method", "standard", "--stream")[0] == 0
    (settings, how), (preset, _), (streamed, _) = calls
    assert streamed.stream
    expected = {
        **{"data": "shapes", "model": "pointnet", "method": "rsmix", "epochs": 2, "seed": 3, "split": "fit"},
        **{"subset": 4, "num_points": 5, "normalize": True, "up": "z", "batch_size": 6},
        **{"drop_strays": False, "published": True, "names": None, "conventions": [], "size": False},
        **{"skip": ["raw"], "group_by": "a", "group_copies": False},
        **{"lr": 0.7, "weight_decay": 0.8, "schedule": "cosine", "clip": 0.9, "label_smoothing": 0.1},
        **{"precision": "bf16", "tf32": False, "compile": True, "cuda_graph": True},
        **{"augment": "scale_shift", "optimizer": "muon", "columns": [2, 1, 0], "drop_nan": True},
        **{"scale_colors": True, "test_share": 0.3, "split_seed": 7, "suffixes": [".ply", ".pcd"]},
        **{"max_bytes": 8, "max_memory": 9, "max_classes": 10, "stream": False, "cache": "c", "workers": 11},
        **{"sampling": "stratified", "train_points": 3, "task": "classes", "part_column": 4, "init": None},
        **{"options": {"alpha": 2.0, "probability": 0.5}, "model_options": {"input_transform": True}},
    }
    assert settings.stored() == expected
    assert (how["tensorboard"], how["cpu"]) == (True, True)
    assert (preset.epochs, preset.batch_size) == (200, 8)


def test_help_loads_no_torch():
    check = "import sys, desenat_integrations.cli; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.slow
def test_the_demo_says_that_its_shapes_are_synthetic_and_can_be_run_again(desenat):
    code, printed = desenat("demo", "--shapes", 10, "--epochs", 1)
    assert code == 0
    assert "These are synthetic shapes (10 training and 3 test shapes" in printed
    assert any({"standard", "desenat_sd", "scan_damage"} <= {*line.split()} for line in printed.splitlines())
    runs = [open_run(record.parent).settings for record in sorted(Path("runs/demo").glob("*/*/run.json"))]
    assert [(each.epochs, each.augment) for each in runs] == [
        (1, "scale_shift"),
        (2, "none"),
        (2, "scale_shift"),
    ]
    assert imread("runs/demo/adversarial_view.png")[..., :3].std() > 0.05
    code, again = desenat("demo", "--shapes", 10, "--epochs", 1)
    assert code == 0
    assert "epoch 1/1" not in again
