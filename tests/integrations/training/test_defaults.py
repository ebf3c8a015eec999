"""What `desenat train` and `predict` decide for themselves: up axis, size, schedule and temperature."""

import json

import laspy
import numpy as np
import pytest
import torch

from desenat_integrations import (
    PointCloudC,
    Report,
    classify,
    evaluate,
    export_onnx,
    generated_sets,
    load_dataset,
    load_model,
    segment,
)
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.modelnetc_utils import ModelNetC
from desenat_integrations.models import create_model
from desenat_integrations.runs import Settings, open_run, upright
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.training import defaults, train
from desenat_integrations.training.calibration import best_temperature
from desenat_integrations.training.methods import METHODS, Batch, Job
from desenat_integrations.training.recipes import resolve_settings

SCANS = "pretrained:modelnet40-scans"
# From z up to each axis up.
STANDING_ON = {"z": np.eye(3), "y": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])}


def save(path, points):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, points)
        return path
    header = laspy.LasHeader(point_format=0)
    header.scales = [1e-4] * 3
    cloud = laspy.LasData(header)
    cloud.x, cloud.y, cloud.z = points.T
    cloud.write(path)
    return path


def ball(radius, seed):
    directions = np.random.default_rng(seed).normal(size=(64, 3))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True) + [5, 1, -3]


def balls(folder, radii, suffix=".npy"):
    for number, (name, radius) in enumerate(radii.items()):
        for split, seeds in (("train", range(16)), ("test", range(16, 20))):
            for seed in seeds:
                save(folder / name / split / f"{seed}{suffix}", ball(radius, 100 * number + seed))
    return folder


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    """Two classes that differ only in size, and a run on them."""
    folder = tmp_path_factory.mktemp("sized")
    data = balls(folder / "data", {"orange": 0.04, "melon": 0.12})
    settings = Settings(data=data, num_points=64, batch_size=8, epochs=12, up="y")
    return data, train(settings, folder / "run", cpu=True)


@pytest.fixture(scope="module")
def boxed(real_data):
    """Ten real scans with z up."""
    return [np.load(file) for file in sorted(real_data.glob("kitti_objects/boxed/*/train/*.npy"))[::127]]


def test_no_flag_gives_the_recommended_recipe_and_more_epochs_to_less_data(tmp_path):
    data = str(balls(tmp_path, {"a": 1, "b": 2}))
    settings = resolve_settings({"data": data, "up": "y"})
    assert (settings.model, settings.method, settings.optimizer) == ("edgemax_s", "scan_damage", "muon")
    tuned = resolve_settings({"data": data, "up": "y", "init": SCANS})
    assert tuned.epochs < settings.epochs
    assert tuned.lr < settings.lr
    assert resolve_settings({"data": data, "up": "y", "preset": "quick"}).epochs == 10


def test_a_published_dataset_gets_neither_a_vote_nor_a_size(real_data, capsys):
    settings = resolve_settings({"data": str(real_data / "modelnet40")})
    assert (settings.up, bool(settings.size), settings.epochs) == ("y", False, 25)
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_classes_that_differ_only_in_size_are_told_apart(sized, desenat):
    data, run = sized
    code, printed = desenat("predict", run.path, *data.glob("*/test"))
    lines = [line.split("\t") for line in printed.splitlines() if "\t" in line]
    assert (code, len(lines)) == (0, 8)
    assert all(f"/{name}/" in file for file, name in lines)
    assert desenat("evaluate", run.path, "--corruptions", "jitter", "--json", "report.json")[0] == 0
    assert Report.load("report.json").clean == 1


def test_a_scan_in_millimetres_is_answered_without_its_size(sized):
    model, scan = load_model(sized[1]), ball(0.04, 7)
    with pytest.warns(UserWarning, match="radius of 4.*without the size"):
        in_millimetres = classify(model, 1000 * scan).probabilities
    assert in_millimetres == pytest.approx(classify(model, scan, size=False).probabilities, abs=1e-4)
    assert classify(model, scan).probabilities["orange"] > in_millimetres["orange"] + 0.1


@pytest.mark.slow
def test_the_onnx_file_takes_the_size_as_predict_does(sized):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(sized[1], "sized.onnx")
    session, model = onnxruntime.InferenceSession("sized.onnx"), load_model(sized[1])
    scans = np.stack([ball(0.04, 7), ball(0.12, 7), 1000 * ball(0.04, 7)]).astype(np.float32)
    shares = torch.from_numpy(session.run(None, {"points": scans})[0]).softmax(1)
    expected = [
        classify(model, scan, size=size) for scan, size in zip(scans, (True, True, False), strict=True)
    ]
    oranges = [each.probabilities["orange"] for each in expected]
    assert shares[:, model.classes.index("orange")].tolist() == pytest.approx(oranges, abs=0.01)


