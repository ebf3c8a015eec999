import json
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from matplotlib.image import imread
from plyfile import PlyData

from desenat_integrations import PointDataset, classify, load_dataset, load_model, segment
from desenat_integrations.data import save_npz
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.defences import RemoveOutliers
from desenat_integrations.runs import open_run
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.tasks import CLASSIFICATION
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.workflows.predicting import Trained
from desenat_integrations.workflows.reports import load_reports

SURVEY = np.array([412345.678, 5412345.678, 310.0])


def put(name, points):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (np.save if name.endswith(".npy") else np.savetxt)(name, points)


def saved(name="a.json"):
    return json.loads(Path(name).read_text(encoding="utf-8"))["files"]


@pytest.fixture
def scans(tiny, shapes_file):
    """A run, three raw scans in nested folders, and the softmax that each should get."""
    model = load_model(run := train(tiny(z_up=True), "run", cpu=True))
    raw = 7 * load_dataset(shapes_file, "test").points[:3].double().numpy() + SURVEY
    names = ["scans/a.xyz", "scans/deep/a.npy", "scans/z.txt"]
    for name, points in zip(names, raw, strict=True):
        put(name, points)
    logits = model(load_dataset(shapes_file, "test", z_up=True).points[:3]).detach()
    expected = (logits / run.temperature()).softmax(1)
    return [str(Path(name)) for name in names], raw, expected


def test_a_folder_gives_the_top_classes_and_their_probabilities(scans, desenat):
    (names, _, expected), classes = scans, open_run("run").classes
    put("scans/.hidden.xyz", np.eye(3))
    Path("scans/deep/back").symlink_to("..")
    plain = [f"{name}\t{classes[row.argmax()]}" for name, row in zip(names, expected, strict=True)]
    assert desenat("predict", "run", "scans", "--json", "a.json") == (0, "\n".join([*plain, ""]))
    lines = desenat("predict", "run", "scans", "--top", 2)[1].splitlines()
    for name, row, line, entry in zip(names, expected, lines, saved(), strict=True):
        file, *cells = line.split("\t")
        assert (file, cells[::2]) == (name, [classes[number] for number in row.topk(2).indices])
        assert [*map(float, cells[1::2])] == pytest.approx(row.topk(2).values.tolist(), abs=1e-4)
        assert (entry["file"], entry["class"], entry["points"]) == (name, cells[0], 64)
        assert [entry["probabilities"][each] for each in classes] == pytest.approx(row.tolist(), abs=1e-5)
    assert desenat("predict", "run", "scans", "--suffixes", ".npy")[1].splitlines() == plain[1:2]


def test_the_answers_replace_only_earlier_answers(scans, desenat):
    kept = {
        path: path.read_bytes()
        for path in [*Path("run").glob("*.*"), Path("scans/z.txt")]
        if path.stat().st_size
    }
    for path in kept:
        message, printed = desenat("predict", "run", "scans/a.xyz", "--json", path)
        assert "would be overwritten" in message
        assert not printed
    assert all(path.read_bytes() == content for path, content in kept.items())


@pytest.mark.slow
def test_each_scan_is_explained_in_a_picture_and_at_its_own_points(scans, desenat):
    (names, raw, expected), plain = scans, desenat("predict", "run", "scans/a.xyz", "scans/deep")
    # The second time, the folder also holds what the first wrote.
    for _ in range(2):
        assert desenat("predict", "run", "scans/a.xyz", "scans/deep", "--explain", "scans/deep/why") == plain
    for name, points, shares in zip(names[:2], raw, expected, strict=False):
        stem = Path("scans/deep/why") / Path(name).relative_to("scans")
        vertices = PlyData.read(f"{stem}.explained.ply")["vertex"]
        np.testing.assert_array_equal(np.c_[vertices["x"], vertices["y"], vertices["z"]], points)
        gain = shares.max().logit() - torch.tensor(1 / len(shares)).logit()
        assert vertices["shapley"].sum() == pytest.approx(float(gain), abs=1e-3)
        most = vertices[vertices["shapley"].argmax()]
        assert most["red"] > most["blue"]
        assert imread(f"{stem}.explained.png").std() > 0


