"""What a user of a pretrained model waits for: the command's start, a folder of scans, and the ONNX file."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from desenat_integrations import classify, load_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.cli import app
from desenat_integrations.data import save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings

MODEL = "pretrained:modelnet40-scans"
FOLDER_SCANS, BATCH = 10_000, 32

pytestmark = pytest.mark.filterwarnings("ignore:dropped .* point")


def in_new_process(*arguments):
    """It has as many threads as this one, and may keep bytecode, as an installed package does."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def predict(run, path, scans):
    """A scan whose class rests on a doubtful up axis is refused, but only after the same work."""
    done = in_new_process("-m", "desenat_integrations", "predict", run, path)
    assert done.stdout.count("\n") + done.stderr.count("Say which axis is up") == scans, done.stderr


def in_this_process(folder):
    arguments = ["predict", MODEL, str(folder), "--up=y"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def scans_of(size, count):
    """Ten kinds of shape, beside the scanner and in its units."""
    return synthetic_shapes(count, num_points=size).points.numpy() * 2 + np.float32([8, 0, 1])


def write_plys(folder, scans, count):
    """`count` files, which take the scans in turn."""
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {scans.shape[1]}\n{axes}end_header\n"
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.ply").write_bytes(header.encode() + scans[number % len(scans)].tobytes())
    return folder


@pytest.mark.parametrize("kind", ["pretrained", "your run"])
def test_start(one_thread, compare, tmp_path, kind):
    """A pretrained model first votes on the up axis."""
    run, file = MODEL, write_plys(tmp_path / "one", scans_of(2048, 1), 1) / "0.ply"
    if kind == "your run":
        save_npz(data := tmp_path / "shapes.npz", train=synthetic_shapes(32))
        settings = {"data": str(data), "epochs": 1, "up": "y", "method": "standard", "optimizer": "adamw"}
        train(resolve_settings(settings), run := tmp_path / "run", cpu=True)
    case, floor = (
        f"desenat predict of one scan, {kind}, one thread",
        partial(in_new_process, "-c", "import torch"),
    )
    compare(case, partial(predict, run, file, 1), {"import torch": floor}, target=0.67, rounds=3)


def test_folder(compare_on_threads, tmp_path):
    keep_freed_memory()
    model, scans = load_model(MODEL), scans_of(1024, 200)
    folder = write_plys(tmp_path / "scans", scans, FOLDER_SCANS)
    clouds = torch.stack([model.preparation(scan) for scan in scans])
    batches = clouds[torch.arange(FOLDER_SCANS) % len(clouds)].split(BATCH)

    @torch.inference_mode()
    def alone(batches):
        for batch in batches:
            model(batch)

    # This fills numba's cache, for the new process too.
    alone(batches[:2]), in_this_process(write_plys(tmp_path / "few", scans, len(scans)))
    ours, peers = partial(predict, MODEL, folder, FOLDER_SCANS), {"the model alone": partial(alone, batches)}
    case = f"desenat predict of {FOLDER_SCANS:,} scans"
    compare_on_threads(case, ours, peers, target=0.7, keeps_ratio=False, rounds=1, warm_up=False)


@pytest.mark.parametrize(
    ("small", "large"), [((100, 1024), (1000, 1024)), ((4, 100_000), (4, 1_000_000))], ids=["scans", "points"]
)
def test_scaling(compare_scaling, tmp_path, small, large):
    def predicting(name, count, size):
        return partial(in_this_process, write_plys(tmp_path / name, scans_of(size, min(count, 100)), count))

    case = "desenat predict of {:,} scans of {:,} points".format(*large)
    compare_scaling(case, predicting("large", *large), predicting("small", *small), most=12, rounds=1)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    onnxruntime = pytest.importorskip("onnxruntime")
    from desenat_integrations import export_onnx

    export_onnx(MODEL, file := tmp_path_factory.mktemp("onnx") / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


@pytest.mark.parametrize(("size", "target"), [(1024, 1.5), (100_000, 1.0)])
def test_onnx(one_thread, compare, session, size, target):
    model, scans = load_model(MODEL), scans_of(size, 5)

    def exported():
        return [model.classes[session.run(None, {"points": scan[None]})[0].argmax()] for scan in scans]

    def eager():
        return [classify(model, scan).name for scan in scans]

    # After a batch, `classify` has numba's kernels.
    model(torch.rand(2, 1024, 3))
    assert exported() == eager()
    case = f"The ONNX file, {len(scans)} scans of {size:,} points, one thread"
    compare(case, exported, {"classify": eager}, target=target, rounds=15)