def test_the_answers_of_a_users_model_are_calibrated_and_the_model_is_unchanged(tiny):
    run = train(tiny(), "run")
    save_weights(run, load_model(run), run.seconds(), temperature=0.25)
    model, scan = load_model(run), synthetic_shapes(1, num_points=64).points[0]
    expected = (4 * model(model.preparation(scan)[None])).softmax(1).max().item()
    for answer in (classify(model, scan), classify(run, scan)):
        assert answer.probabilities[answer.name] == pytest.approx(expected)


@pytest.mark.slow
def test_runs_with_and_without_sizes_take_the_same_test(sized, desenat):
    data, run = sized
    plain = train(Settings(data=data, num_points=64, epochs=1, up="y", size=False), "plain")
    sets = generated_sets(run, PointCloudC)
    sets.sets = sets.sets[:1]
    reports = [evaluate(load_model(each), sets) for each in (run, plain)]
    assert desenat("evaluate", "plain", "--corruptions", "none", "--json", "plain.json")[0] == 0
    assert len({report.conditions.fingerprint for report in (*reports, Report.load("plain.json"))}) == 1
    with pytest.warns(UserWarning, match="no sizes.*without the size$"):
        assert evaluate(load_model(run), generated_sets(plain, PointCloudC, subset=2)).clean is not None
    flags = ["--data", data, "--num-points=64", "--epochs=1", "--method=desenat", "-o", "regions=2"]
    assert desenat("train", *flags, "--baseline=plain", "--out=scored")[0] == 0


@pytest.mark.slow
def test_sets_that_were_written_with_sizes_give_them_to_a_run_that_takes_them(sized, desenat):
    data, run = sized
    train(Settings(data=data, num_points=64, epochs=1, up="y", size=False), "plain")
    flags = ["--data", data, "--num-points=64", "--up=y", "--benchmark=pointcloud_c"]
    assert desenat("corrupt", *flags, "--size", "--out=sets")[0] == 0
    for name, model in (("sized", run.path), ("plain", "plain")):
        assert desenat("evaluate", model, "--files=sets", "--corruptions=none", f"--json={name}.json")[0] == 0
    # The classes differ in nothing but size.
    assert Report.load("sized.json").clean == 1 > Report.load("plain.json").clean
    torch.save(load_model("plain").state_dict(), "plain.pt")
    checkpoint = ["--model=edgemax_s", "--weights=plain.pt", "--files=sets", "--corruptions=none"]
    assert desenat("evaluate", *checkpoint)[0] == 0
    assert ModelNetC("clean", folder="sets")[0][0].shape == (64, 3)


@pytest.mark.parametrize("method", ["damage_mix", "region_mix", "rsmix"])
def test_a_mixed_cloud_has_the_size_of_the_one_that_gave_most_points(method):
    model, seen = create_model("edgemax_s", num_classes=8), {}
    model.add_size(1, 8)
    model.register_forward_pre_hook(lambda _, inputs: seen.update(points=inputs[0]))
    model.size.register_forward_pre_hook(lambda _, inputs: seen.update(radii=inputs[0]))
    labels, job = torch.arange(8), Job(8, 8, (8, 64, 4), 1, 1, 0.0, torch.device("cpu"), sized=True)
    points = torch.cat([torch.rand(8, 64, 3) - 0.5, (1.0 + labels).view(8, 1, 1).expand(8, 64, 1)], 2)
    options = METHODS[method].defaults | {"probability": 1.0}
    if "kinds" in options:
        # Clutter would bring in a third cloud.
        options["kinds"] = ["jitter"]
    METHODS[method](model, job, options)(Batch(points, labels, None, labels, torch.zeros(())))
    shares = (seen["points"][..., 3] == seen["radii"][:, None]).float().mean(1)
    assert 0.5 <= shares.min() < 1


@pytest.mark.slow
def test_sets_that_lie_on_their_side_are_refused(tmp_path):
    data = balls(tmp_path / "data", {"a": 1, "b": 2})
    model = load_model(train(Settings(data=data, num_points=64, epochs=1, up="z", size=False), "run"))
    with pytest.raises(ValueError, match='pass up="z"'):
        evaluate(model, PointCloudC.generate(load_dataset(data, "test", num_points=64)))


