import weakref

import h5py
import numpy as np
import pytest
import torch

from desenat_integrations import ModelNet40C, PointCloudC, PointDataset, create_model, evaluate, load_dataset
from desenat_integrations.benchmarks import BENCHMARKS, Benchmark, Corruption, write_benchmark
from desenat_integrations.evaluation import compare


@pytest.mark.slow
def test_uint8_column_labels_are_not_broadcast(make_folder, scripted):
    report = evaluate(scripted, ModelNet40C(make_folder("modelnet40_c")))
    assert (report.clean, report.moa, report.er, report.partial) == (1, 1, 0, False)


@pytest.mark.parametrize("which", BENCHMARKS)
def test_the_model_receives_every_point_as_stored(make_folder, scripted, which):
    sizes = {"clean": 1024, "dropout_local": 724, "add_global": 1074, "cutout": 724, "background": 1074}
    folder = make_folder(which, points=sizes)
    evaluate(scripted, BENCHMARKS[which](folder))
    if which == "pointcloud_c":
        with h5py.File(folder / "add_global_4.h5") as file:
            stored = file["data"][:]
    else:
        stored = np.load(folder / "data_background_5.npy")
    assert {batch.shape[1] for batch in scripted.seen} == {4, 724, 1024, 1074}
    received = [batch for batch in scripted.seen if batch.shape[1] == 1074][-1]
    assert received.dtype == torch.float32
    assert np.array_equal(received, stored.astype(np.float32))


@pytest.mark.parametrize(
    ("which", "removed"),
    [
        ("pointcloud_c", "add_global and add_local (10 of 35 sets)"),
        ("modelnet40_c", "upsampling and background (10 of 75 sets)"),
    ],
)
@pytest.mark.slow
def test_the_paper_protocol_normalises_and_then_cuts(make_folder, scripted, which, removed):
    sizes = dict.fromkeys(["add_global", "add_local", "upsampling", "background"], 1074) | {"clean": 1024}
    sets = BENCHMARKS[which](make_folder(which, points=sizes))
    report = evaluate(scripted, sets, protocol="paper")
    for name, received in zip(sets.sets, scripted.seen, strict=True):
        for cloud, got in zip(sets.load(*name).numpy(), received, strict=True):
            centred = cloud - cloud.mean(0)
            assert np.allclose(got, (centred / np.linalg.norm(centred, axis=1).max())[:1024], atol=1e-5)
    assert f"removes the points added by {removed}" in " ".join(report.notes)
    assert report.mce is None


@pytest.mark.slow
def test_the_paper_protocol_keeps_other_channels_and_survives_a_single_point(scripted):
    points = torch.cat([torch.zeros(2, 16, 3), torch.full((2, 16, 1), 9.0)], 2)
    evaluate(
        scripted,
        ModelNet40C.generate(PointDataset(points, torch.tensor([0, 1]), ["a", "b"])),
        protocol="paper",
    )
    assert torch.equal(scripted.seen[0], points)


@pytest.mark.parametrize(
    ("which", "file"), [("pointcloud_c", "jitter_2.h5"), ("modelnet40_c", "data_lidar_3.npy")]
)
@pytest.mark.slow
def test_a_missing_severity_is_listed_or_marks_the_report_partial(make_folder, scripted, which, file):
    folder = make_folder(which)
    (folder / file).unlink()
    with pytest.raises(FileNotFoundError, match=f"lacks {file}.*partial=True"):
        BENCHMARKS[which](folder)
    report = evaluate(scripted, BENCHMARKS[which](folder, partial=True))
    name = "jitter" if which == "pointcloud_c" else "lidar"
    assert (report.partial, report.missing, report.mce, report.moa) == (True, [(name, 3)], None, 1)
    assert np.isnan(report.accuracy[name]).tolist() == [False, False, True, False, False]
    assert report.summary()["accuracy"][name] == [1, 1, None, 1, 1]
    assert f"Partial: {name} (severity 3)" in " ".join(report.notes)


@pytest.mark.parametrize("damage", ["truncated", "NaN", "fewer shapes"])
def test_a_damaged_file_is_named_before_any_model_runs(make_folder, damage):
    path = make_folder("modelnet40_c") / "data_cutout_5.npy"
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:-10])
    else:
        np.save(path, np.load(path) * np.nan if damage == "NaN" else np.load(path)[:2])
    with pytest.raises(ValueError, match=r"data_cutout_5\.npy"):
        ModelNet40C(path.parent)


@pytest.mark.parametrize(
    ("kind", "site"), [(PointCloudC, "pointcloud-c.github.io"), (ModelNet40C, "zenodo.org")]
)
def test_a_missing_folder_says_where_to_download(tmp_path, kind, site):
    with pytest.raises(FileNotFoundError, match=site):
        kind(tmp_path / "absent")


