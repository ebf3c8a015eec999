"""Every command takes a scan to the model in the way that training did."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import laspy
import numpy as np
import onnxruntime
import pytest
import torch
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from desenat_integrations import Report, classify, export_onnx, load_model, segment
from desenat_integrations.benchmarks import PointCloudC
from desenat_integrations.cli._flags import option_flags
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.options.declaring import option
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.training import train
from desenat_integrations.workflows.sets import generated_sets

pytestmark = pytest.mark.filterwarnings("ignore:dropped", "ignore:.* has only")
QUICK = {"model": "outside_nets:Small", "method": "standard", "batch_size": 8, "num_points": 64, "epochs": 1}
SHAPES = synthetic_shapes(40, num_points=200)
FROM_Y_UP = {"y": lambda p: p, "z": lambda p: p[:, [0, 2, 1]] * [-1, 1, 1], "-y": lambda p: p * [1, -1, -1]}


def save(path, points, header="x,y,z"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, points)
    elif path.suffix == ".csv":
        np.savetxt(path, points, delimiter=",", header=header, comments="")
    elif path.suffix == ".las":
        data = laspy.create(point_format=6)
        data.header.scales, data.header.offsets = [np.ptp(points) / 2**30] * 3, points.min(0)
        data.x, data.y, data.z = points.T
        data.write(path)
    else:
        fields = "".join(f"property double {name}\n" for name in header.split(","))
        start = f"ply\nformat ascii 1.0\nelement vertex {len(points)}\n{fields}end_header"
        np.savetxt(path, points, header=start, comments="")
    return path


def scans(change=lambda points, label: points, header="x,y,z", folder="scans", splits=("train", "test")):
    """Aeroplanes and bottles, of several sizes, as text."""
    for row in [row for row in range(40) if row % 10 in (0, 3)]:
        points, label = SHAPES.points[row, : 80 + 3 * row].double().numpy(), int(SHAPES.labels[row])
        for split in splits:
            moved = points * (1 + 0.05 * splits.index(split) * np.arange(3))
            save(Path(folder, SHAPES.classes[label], split, f"{row}.csv"), change(moved, label), header)
    return folder


def z_up(points, label):
    return 7 * FROM_Y_UP["z"](points) + [300, -40, 2]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The pretrained model's file for each up axis, made on demand."""
    folder, sessions = tmp_path_factory.mktemp("exported"), {}

    def session(up):
        if up not in sessions:
            export_onnx("pretrained:modelnet40-open", folder / "model.onnx", up=up)
            sessions[up] = onnxruntime.InferenceSession(folder / "model.onnx")
        return sessions[up]

    return session


@settings(max_examples=10)
@given(
    row=st.integers(0, 9),
    size=st.sampled_from([300, 1024, 2500]),
    layout=st.sampled_from([".npy", ".csv", ".ply", ".las", "npz", "hdf5"]),
    up=st.sampled_from([*FROM_Y_UP]),
    unit=st.sampled_from([1e-3, 1, 1e3]),
    offset=st.sampled_from([0, 3, 200]),
)
@pytest.mark.slow
def test_every_way_of_asking_gives_one_class(
    exported, tmp_path_factory, desenat, row, size, layout, up, unit, offset
):
    folder, run = tmp_path_factory.mktemp("one"), open_run("pretrained:modelnet40-open")
    model, shape = load_model(run), synthetic_shapes(row + 1, num_points=size).points[row].double().numpy()
    expected = classify(model, shape)
    scan = np.insert(
        unit * (FROM_Y_UP[up](shape) + offset), [5, 5, 9], [[0] * 3, [0] * 3, [-9 * unit] * 3], 0
    )
    scan = scan if size > 300 else np.delete(scan, [5, 6], 0)
    file = save(folder / "scans/chair/test" / f"0{layout if '.' in layout else '.npy'}", scan)
    data = folder / "scans"
    if layout == "npz":
        np.savez(data := folder / "a.npz", test_points=scan[None], test_labels=[8], classes=run.classes)
    elif layout == "hdf5":
        with h5py.File((data := folder) / "test.h5", "w") as shard:
            shard.update({"data": scan[None], "label": [39]})
    else:
        for name in run.classes:
            (data / name / "train").mkdir(parents=True, exist_ok=True)
    read_so = run.reading_as({"up": up})
    sets = generated_sets(read_so, PointCloudC, data)
    assert sets.protocol == "deployed"
    logits = {
        "evaluate": model(sets.load("clean", 0)),
        "onnx": torch.tensor(exported(up).run(None, {"points": np.float32(scan[None])})[0]),
    }
    answers = {way: run.classes[values.argmax()] for way, values in logits.items()}
    answers["classify"] = classify(model, scan, up=up).name
    answers["predict"] = desenat("predict", run, file, "--up", up)[1].split("\t")[1].split("\n")[0]
    assert answers == dict.fromkeys(answers, expected.name)