@pytest.mark.slow
def test_an_axis_stated_for_las_holds_for_laz(tmp_path):
    data = balls(tmp_path / "data", {"a": 1, "b": 2}, ".las")
    run = train(Settings(data=data, num_points=64, epochs=1, up="y"), "run")
    assert torch.equal(*(run.preparation(save(tmp_path / name, ball(1, 0))) for name in ("a.las", "a.laz")))


@pytest.mark.slow
def test_files_with_a_convention_do_not_crowd_out_the_voters(boxed, tmp_path, desenat):
    for number, scan in enumerate(boxed * 2):
        save(tmp_path / "mixed" / f"{number}.las", scan)
        save(tmp_path / "mixed" / f"{number}.npy", scan @ STANDING_ON["y"])
    assert "y is up in the 20 files, by a model's vote" in desenat("predict", SCANS, tmp_path / "mixed")[1]


def test_the_files_that_a_test_share_holds_out_have_no_vote(tmp_path, monkeypatch):
    for number in range(12):
        save(tmp_path / "data" / "ab"[number % 2] / f"{number}.npy", ball(1, number)[: 40 + number])
    votes, judge = [], upright.judge_up
    monkeypatch.setattr(upright, "judge_up", lambda scans, name: votes.append(scans) or judge(scans, name))
    for seed in (0, 1):
        trained = load_dataset("data", num_points=32, up="auto", test_share=0.5, split_seed=seed)
        assert sorted(len(scan.points) for scan in votes[seed]) == sorted(
            map(len, map(np.load, trained.files))
        )


def test_train_looks_at_its_data_once_to_choose_its_settings(tmp_path, monkeypatch, desenat):
    looks, select = [], defaults.select
    monkeypatch.setattr(defaults, "select", lambda *request: looks.append(request) or select(*request))
    flags = ["--data", balls(tmp_path / "data", {"a": 1, "b": 2}), "--up=y", "--num-points=32", "--epochs=1"]
    assert desenat("train", *flags, "--model=outside_nets:Small", "--method=standard", "--out=run")[0] == 0
    assert len(looks) == 1


@pytest.mark.parametrize(
    ("log_odds", "axes"), [((0, 1, -9), ["y", "z"]), ((0, 2, -9), ["z"]), ((-9, 1, 3), ["-y", "z"])]
)
def test_y_is_assumed_unless_it_is_ruled_out(log_odds, axes):
    assert upright.possible_axes(torch.tensor([log_odds], dtype=torch.float32)) == axes


def test_a_pretrained_part_model_asks_for_the_axis_too(tmp_path, monkeypatch):
    monkeypatch.setattr(upright, "possible_axes", lambda log_odds: ["y", "z"])
    file = save(tmp_path / "a.npy", synthetic_shapes(1).points[0].numpy())
    with pytest.raises(ValueError, match="whether y or z is up"):
        segment("pretrained:shapenetpart-open", file, "chair")
    assert segment("pretrained:shapenetpart-open", file, "chair", up="y").min() >= 0


@pytest.mark.filterwarnings("error")
def test_a_model_of_simulated_scans_takes_a_sparse_one_without_a_warning(boxed):
    assert classify(SCANS, max(boxed, key=len)[:40], up="z", drop_strays=False).name


@pytest.mark.slow
def test_a_run_records_that_its_method_knows_sparse_scans(sized, tiny):
    assert open_run(sized[1].path).knows_sparse
    assert not open_run(train(tiny(epochs=1), "run").path).knows_sparse


def test_the_shortcut_for_shapley_values_keeps_the_size(sized):
    model = load_model(sized[1])
    cloud = model.preparation(ball(0.12, 3))[None]
    torch.testing.assert_close(model.classify_pooled(model.local_features(cloud)[0].amax(1)), model(cloud))


@pytest.mark.parametrize("temperature", [0.5, 1, 2.5])
def test_the_temperature_that_drew_the_labels_is_found(temperature):
    logits = 2 * torch.randn(4000, 5)
    labels = torch.distributions.Categorical(logits=logits / temperature).sample()
    assert best_temperature(logits, labels) == pytest.approx(temperature, rel=0.08)


def test_calibration_undoes_the_doubt_that_smoothed_labels_teach(sized):
    # With smoothing of 0.2, the loss is least at a probability of 0.9.
    assert sized[1].temperature() < 1
    assert classify(sized[1], ball(0.12, 50)).probabilities["melon"] > 0.95


@pytest.mark.parametrize("fit", ["ball", "box"])
def test_scans_that_were_scaled_to_one_size_give_none(tmp_path, fit):
    for row, cloud in enumerate(synthetic_shapes(20, num_points=64).points.numpy()):
        cloud = cloud - cloud.mean(0)
        scale = np.linalg.norm(cloud, axis=1).max() if fit == "ball" else np.ptp(cloud, axis=0).max()
        save(tmp_path / "ab"[row % 2] / "train" / f"{row}.npy", cloud / scale)
    assert not resolve_settings({"data": str(tmp_path), "up": "y"}).size