def test_bad_files_are_reported_and_the_others_classified(scans, desenat):
    good = desenat("predict", "run", "scans")[1]
    Path("scans/b.ply").write_text("ply\n")
    Path("scans/notes.docx").touch()
    Path("empty").mkdir()
    with pytest.warns(UserWarning, match=r"passed over .*notes\.docx"):
        message, output = desenat("predict", "run", "absent.xyz", "scans", "empty", "--json", "a.json")
    assert output == good
    assert message.startswith("error: 3 of 6 files failed")
    errors = {Path(entry["file"]).name: entry["error"] for entry in saved() if "error" in entry}
    assert [*errors] == ["absent.xyz", "b.ply", "empty"]
    assert all(name in error and error in message for name, error in errors.items())


def test_no_input_is_overwritten(scans, desenat):
    Path("link").symlink_to("scans")
    put("other.xyz", np.eye(3))
    for file in map(Path, ["link/a.xyz", "run/run.json", "other.xyz"]):
        before = file.read_bytes()
        assert "would be overwritten" in desenat("predict", "run", "scans", "--json", file)[0]
        assert file.read_bytes() == before


@pytest.mark.filterwarnings("error")
def test_only_a_sparse_scan_gets_a_warning(scans, desenat):
    put("few.xyz", scans[1][0, :15])
    put("enough.xyz", scans[1][0, :16])
    assert desenat("predict", "run", "enough.xyz")[0] == 0
    with pytest.warns(UserWarning, match=r"few\.xyz has only 15 of the 64 points"):
        code, output = desenat("predict", "run", "few.xyz")
    assert (code, output.count("\n")) == (0, 1)


def test_python_classifies_a_raw_scan_in_one_call(scans):
    (file, *_), (raw, *_), (expected, *_) = scans
    model = load_model("run")
    for source, scan in [("run", file), (model, np.c_[raw, np.ones(64)]), (model, torch.tensor(raw))]:
        answer = classify(source, scan)
        assert answer.name == model.classes[expected.argmax()] == next(iter(answer.probabilities))
        assert [*answer.probabilities.values()] == pytest.approx(sorted(expected.tolist())[::-1], abs=1e-5)
    assert classify(model, raw, z_up=False) != answer
    assert classify(model, np.c_[raw, raw], columns="xyz") == classify(model, raw, columns="1,2,3") == answer
    with pytest.raises(ValueError, match=r"must have the columns \(1, 2, 3\)"):
        classify(model, np.c_[np.arange(64), raw], columns="1,2,3")
    assert classify(RemoveOutliers(model), raw).name in model.classes
    with pytest.raises(ValueError, match="give one from load_model"):
        classify(torch.nn.Linear(3, 3), raw)
    with pytest.raises(ValueError, match="call classify"):
        segment(model, raw)


def test_nan_logits_give_no_answer(scans, desenat):
    model = load_model("run")
    torch.nn.init.constant_(next(model.parameters()), torch.nan)
    save_weights(open_run("run"), model, {})
    code, output = desenat("predict", "run", scans[0][0], "--top", 2, "--json", "a.json")
    assert (code, output) == (0, f"{scans[0][0]}\t(no answer: the logits hold NaN)\n")
    assert (saved()[0]["class"], saved()[0]["probabilities"]) == (None, {})


@pytest.fixture(params=["random"])
def halves(request):
    """A run on z-up files whose weights are set by hand: each category has a lower and an upper part."""
    points, labels = torch.rand(4, 256, 3), torch.arange(4) % 2
    shapes = PointDataset(points, labels, ["mug", "lamp"], parts=2 * labels[:, None] + (points[..., 2] > 0.5))
    save_npz("halves.npz", train=shapes, test=shapes)
    settings = {"data": "halves.npz", "task": "parts", "model": "part_nets:Pointwise", "method": "standard"}
    settings |= {"num_points": 256, "epochs": 1, "z_up": True, "sampling": request.param}
    model = load_model(run := train(resolve_settings(settings), "run", cpu=True))
    for weight in model.parameters():
        weight.detach().zero_()
    model.point.weight.detach()[:, 1] = torch.tensor([-1.0, 1, -1, 1])
    save_weights(run, model, {})