@pytest.mark.slow
def test_hdf5_in_metres_and_in_a_scanners_order_is_trained_on_as_it_is_predicted():
    points = 5 * SHAPES.points.take_along_dim(SHAPES.points[..., 1:2].argsort(1), 1).numpy() + 20
    Path("own").mkdir()
    with h5py.File("own/train.h5", "w") as file:
        file.update({"data": points, "label": SHAPES.labels.numpy()})
    run = train(Settings(data="own", **QUICK), "run")
    assert torch.equal(run.load_data().points, torch.stack([run.preparation(scan) for scan in points]))
    assert all(np.ptp(run.preparation.load(scan).rows) > 190 for scan in points)


def test_init_reads_as_its_run_did():
    reading = {"up": "z", "test_share": 0.5, "split_seed": 3}
    first = train(Settings(data=scans(z_up, splits=[""]), **QUICK, **reading), "first")
    second = train(Settings(data="scans", init="first", method="standard", epochs=1), "second")
    assert (second.fingerprint, second.preparation) == (first.fingerprint, first.preparation)
    assert (
        train(replace(Settings(data="scans", init="first", **QUICK), seed=1), "other").preparation.up == "z"
    )
    assert train(Settings(data="scans", init="first", **QUICK, up="y"), "third").preparation.up == "y"


@pytest.mark.slow
def test_sets_that_were_read_otherwise_than_the_run_are_refused(desenat):
    train(Settings(data=scans(z_up), up="z", **QUICK), "run")
    corrupt = ["corrupt", "--data", "scans", "--benchmark", "pointcloud_c", "--num-points", 64, "--out"]
    desenat(*corrupt, "lying", "--up", "y")
    desenat(*corrupt, "upright", "--z-up")
    assert "were read with up=y, and run reads with up=z" in desenat("evaluate", "run", "--files", "lying")[0]
    Path("s.toml").write_text(
        '[settings]\nup = "z"\nepochs = 1\nnum_points = 64\n[grid]\nmodels = ["outside_nets:Small"]\n'
        'methods = ["standard"]\n[evaluations.pointcloud_c]'
    )
    assert (
        "were read with up=y" in desenat("study", "s.toml", "--data=scans", "--files=pointcloud_c=lying")[0]
    )
    assert desenat("evaluate", "run", "--files", "lying", "--up", "y")[0] == 0
    desenat("evaluate", "run", "--files", "upright", "--json", "files.json")
    desenat("evaluate", "run", "--protocol", "official", "--json", "data.json")
    assert Report.load("files.json").accuracy == Report.load("data.json").accuracy


@pytest.mark.slow
def test_a_y_up_run_scores_z_up_scans_in_metres_as_it_scores_its_own(desenat):
    train(Settings(data=scans(), **QUICK | {"epochs": 20}), "run")
    desenat("evaluate", "run", "--json", "own.json")
    assert (
        desenat("evaluate", "run", "--data", scans(z_up, folder="other"), "--z-up", "--json", "other.json")[0]
        == 0
    )
    own, other = Report.load("own.json"), Report.load("other.json")
    assert (other.conditions.protocol, other.clean, other.moa) == (
        "deployed",
        own.clean,
        pytest.approx(own.moa, abs=0.01),
    )
    assert "deployed protocol" in str(other.conditions)
    assert {"strays", "missing_returns"} <= other.accuracy.keys() - {*other.corruptions}