def test_a_users_model_gets_plain_points(sized):
    given = {"data": str(sized[0]), "model": "outside_nets:Small", "up": "y", "num_points": 64, "epochs": 1}
    assert train(Settings(**given), "run", cpu=True).load_data().points.shape[2] == 3
    with pytest.raises(ValueError, match="only the built-in classifiers take a size"):
        resolve_settings(given, {"size": True})


@pytest.mark.parametrize("size", [True, False])
@pytest.mark.slow
def test_a_run_with_sizes_starts_one_in_another_unit_or_without_them(sized, tmp_path, size):
    data = balls(tmp_path / "data", {"orange": 40, "melon": 120})
    run = train(Settings(data=data, init=sized[1].path, epochs=1, up="y", size=size), "run", cpu=True)
    assert run.sizes == (pytest.approx([40, 120], rel=0.3) if size else None)
    assert classify(run, ball(40, 1)).name in run.classes


@pytest.mark.parametrize("up", ["y", "z"])
@pytest.mark.slow
def test_ten_real_scans_tell_which_way_is_up(boxed, tmp_path, desenat, up):
    for number, scan in enumerate(boxed):
        save(tmp_path / "scans" / f"{number}.npy", scan @ STANDING_ON[up])
    _, voted = desenat("predict", SCANS, "scans", "--json", "voted.json")
    assert f"assuming that {up} is up" in voted
    assert "assuming" not in desenat("predict", SCANS, "scans", "--up", up, "--json", "told.json")[1]
    assert json.loads((tmp_path / "voted.json").read_text()) == json.loads(
        (tmp_path / "told.json").read_text()
    )


def test_cad_shapes_on_their_heads_are_found_out(real_data, tmp_path, capsys):
    for number, cloud in enumerate(load_dataset(real_data / "modelnet40", "train", subset=10).points.numpy()):
        save(tmp_path / "data" / "ab"[number % 2] / "train" / f"{number}.npy", cloud * [1, -1, -1])
    assert resolve_settings({"data": "data"}).up == "-y"


@pytest.mark.slow
def test_a_class_that_rests_on_a_weak_vote_is_refused(real_data, tmp_path, monkeypatch, desenat):
    monkeypatch.setattr("desenat_integrations.runs.upright.upright_log_odds", lambda *_: torch.zeros(1, 3))
    shapes = load_dataset(real_data / "modelnet40", "test", subset=100)
    table = shapes.points[shapes.labels == shapes.classes.index("table")][0].numpy()
    code, printed = desenat("predict", SCANS, save(tmp_path / "table.npy", table))
    assert "table if y is up" in code
    assert "--up" in code
    assert "\ttable" not in printed
    assert resolve_settings({"data": str(balls(tmp_path / "data", {"a": 1, "b": 2}))}).up == "y"


def test_training_judges_its_data_and_load_dataset_only_when_asked(boxed, tmp_path, capsys):
    for number, scan in enumerate(boxed):
        save(tmp_path / "data" / "ab"[number % 2] / "train" / f"{number}.npy", scan)
    assert resolve_settings({"data": "data", "init": "pretrained:modelnet40-open"}).up == "z"
    assert "assuming that z is up" in capsys.readouterr().err
    plain, voted, told = (
        load_dataset("data", num_points=32, **up).points for up in ({}, {"up": "auto"}, {"up": "z"})
    )
    assert torch.equal(voted, told)
    assert torch.equal(plain[..., 2], told[..., 1])


@pytest.mark.parametrize(
    ("trained_on", "flags", "npy", "las"),
    [(".npy", {"up": "y"}, "y", "z"), (".las", {}, "z", "z"), (".las", {"up": "y"}, "y", "y")],
)
def test_a_run_reads_new_files_as_its_own_but_for_another_formats_convention(
    tmp_path, trained_on, flags, npy, las
):
    data = balls(tmp_path / "data", {"a": 1, "b": 2}, trained_on)
    train(Settings(data=data, model="outside_nets:Small", num_points=64, epochs=1, **flags), "run", cpu=True)
    preparation = open_run("run").preparation
    files = [save(tmp_path / f"new{suffix}", ball(1, 0)) for suffix in (".npy", ".las")]
    assert [preparation.load(file).up for file in files] == [npy, las]
    assert [preparation.changed(up="-y").load(file).up for file in files] == ["-y", "-y"]