@pytest.mark.parametrize(("count", "origin"), [(2468, "official"), (2467, "unofficial")])
@pytest.mark.slow
def test_only_the_official_count_passes_for_official(make_folder, scripted, count, origin):
    report = evaluate(scripted, PointCloudC(make_folder("pointcloud_c", shapes=count)), batch_size=count)
    assert f"PointCloud-C, {origin} files, official protocol, {count:,} shapes" in str(report.conditions)
    assert report.class_name(0) == ("airplane" if origin == "official" else "class 0")
    # These files hold three of the 40 classes.
    [note] = report.notes
    assert ("37 classes have no test shapes" if origin == "official" else "not the official test set") in note


def test_the_official_class_names_are_modelnet40s(make_folder, real_data):
    sets = ModelNet40C(make_folder("modelnet40_c", shapes=2468))
    assert list(sets.classes) == (real_data / "modelnet40" / "shape_names.txt").read_text().split()


@pytest.mark.parametrize("which", BENCHMARKS)
@pytest.mark.slow
def test_a_written_folder_reports_as_the_generated_sets_do(tmp_path, shapes, which):
    write_benchmark(shapes, BENCHMARKS[which], tmp_path, seed=5, num_points=64)
    model = torch.nn.Sequential(torch.nn.AdaptiveMaxPool2d((8, 3)), torch.nn.Flatten())
    read = evaluate(model, BENCHMARKS[which](tmp_path))
    generated = evaluate(model, BENCHMARKS[which].generate(shapes, seed=5))
    assert "generated sets (seed 5)" in str(read.conditions)
    assert (read.conditions, read.classes, read.mce) == (generated.conditions, tuple(shapes.classes), None)
    assert all(np.array_equal(row, generated.predictions[name]) for name, row in read.predictions.items())
    assert {name for name, _ in read.missing} == (
        {"occlusion", "lidar"} if which == "modelnet40_c" else set()
    )


@pytest.mark.slow
def test_viewpoint_enters_no_mean(shapes):
    model = torch.nn.Sequential(torch.nn.AdaptiveMaxPool2d((4, 3)), torch.nn.Flatten())
    plain, more = (evaluate(model, PointCloudC.generate(shapes, viewpoint=asked)) for asked in (False, True))
    assert list(more.accuracy) == [*plain.accuracy, "viewpoint"]
    assert np.mean(more.accuracy["viewpoint"]) != pytest.approx(plain.moa)
    assert (more.moa, more.mer, more.confusions()) == (plain.moa, plain.mer, plain.confusions())
    assert "viewpoint" not in compare(more, more).ce


@pytest.mark.slow
def test_meshes_complete_modelnet40_c(tmp_path, real_data, scripted):
    pytest.importorskip("trimesh")
    (tmp_path / "bathtub" / "test").mkdir(parents=True)
    (tmp_path / "bathtub/test/a.off").symlink_to(real_data / "samples/off/bathtub_0002.off")
    report = evaluate(scripted, ModelNet40C.generate(load_dataset(tmp_path, "test", z_up=True)))
    assert not report.partial
    assert report.point_counts["lidar", 1] == 768


@pytest.mark.parametrize(("which", "corruptions"), [("pointcloud_c", 7), ("modelnet40_c", 13)])
@pytest.mark.slow
def test_the_benchmarks_own_sample_files(real_data, which, corruptions):
    report = evaluate(create_model("pointnet2_tiny"), BENCHMARKS[which](real_data / "samples" / which))
    assert (len(report.accuracy), report.conditions.shapes) == (corruptions, 4)
    assert report.partial == (report.clean is None) == (which == "modelnet40_c")
    assert 0 <= report.moa <= 1


def test_one_set_is_in_memory_at_a_time(make_folder, scripted, monkeypatch):
    sets, loaded = PointCloudC(make_folder("pointcloud_c")), []
    read = sets.read

    def load(*name):
        assert all(earlier() is None for earlier in loaded)
        points = read(*name)[0].numpy().copy()
        loaded.append(weakref.ref(points))
        return torch.from_numpy(points), None

    monkeypatch.setattr(sets, "read", load)
    evaluate(scripted, sets)
    assert len(loaded) == 36


def test_a_corruption_with_random_numbers_of_its_own_is_refused(shapes):
    noise = Corruption(lambda clouds, severity, draws: clouds + np.random.rand(*clouds.shape), "Noise.")
    kind = type("Mine", (Benchmark,), {"name": "mine", "title": "Mine", "corruptions": {"noise": noise}})
    with pytest.raises(ValueError, match=r"noise differs between equal calls.*draws"):
        kind.generate(shapes)


def test_bad_arguments(shapes, scripted):
    with pytest.raises(ValueError, match="Did you mean 'paper'"):
        evaluate(scripted, PointCloudC.generate(shapes), protocol="papers")
    with pytest.raises(TypeError, match=r"PointCloudC\.generate"):
        evaluate(scripted, shapes)
    with pytest.raises(ValueError, match="unit ball"):
        PointCloudC.generate(PointDataset(50 * shapes.points, shapes.labels, shapes.classes))
    with pytest.raises(ValueError, match="tells 3 classes apart"):
        evaluate(lambda points: points.mean(1), PointCloudC.generate(shapes))