def test_a_run_that_does_not_normalise_is_tested_as_hard_as_any_other():
    scans(lambda points, label: 50 * points + 400)
    sets = [
        generated_sets(
            train(Settings(data="scans", normalize=normalize, **QUICK), str(normalize)), PointCloudC, "scans"
        )
        for normalize in (True, False)
    ]
    moved = [(each.load("jitter", 5) - each.load("clean", 0)).std() for each in sets]
    assert [moved[0].item(), moved[1].item() / 50] == pytest.approx([0.05, 0.05], rel=0.3)


def test_faults_reach_the_model_unless_the_preparation_drops_them():
    scans(z_up)
    safe, unsafe = (
        generated_sets(
            train(Settings(data="scans", drop_strays=drop, **QUICK), str(drop)), PointCloudC, "scans"
        )
        for drop in (True, False)
    )
    for fault in ("strays", "missing_returns"):
        spreads = [sets.load(fault, 5).diff(dim=1).norm(dim=2).quantile(0.3) for sets in (safe, unsafe)]
        assert spreads[0] > 2 * spreads[1]


def with_colours(points, label):
    return np.column_stack([points, np.abs(points) * [0.2, 0.5, 1]])


@pytest.mark.parametrize("columns", ["xyz,colors", "all", "0,1,2,3,4,5"])
def test_a_runs_channels_are_matched_by_name(columns):
    run = train(Settings(data=scans(with_colours, "x,y,z,red,green,blue"), columns=columns, **QUICK), "run")
    scan = with_colours(SHAPES.points[0].numpy(), 0)
    expected = classify("run", scan)
    assert (
        classify("run", save(Path("a.ply"), scan[:, [0, 1, 2, 5, 4, 3]], "x,y,z,blue,green,red")) == expected
    )
    assert classify("run", save(Path("a.npy"), scan)) == expected
    normals = save(Path("a.csv"), scan, "x,y,z,nx,ny,nz")
    with pytest.raises(ValueError, match="no single column is named 'red'"):
        classify(run, normals)
    with pytest.raises(ValueError, match="gives 'nx' where the model takes 'red'"):
        classify(run, normals, columns="all")


def test_files_that_order_their_channels_differently_are_not_mixed():
    scans(with_colours, "x,y,z,red,green,blue")
    save(
        Path("scans/bottle/train/other.csv"),
        with_colours(SHAPES.points[3].numpy(), 0),
        "x,y,z,blue,green,red",
    )
    with pytest.raises(ValueError, match=r"other\.csv has 'blue' where .* has 'red'"):
        train(Settings(data="scans", columns="all", **QUICK), "run")


def test_normals_rotate_when_all_columns_are_read():
    scans(lambda points, label: np.column_stack([points, points]), "x,y,z,nx,ny,nz")
    run = train(Settings(data="scans", columns="all", z_up=True, normalize=False, **QUICK), "run")
    for cloud in (run.load_data().points[0], run.preparation(np.tile(SHAPES.points[0], 2))):
        assert torch.equal(cloud[:, :3], cloud[:, 3:])


def test_a_label_among_the_columns_is_no_input():
    scans(
        lambda points, label: np.pad(points, ((0, 0), (0, 1)), constant_values=label), "x,y,z,classification"
    )
    assert train(Settings(data="scans", **QUICK), "run").channels == 3


def test_numbers_that_suited_text_do_not_misread_another_format():
    scans(lambda points, label: np.pad(points, ((0, 0), (1, 0))), "time,x,y,z")
    train(Settings(data="scans", columns="1,2,3", **QUICK), "run")
    with pytest.raises(ValueError, match="are y, z, nx, and not its xyz"):
        classify("run", save(Path("a.ply"), np.tile(SHAPES.points[0], 2), "x,y,z,nx,ny,nz"))


