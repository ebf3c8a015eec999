import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from desenat_integrations import classify, create_model, export_onnx, load_model, segment
from desenat_integrations._support.outputs import check_outputs
from desenat_integrations.cli import app
from desenat_integrations.runs import Run, Settings
from desenat_integrations.runs.folder import claim
from desenat_integrations.runs.weights import save_weights

CLASSES = ["car", "pole", '树 "1"']
PARTS = [[0, 1], [2, 3, 4], [5]]
pytestmark = pytest.mark.filterwarnings("ignore:the scan has only", "ignore:dropped")


@pytest.fixture(autouse=True)
def _in_a_folder(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)


def calibrated(model, *inputs):
    """With BatchNorm's initial statistics the logits barely see the points."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.momentum = 1.0
    with torch.no_grad():
        model(*inputs)
    return model.eval()


def saved_run(model, channels=3, parts=None, **settings):
    settings = Settings(data="scans", model=model, task="parts" if parts else "classes", **settings)
    run = Run(Path("run"), settings, CLASSES, channels, "", "", {}, category_parts=parts)
    inputs = [torch.randn(6, 64, channels) * torch.rand(6, 1, channels), *[torch.arange(6) % 3] * bool(parts)]
    with claim(run):
        save_weights(run, calibrated(run.create_model(), *inputs), {})
    return run


def scans(batch, size):
    """In metres, far from the origin, and to the centimetre, which makes ties."""
    points = np.random.default_rng(size).normal(size=(batch, size, 3)) * [4, 1, 2] + [400, -90, 12]
    return points.round(2).astype(np.float32)


def has_float64(graph):
    attributes = [each for node in graph.node for each in node.attribute]
    types = [tensor.data_type for tensor in (*graph.initializer, *(each.t for each in attributes))]
    types += [each.i for each in attributes if each.name == "to"]
    return onnx.TensorProto.DOUBLE in types or any(has_float64(each.g) for each in attributes if each.g.node)


@pytest.mark.slow
def test_the_manual_classifies_raw_scans_of_any_size_as_predict_does(capsys):
    model = load_model(saved_run("edgemax_s", z_up=True))
    result = CliRunner().invoke(app, ["export", "run", "--out", "model.onnx"], catch_exceptions=False)
    assert result.output.startswith("Saved model.onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "run"]
    file = onnx.load("model.onnx")
    onnx.checker.check_model(file)
    assert [each.domain for each in file.opset_import] == [""]
    assert b"edgemax.py" not in file.SerializeToString()
    assert not has_float64(file.graph)

    np.savetxt("new_scan.xyz", scans(1, 500)[0])
    page, names = (Path(__file__).parents[3] / "docs/deployment.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```py\n(.*?)```", page, re.S)[1], names)
    assert capsys.readouterr().out == classify(model, "new_scan.xyz").name + "\n"
    session = names["session"]
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("points", ["B", "N", 3])]
    for batch, size in ((1, 2), (2, 16), (1, 1024), (3, 1025), (1, 100_000)):
        points = scans(batch, size)
        (logits,) = session.run(["logits"], {"points": points})
        expected = [[classify(model, scan).probabilities[name] for name in CLASSES] for scan in points]
        np.testing.assert_allclose(torch.tensor(logits).softmax(1), expected, atol=1e-4)

    clean = np.random.default_rng(0).random((2000, 3), np.float32) * np.float32([8, 2, 4]) + 400
    bad = [[np.nan, 1, 2], [1, np.inf, 2], [0, 0, 0], clean[0] + 500]
    counts = (1000, 1000, 1000, 100)
    for row, count in zip(bad, counts, strict=True):
        faulty = np.insert(clean, np.arange(count) * 2, row, axis=0)
        np.testing.assert_array_equal(
            *(session.run(None, {"points": scan[None]})[0] for scan in (clean, faulty))
        )
    refused = np.float32(
        [clean, np.ones_like(clean), clean + np.where(np.arange(2000) < 9, 0, np.nan)[:, None]]
    )
    assert np.isnan(session.run(None, {"points": refused})[0]).all(1).tolist() == [False, True, True]


@pytest.mark.slow
def test_every_point_gets_the_part_that_segment_gives_with_normals_and_colours():
    reading = {"columns": "xyz,normals,colors", "scale_colors": True, "up": "z"}
    run = saved_run("export_nets:Pointwise", 9, PARTS, num_points=64, sampling="stratified", **reading)
    assert export_onnx("run", "parts.onnx") < 1e-5
    session, model = onnxruntime.InferenceSession("parts.onnx"), load_model(run)
    known = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (known["classes"], known["category_parts"], len(known["columns"])) == (CLASSES, PARTS, 9)
    for size in (5, 64, 129, 1000):
        points = np.random.default_rng(0).random((3, size, 9), np.float32)
        points[..., 6:] *= np.float32([1, 255, 65535])[:, None, None]
        points[0, 1, 0], points[1, 2, 8], points[2, 3, :3] = np.nan, np.nan, 50
        (logits,) = session.run(None, {"points": points, "categories": np.array([1, 0, 1])})
        for scan, row, category in zip(points, logits, [1, 0, 1], strict=True):
            own = np.array(PARTS[category])
            assert (
                np.where(np.isnan(row[0]), -1, own[row[own].argmax(0)]).tolist()
                == segment(model, scan, category).tolist()
            )


@pytest.mark.slow
def test_a_model_of_y_up_shapes_is_exported_for_z_up_scans():
    model, points = load_model(saved_run("export_nets:Pointwise", num_points=32)), scans(1, 50)
    CliRunner().invoke(app, ["export", "run", "--out", "model.onnx", "--z-up"], catch_exceptions=False)
    check_outputs([(Path("model.onnx"), "ONNX model")])
    Path("theirs.onnx").write_bytes(onnx.helper.make_model(onnx.GraphProto()).SerializeToString())
    with pytest.raises(ValueError, match="would be overwritten"):
        CliRunner().invoke(app, ["export", "run", "--out", "theirs.onnx"], catch_exceptions=False)
    session = onnxruntime.InferenceSession("model.onnx")
    known = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert (known["format"], known["version"], known["preparation"]["up"]) == ("desenat-onnx", 2, "z")
    shares = torch.tensor(session.run(None, {"points": points})[0][0]).softmax(0).tolist()
    answer = pytest.approx(dict(zip(CLASSES, shares, strict=True)), abs=1e-5)
    assert classify(model, points[0], z_up=True).probabilities == answer
    assert classify(model, points[0]).probabilities != answer


@pytest.mark.parametrize(
    ("model", "cause"),
    [("Branching", "cannot be exported to ONNX: .*data-dependent"), ("TwoFaced", "by 0.02")],
)
@pytest.mark.slow
def test_a_model_that_fails_leaves_the_old_file(model, cause, capfd):
    saved_run(f"export_nets:{model}", num_points=32, sampling="stratified")
    Path("model.onnx").write_bytes(old := b'\x08 "desenat-onnx"')
    with pytest.raises(ValueError, match=cause):
        export_onnx("run", "model.onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "run"]
    assert Path("model.onnx").read_bytes() == old
    assert capfd.readouterr() == ("", "")


def test_no_other_kind_of_file_is_overwritten():
    run = saved_run("export_nets:Pointwise")
    with pytest.raises(ValueError, match=r"must end in \.onnx"):
        export_onnx(run, run.weights_path)


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if re.search(r"workflows\.export(\.writing)?$", name)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r'needs onnxruntime: pip install "desenat-aug\[export\]"'):
        CliRunner().invoke(app, ["export", "run", "--out", "model.onnx"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "categories"), [("pointnet2_tiny", None), ("pointnet2_ssg", 3), ("dgcnn", 3)]
)
@torch.no_grad()
@pytest.mark.slow
def test_one_torch_program_serves_any_number_of_points(name, categories):
    def inputs(size):
        return torch.rand(3, size, 3).double() - 0.5, *[torch.arange(3)] * bool(categories)

    model = calibrated(create_model(name, 5, num_categories=categories).double(), *inputs(40))
    sizes = [{1: torch.export.Dim("size", min=1)}, *[None] * bool(categories)]
    program = torch.export.export(model, inputs(50), dynamic_shapes=sizes).module()
    for size in (1, 2, 17, 130):
        given = inputs(size)
        torch.testing.assert_close(program(*given), model(*given))