def two_slabs(count):
    """Survey coordinates with a gap between two levels, and whether each point is on the upper one."""
    upper = np.arange(count) % 3 > 0
    return np.random.default_rng(0).random((count, 3)) + upper[:, None] * [0, 0, 9] + SURVEY, upper


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("halves", ["random", "stratified"], indirect=True)
def test_every_point_is_written_with_its_own_coordinates_and_its_part(halves, desenat):
    for count in (100, 257, 5000):
        points, upper = two_slabs(count)
        expected = 2 + upper
        points[7, 0], expected[7] = np.nan, -1
        put("scan.npy", points)
        words = "predict run scan.npy --category lamp --drop-nan --out scan.ply --json a.json"
        assert desenat(*words.split()) == (0, "scan.npy\tscan.ply\n")
        vertex = PlyData.read("scan.ply", mmap=False)["vertex"]
        np.testing.assert_array_equal(np.c_[vertex["x"], vertex["y"], vertex["z"]], points)
        np.testing.assert_array_equal(vertex["label"], expected)
        np.testing.assert_array_equal(segment("run", points, 1, drop_nan=True), expected)
        colors = np.c_[vertex["red"], vertex["green"], vertex["blue"]]
        assert len(np.unique(colors, axis=0)) == len(np.unique(np.c_[colors, expected], axis=0)) == 3
        assert saved()[0]["parts"] == {str(part): (expected == part).sum() for part in (-1, 2, 3)}


def test_a_mesh_keeps_its_faces_and_files_of_one_name_stay_apart(halves, desenat):
    for name in ("scans/a/box.off", "scans/a/box.ply", "scans/b/box.ply"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (box := trimesh.creation.box()).export(name)
    Path("scans/a/bad.xyz").touch()
    # The second time, the folder also holds what the first wrote.
    for _ in range(2):
        message, output = desenat("predict", "run", "scans", "--category", "mug", "--out", "scans/parts")
        assert "bad.xyz" in message
        written = [line.split("\t")[1] for line in output.splitlines()]
        assert len(written) == len({*Path("scans/parts").rglob("*.*")}) == 3
    for file in written:
        mesh = trimesh.load(file, process=False)
        np.testing.assert_array_equal(mesh.triangles, box.triangles)
        np.testing.assert_array_equal(PlyData.read(file)["vertex"]["label"], mesh.vertices[:, 2] > 0)


def test_parts_need_a_category_and_a_place_that_is_no_input(halves, desenat):
    trimesh.creation.box().export("box.ply")
    Path("other.ply").write_bytes(before := Path("box.ply").read_bytes())
    for words, advice in {
        "--category mug": "give --out",
        "--out parts": "(--category): mug, lamp",
        "--out parts --category lamb": "Did you mean 'lamp'",
        "--out box.ply --category mug": "is an input",
        "--out other.ply --category mug": "other.ply would be overwritten",
        "box.ply --out one.ply --category mug": "give a folder as --out",
    }.items():
        assert advice in desenat("predict", "run", "box.ply", *words.split())[0]
    assert Path("box.ply").read_bytes() == Path("other.ply").read_bytes() == before
    assert not Path("parts").exists()


@pytest.mark.slow
def test_a_part_run_is_evaluated_on_shapenet_c_by_default(halves, desenat):
    assert desenat("evaluate", "run", "--keep-seen")[0] == 0
    assert [report.conditions.benchmark for report in load_reports("run")] == ["shapenet_c"]


def test_only_scans_whose_class_depends_on_a_doubtful_up_axis_are_refused():
    class LongestAxis(torch.nn.Module):
        def forward(self, clouds):
            return clouds[:, 0].abs()

    trained = Trained(LongestAxis(), Preparation(up="y"), "xyz", CLASSIFICATION, rival_axes=["-y", "z"])
    clouds, names = torch.eye(3)[[1, 0, 2, 1, 0], None], [None, "a", "b", "c", "d"]
    assert [getattr(each, "name", str(each)[:52]) for each in trained.classify_upright(clouds, names)] == [
        "y",
        "x",
        "b shows z if y is up, or z if -y is up, or y if z is",
        "c shows y if y is up, or y if -y is up, or z if z is",
        "x",
    ]
