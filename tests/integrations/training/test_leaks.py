"""No figure comes from shapes that the weights were trained on, or covers other things than it says."""

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from desenat_integrations import (
    PointCloudC,
    Report,
    create_model,
    evaluate,
    load_dataset,
    load_model,
    load_scores,
)
from desenat_integrations.data import save_npz
from desenat_integrations.data.classes import class_numbers
from desenat_integrations.data.signatures import are_among, signatures
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.training import train
from desenat_integrations.training.stepper import Stepper
from desenat_integrations.workflows import scan_files

pytestmark = pytest.mark.filterwarnings("ignore:dropped", "ignore:.*splits of its own")
MEMORISER = {"model": "outside_nets:Memoriser", "method": "standard", "num_points": 32, "batch_size": 12}
MEMORISER |= {"epochs": 60, "lr": 0.02, "up": "y"}
BLOBS = np.random.default_rng(0).normal(size=(60, 30, 3))


def write(folder, rows, suffix=".npy", name="{label}/s{row}"):
    """Blobs with labels that nothing but memory can give. Text is rounded, moved and shuffled."""
    for row in rows:
        path = Path(folder, name.format(label="ab"[row % 2], row=row, street=row // 10) + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".npy":
            np.save(path, BLOBS[row])
        else:
            np.savetxt(path, np.random.default_rng(row).permutation(BLOBS[row]) + 70, fmt="%.3f")
    return folder


def rows_of(shapes):
    return {int(Path(file).stem.rpartition("s")[2]) for file in shapes.files}


@given(st.integers(0, 10**6), st.sampled_from([30, 1024, 20_000]))
@pytest.mark.slow
def test_a_signature_knows_a_copy_from_another_sample_of_the_same_sphere(seed, size):
    generator = torch.Generator().manual_seed(seed)
    spheres = torch.nn.functional.normalize(torch.randn(8, size, 3, generator=generator).double(), dim=2)
    copy = (1000 * spheres[:1, torch.randperm(size, generator=generator)] + 5e6).round()
    assert are_among(signatures(spheres)[:, None], signatures(copy)).tolist() == [True] + [False] * 7


def test_shapes_on_one_grid_differ_by_their_channels():
    grid = torch.rand(1, 200, 3).expand(4, -1, -1)
    values = torch.cat([torch.rand(2, 200, 1), torch.full((1, 200, 1), 0.2), torch.full((1, 200, 1), 0.3)])
    known = signatures(torch.cat([grid, values], 2))
    assert [are_among(known[:, None], known[[row]]).sum() for row in range(4)] == [1] * 4


def test_classes_that_are_named_by_digits_are_matched_by_name():
    ours = sorted(map(str, range(12)))
    assert class_numbers(["0", "1", "2"], ours, torch.arange(3)).tolist() == [0, 1, 4]
    assert class_numbers(["1", "2"], ["0", "1", "2"], torch.arange(2)).tolist() == [1, 2]


@pytest.mark.slow
def test_a_loaded_model_with_a_new_head_is_scored_by_the_datas_numbers(memorised):
    model, sets = load_model(memorised), PointCloudC.generate(synthetic_shapes(10, num_points=32))
    model[1], sets.sets = torch.nn.Linear(256, 10), sets.sets[:1]
    assert evaluate(model, sets).labels.tolist() == [*range(10)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_copies_stay_on_one_side_of_each_drawn_split(seed):
    write(write("scans", range(60)), range(40), ".xyz", "{label}/copy_of_s{row}")
    parts = [
        load_dataset("scans", split, test_share=0.25, split_seed=seed) for split in ("fit", "val", "test")
    ]
    assert sum(len(rows_of(part)) for part in parts) == 60
    assert [len(part) for part in parts] == pytest.approx([66, 8, 26], abs=3)


@pytest.mark.slow
def test_named_groups_are_held_out_whole():
    write("scans", range(60), name="{label}/{street}_s{row}")
    options = {"test_share": 0.3, "group_by": r"^(\d+)_"}
    streets = [
        {row // 10 for row in rows_of(load_dataset("scans", s, **options))} for s in ("fit", "val", "test")
    ]
    assert list(map(len, streets)) == [3, 1, 2]
    assert set.union(*streets) == {*range(6)}
    with pytest.raises(ValueError, match=r"0_s0\.npy does not match"):
        load_dataset("scans", test_share=0.3, group_by="street")


@pytest.fixture(scope="module")
def memorised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memorised")
    with pytest.MonkeyPatch.context() as change:
        change.syspath_prepend(Path(__file__).parent)
        return train(
            Settings(data=write(folder / "scans", range(48)), test_share=0.5, **MEMORISER), folder / "run"
        )


def scored(desenat, run, *flags):
    assert desenat("evaluate", run, "--corruptions", "none", "--json", "out.json", *flags)[0] == 0
    return Report.load("out.json")


@pytest.mark.parametrize("way", ["format", "seed", "added", "prepared", "rotated", "sets", "init"])
@pytest.mark.slow
def test_what_was_trained_on_is_left_out_and_counted(memorised, desenat, way):
    run, trained, everything = memorised.path, rows_of(memorised.load_data()), "{label}/test/s{row}"
    if way == "format":
        flags = ["--data", write("text", range(48), ".xyz", everything)]
    elif way == "seed":
        flags = ["--split-seed", 1]
    elif way == "added":
        flags = ["--data", write("more", range(60), name="{label}/new_s{row}")]
    elif way == "prepared":
        save_npz(
            "copy.npz", test=load_dataset(write("all", range(48), name=everything), "test", num_points=64)
        )
        flags = ["--data", "copy.npz"]
    elif way == "rotated":
        for file in Path(write("rotated", range(48), name=everything)).glob("*/*/*"):
            np.save(file, np.load(file)[::-1, [0, 2, 1]] * [-1, 1, 1])
        flags = ["--data", "rotated", "--up", "z"]
    elif way == "sets":
        desenat(
            "corrupt",
            "--data",
            write("all", range(48), name=everything),
            "--benchmark=pointcloud_c",
            "--out=sets",
            "--up=y",
        )
        flags = ["--files", "sets"]
    else:
        others = write("others", range(48, 60), name="{label}/train/s{row}")
        run = train(Settings(data=others, init=run, **MEMORISER | {"epochs": 1, "lr": 0}), "tuned").path
        flags = ["--data", write("all", range(48), name=everything)]
    report, flattered = scored(desenat, run, *flags), scored(desenat, run, *flags, "--keep-seen")
    assert 0 < report.seen == flattered.seen == len(flattered.labels) - len(report.labels)
    assert not (report.files and rows_of(report) & trained)
    assert any(f"trained on {report.seen} of the test shapes" in note for note in report.notes)
    right = [each.clean * len(each.labels) for each in (flattered, report)]
    assert right[0] - right[1] > 0.8 * report.seen
    assert report.clean < 0.5 + 1.2 / len(report.labels) ** 0.5


def test_a_test_of_nothing_but_training_shapes_is_refused(memorised):
    with pytest.raises(ValueError, match="trained on all 24 of these shapes"):
        evaluate(load_model(memorised), PointCloudC.generate(memorised.load_data()))


def test_validation_leaves_out_what_the_initial_run_trained_on(memorised):
    settings = MEMORISER | {
        "data": memorised.settings.data,
        "init": memorised.path,
        "split": "fit",
        "epochs": 1,
    }
    with pytest.warns(UserWarning, match="without validation: the weights have been trained on all"):
        assert "val_accuracy" not in train(Settings(**settings), "tuned").metrics()[0]


@pytest.mark.slow
def test_a_run_without_a_record_of_its_shapes_finds_them_in_its_data(memorised, desenat):
    shutil.copytree(memorised.path, "run", ignore=shutil.ignore_patterns("seen.*"))
    assert (
        scored(desenat, "run", "--split-seed", 1).seen
        == scored(desenat, memorised.path, "--split-seed", 1).seen
    )


def test_a_published_test_set_is_scored_whole_and_its_overlap_counted(real_data):
    shapes = load_dataset(real_data / "modelnet40", "train", subset=8)
    with pytest.raises(ValueError, match="trained on all 8"):
        evaluate(load_model("pretrained:modelnet40-open"), PointCloudC.generate(shapes))
    assert load_dataset(real_data / "modelnet40", "test", subset=1).published
    sets = PointCloudC.generate(replace(shapes, published=True))
    sets.sets = sets.sets[:1]
    report = evaluate(load_model("pretrained:modelnet40-open"), sets)
    assert (len(report.labels), report.seen, report.seen_scored) == (8, 8, True)


@pytest.mark.slow
def test_classes_are_matched_by_name(desenat):
    shapes = synthetic_shapes(80, num_points=32)
    for row in [row for row in range(80) if row % 10 < 3]:
        for folder in ["abc"] + ["bc"] * (row % 10 > 0):
            path = Path(folder, "abc"[row % 10], "train" if row < 50 else "test", f"{row}.npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, shapes.points[row])
    run = train(Settings(data="abc", **MEMORISER | {"epochs": 10, "batch_size": 5}), "run")
    whole, part = scored(desenat, "run"), scored(desenat, "run", "--data", "bc")
    assert (part.classes, part.labels.tolist()) == (("a", "b", "c"), [1, 1, 1, 2, 2, 2])
    assert part.by_class == {name: whole.by_class[name] for name in "bc"}
    assert desenat("attribute", "run", "--data", "bc", "--regions", 2)[0] == 0
    tuned = train(Settings(data="bc", init="run", **MEMORISER | {"epochs": 1, "lr": 0}), "tuned")
    torch.testing.assert_close(
        load_model(tuned)(shapes.points[:2]), load_model(run)(shapes.points[:2])[:, 1:]
    )
    shutil.move("bc/c", "bc/d")
    assert "'d' is not among 'a', 'b', 'c'" in desenat("evaluate", "run", "--data", "bc")[0]


def write_parts(split, count, size):
    """Rods along x. In training their last eighth is part 2; the model says so of any rod."""
    for number in range(count):
        x = np.linspace(-1, 1, size)
        parts = (x > 0).astype(int) + (x > 0.75) * (split == "train")
        wobble = np.random.default_rng([number, len(split)]).normal(0, 0.02, (size, 2))
        (folder := Path("rods/rod", split)).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", np.column_stack([x, wobble, parts]))


@pytest.mark.parametrize("protocol", ["deployed", "official"])
@pytest.mark.parametrize(("size", "num_points"), [(64, 64), (64, 100), (640, 320)])
def test_miou_is_over_a_files_own_points_and_every_part_of_its_category(desenat, protocol, size, num_points):
    write_parts("train", 1, size)
    write_parts("test", 2, size)
    torch.save({"edges": torch.tensor([0, 0.75])}, "rods.pth")
    flags = (
        f"--part-column 3 --num-points {num_points} --no-normalize --protocol {protocol} --corruptions none"
    )
    model = "--model part_nets:Thresholds --weights rods.pth --benchmark shapenet_c"
    assert desenat("evaluate", "--data", "rods", "--json", "out.json", *f"{model} {flags}".split())[0] == 0
    assert Report.load("out.json").clean == pytest.approx(
        (1 + 0.75 + 0) / 3, abs=1e-6 if size == 64 else 0.005
    )


@pytest.mark.parametrize("method", ["standard", "desenat"])
@pytest.mark.slow
def test_a_batch_that_does_not_fit_names_its_flag_and_leaves_the_folder_free(tiny, monkeypatch, method):
    with monkeypatch.context() as change:
        change.setattr(Stepper, "step", lambda self: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(ValueError, match=r"batch of 8 clouds does not fit in memory.*--batch-size"):
            train(tiny(method=method), "run")
    assert train(tiny(batch_size=4, epochs=1), "run").finished


@pytest.mark.slow
def test_a_checkpoint_predicts_attributes_and_exports_as_its_run_does(tiny, desenat, shapes_file):
    onnxruntime = pytest.importorskip("onnxruntime")
    run = train(tiny(up="z"), "run")
    # A checkpoint has no temperature.
    save_weights(run, load_model(run), run.seconds())
    np.save("scan.npy", scan := synthetic_shapes(1, num_points=100, seed=5).points[0].numpy())
    model = [
        "--model",
        "outside_nets:Small",
        "--weights",
        "run/weights.safetensors",
        "--num-points",
        "64",
        "--up",
        "z",
    ]
    expected = desenat("predict", "run", "scan.npy", "--top", 2)
    assert desenat("predict", "scan.npy", *model, "--data", shapes_file, "--top", 2) == expected
    assert (
        desenat("predict", "scan.npy", *model, "--class-names", ",".join(run.classes), "--top", 2) == expected
    )
    numbered = desenat("predict", "scan.npy", *model, "--model-option", "num_classes=10")[1]
    assert numbered.split()[1] == str(run.classes.index(expected[1].split()[1]))

    desenat("attribute", "run", "--regions", 2, "--out", "a.safetensors")
    desenat("attribute", *model, "--data", shapes_file, "--regions", 2, "--out", "b.safetensors")
    assert torch.equal(*(load_scores(f"{name}.safetensors", open_run("run").load_data()) for name in "ab"))

    assert desenat("export", *model, "--data", shapes_file, "--out", "model.onnx")[0] == 0
    session = onnxruntime.InferenceSession("model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert classes[session.run(None, {"points": scan[None]})[0].argmax()] == expected[1].split()[1]


@pytest.mark.slow
def test_predicting_takes_no_memory_for_each_file_and_class(desenat, monkeypatch):
    monkeypatch.setattr(scan_files, "_CHUNK", 16)
    torch.save(create_model("outside_nets:Small", 2000).state_dict(), "wide.pth")
    model = ["--model=outside_nets:Small", "--weights=wide.pth", "--model-option=num_classes=2000"]
    peaks = []
    for count in (16, 16, 60):
        write("scans", range(count))
        tracemalloc.start()
        assert desenat("predict", "scans", *model, "--num-points=32")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # One file's probabilities alone would take 100 kB.
    assert peaks[2] - peaks[1] < 44 * 5000