def test_a_part_run_on_columns_without_names_reads_files_with_and_without_the_parts():
    scans(lambda points, label: np.column_stack([points, points, points[:, 0] > 0]), "")
    options = {"task": "parts", "columns": "xyz,normals", "part_column": 6, "model": "edgemax_s"}
    run = train(Settings(data="scans", **QUICK | options), "run")
    labelled = Path("scans/bottle/test/3.csv")
    bare = save(Path("bare.csv"), np.loadtxt(labelled, delimiter=",")[:, :6], "")
    assert torch.equal(run.preparation(labelled), run.preparation(bare))


def test_predict_chooses_among_the_classes_named(desenat):
    save(Path("a.npy"), SHAPES.points[4].numpy())
    shares = classify("pretrained:modelnet40-open", "a.npy").probabilities
    _, printed = desenat(
        "predict", "pretrained:modelnet40-open", "a.npy", "--classes", "cup,sofa", "--top", 5
    )
    cells = printed.split("\n")[0].split("\t")[1:]
    expected = {name: shares[name] / (shares["cup"] + shares["sofa"]) for name in ("cup", "sofa")}
    assert dict(zip(cells[::2], map(float, cells[1::2]), strict=True)) == pytest.approx(expected, abs=1e-4)
    assert (
        "unknown class 'cups'"
        in desenat("predict", "pretrained:modelnet40-open", "a.npy", "--classes=cups")[0]
    )


def test_a_val_folder_is_scored_after_each_epoch():
    run = train(Settings(data=scans(splits=("train", "val", "test")), **QUICK), "run")
    assert 0 <= run.metrics()[0]["val_accuracy"] <= 1


def test_predict_counts_what_it_dropped_and_refuses_what_has_no_shape(desenat):
    scan = SHAPES.points[0].numpy()
    save(Path("new/a.csv"), np.vstack([scan, [[np.nan] * 3, [0, np.inf, 0], [70, 0, 0]]]))
    save(Path("new/b.npy"), np.ones((2000, 3)))
    with pytest.warns(UserWarning, match="dropped") as told:
        error, _ = desenat("predict", "pretrained:modelnet40-open", "new", "--json", "answers.json")
    assert [str(each.message)[:16] for each in told[:2]] == ["dropped 2 points", "dropped 1 point "]
    assert "b.npy: it has no extent" in error
    assert json.loads(Path("answers.json").read_bytes())["files"][0]["dropped"] == 3


def test_a_part_model_answers_every_point_that_has_a_position():
    model, scan = load_model("pretrained:shapenetpart-open"), SHAPES.points[4].double().numpy() + 9
    parts = segment(model, np.vstack([scan, [[0, 0, 0], [9, 900, 9], [np.nan, 0, 0]]]), "chair")
    assert parts[:200].tolist() == segment(model, scan, "chair").tolist()
    assert {*parts[200:202]} <= {*parts[:200]}
    assert parts[202] == -1


def test_settings_mean_what_the_flags_mean(desenat, shapes_file):
    parts = Settings(data="scans", task="parts")
    assert (parts.model, parts.num_points, parts.split) == ("edgemax_s", 2048, "trainval")
    flags = [word for name, value in QUICK.items() for word in (f"--{name.replace('_', '-')}", value)]
    desenat("train", "--data", shapes_file, "--preset", "strong", "--z-up", *flags, "--out", "run")
    assert open_run("run").settings == Settings(data=shapes_file, preset="strong", z_up=True, **QUICK)
    assert open_run("run").settings.optimizer == "muon"
    assert replace(Settings(data="scans", seed=1), preset="strong") == Settings(
        data="scans", seed=1, preset="strong"
    )


def test_a_declared_option_is_a_flag_an_argument_and_a_stored_value():

    @dataclass(frozen=True, init=False, kw_only=True)
    class Wider(Settings):
        voxel: float = option(0.0, "The size of a voxel.", least=0)

    app = typer.Typer()

    @app.command()
    @option_flags(Wider)
    def show(**flags) -> None:
        print(Wider(**flags).stored()["voxel"])

    assert CliRunner().invoke(app, ["--data", "scans", "--voxel", "0.5"]).output == "0.5\n"
    with pytest.raises(ValueError, match="voxel must be finite and at least 0"):
        Wider(data="scans", voxel=-1)
