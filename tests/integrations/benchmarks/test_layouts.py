import signal
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
import typer
from filelock import FileLock
from typer.testing import CliRunner

from desenat_integrations.benchmarks import BENCHMARKS, CLEAN, corrupt, write_benchmark
from desenat_integrations.benchmarks.layout import is_marked, read_manifest
from desenat_integrations.cli.corrupt import corrupt as command
from desenat_integrations.data import Mesh, PointDataset, save_npz
from desenat_integrations.data.synthetic import synthetic_shapes

SHAPES = synthetic_shapes(4, num_points=64)


def write(suite, out, dataset=SHAPES, **options):
    return write_benchmark(dataset, BENCHMARKS[suite], out, **{"num_points": 32, **options})


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}


def read(folder, suite):
    return BENCHMARKS[suite](folder)


@pytest.mark.parametrize(("suite", "sets"), [("pointcloud_c", 36), ("modelnet40_c", 66)])
@pytest.mark.slow
def test_written_sets_equal_generated_ones(tmp_path, suite, sets):
    write(suite, tmp_path, seed=3)
    found = read(tmp_path, suite)
    assert len(found.sets) == sets
    assert torch.equal(found.labels, SHAPES.labels)
    clean = BENCHMARKS[suite].generate(SHAPES, seed=3, num_points=32).load(*CLEAN)
    assert torch.equal(found.load(*CLEAN), clean)
    for name, severity in found.sets[1:]:
        expected = corrupt(SHAPES.points, f"{suite}/{name}", severity, seed=3, num_points=32)
        assert torch.equal(found.load(name, severity), expected)
    manifest = read_manifest(tmp_path)
    assert (manifest.benchmark, manifest.seed, manifest.classes) == (suite, 3, SHAPES.classes)


@pytest.mark.slow
def test_our_files_are_named_and_typed_like_the_original_generators(tmp_path, real_data):
    for suite, extra in (("pointcloud_c", set()), ("modelnet40_c", {"data_original.npy"})):
        write(suite, tmp_path / suite)
        sample = real_data / "samples" / suite
        assert set(contents(tmp_path / suite)) == {*contents(sample), "generated.json", *extra}
        assert read_manifest(sample) is None
        assert read(sample, suite).labels.shape == (4,)
    ours, theirs = (np.load(root / "modelnet40_c/label.npy") for root in (tmp_path, real_data / "samples"))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    name = "pointcloud_c/scale_0.h5"
    with h5py.File(tmp_path / name) as ours, h5py.File(real_data / "samples" / name, locking=False) as theirs:
        assert [(key, ours[key].ndim, ours[key].dtype) for key in ours] == [
            (key, theirs[key].ndim, theirs[key].dtype) for key in theirs
        ]


@pytest.mark.slow
def test_scans_are_written_where_there_are_meshes(tmp_path):
    assert write("modelnet40_c", tmp_path) == ("occlusion", "lidar")
    assert ("lidar", 5) not in read(tmp_path, "modelnet40_c").sets
    tetrahedron = Mesh(np.eye(4, 3), np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]))
    meshed = PointDataset(SHAPES.points, SHAPES.labels, SHAPES.classes, [tetrahedron] * 4)
    assert write("modelnet40_c", tmp_path, meshed) == ()
    assert len(read(tmp_path, "modelnet40_c").sets) == 76


@pytest.mark.slow
def test_labels_past_255_survive(tmp_path):
    write("modelnet40_c", tmp_path, replace(SHAPES, labels=SHAPES.labels + 254, classes=["a"] * 258))
    assert read(tmp_path, "modelnet40_c").labels.tolist() == [254, 255, 256, 257]


@pytest.mark.slow
def test_a_second_call_writes_only_what_is_missing(tmp_path):
    write("modelnet40_c", tmp_path)
    before = contents(tmp_path)
    (tmp_path / "data_shear_2.npy").unlink()
    write("modelnet40_c", tmp_path)
    after = contents(tmp_path)
    assert after.pop("data_shear_2.npy")[0] == before.pop("data_shear_2.npy")[0]
    assert after == before


@pytest.mark.parametrize("suite", BENCHMARKS)
@pytest.mark.parametrize("room", [10, 1000, "all but the largest sets"])
@pytest.mark.slow
def test_a_full_disk_gives_one_message_and_the_same_call_finishes_later(tmp_path, suite, room):
    resource = pytest.importorskip("resource")
    write(suite, tmp_path / "whole")
    whole = {name: content for name, (content, _) in contents(tmp_path / "whole").items()}
    room = room if isinstance(room, int) else max(map(len, whole.values())) - 1
    # Past this limit the system refuses a write part of the way through, as on a full disk.
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"^cannot write .*out: File too large.*the same command finishes"):
            write(suite, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    write(suite, tmp_path / "out")
    assert {name: content for name, (content, _) in contents(tmp_path / "out").items()} == whole


@pytest.mark.slow
def test_a_folder_that_another_process_is_writing_is_left_alone(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(ValueError, match="another process is writing"):
        write("pointcloud_c", tmp_path)
    assert not contents(tmp_path)
    write("pointcloud_c", tmp_path)
    assert len(read(tmp_path, "pointcloud_c").sets) == 36


def test_no_other_folder_is_overwritten(tmp_path):
    write("pointcloud_c", tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"other settings \(seed\)"):
        write("pointcloud_c", tmp_path, seed=1)
    with pytest.raises(FileExistsError, match=r"other settings \(source\)"):
        write("pointcloud_c", tmp_path, synthetic_shapes(4, num_points=64, seed=1))
    assert contents(tmp_path) == before
    (tmp_path / "generated.json").unlink()
    with pytest.raises(FileExistsError, match="already holds other files"):
        write("pointcloud_c", tmp_path)


@pytest.mark.parametrize("suite", BENCHMARKS)
@pytest.mark.slow
def test_generated_sets_without_their_manifest_do_not_pass_for_official(tmp_path, suite):
    write(suite, tmp_path)
    (tmp_path / "generated.json").unlink()
    with pytest.raises(ValueError, match=r"has lost the generated\.json"):
        read(tmp_path, suite)
    layout, path = BENCHMARKS[suite].layout, tmp_path / BENCHMARKS[suite].layout.file_name(*CLEAN)
    path.write_bytes(layout.encode(np.zeros((2468, 1024, 3), np.float32), np.zeros(2468, np.int64)))
    assert is_marked(path)


def test_refused_clouds_leave_nothing_behind(tmp_path):
    with pytest.raises(ValueError, match="unit ball"):
        write(
            "pointcloud_c", tmp_path / "out", PointDataset(SHAPES.points * 9, SHAPES.labels, SHAPES.classes)
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("suite", "name"),
    [("pointcloud_c", "jitter_3.h5"), ("modelnet40_c", "data_cutout_4.npy"), ("modelnet40_c", "label.npy")],
)
@pytest.mark.slow
def test_a_damaged_file_is_named(tmp_path, suite, name):
    write(suite, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-3])
    with pytest.raises(ValueError, match=name):
        read(tmp_path, suite)


@pytest.mark.slow
def test_a_file_of_other_shapes_is_named(tmp_path):
    for suite, message in (
        ("pointcloud_c", "other labels"),
        ("modelnet40_c", "3 shapes, but label.npy has 4"),
    ):
        write(suite, tmp_path / suite)
        layout = BENCHMARKS[suite].layout
        path = tmp_path / suite / layout.file_name(*BENCHMARKS[suite].set_names()[2])
        path.write_bytes(layout.encode(SHAPES.points[:3].numpy(), SHAPES.labels[:3].numpy()))
        with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
            read(tmp_path / suite, suite)


@pytest.mark.slow
def test_the_command_writes_a_benchmark_and_says_what_it_is(tmp_path):
    save_npz(tmp_path / "shapes.npz", test=SHAPES)
    app = typer.Typer()
    app.command()(command)
    arguments = [
        "--data",
        f"{tmp_path}/shapes.npz",
        "--benchmark",
        "modelnet40_c",
        "--out",
        f"{tmp_path}/out",
    ]
    result = CliRunner().invoke(
        app, [*arguments, "--num-points", "48", "--seed", "2"], catch_exceptions=False
    )
    assert "13 corruptions of 4 shapes" in result.output
    assert "not the official" in result.output
    assert "occlusion, lidar" in result.output
    assert np.load(tmp_path / "out" / "data_upsampling_5.npy").shape == (4, 96, 3)


@pytest.mark.slow
def test_the_command_reads_data_as_training_can(tmp_path):
    small = torch.cat([SHAPES.points / 2, SHAPES.points], 2)
    save_npz(tmp_path / "shapes.npz", test=PointDataset(small, SHAPES.labels, SHAPES.classes))
    command(tmp_path / "shapes.npz", "pointcloud_c", tmp_path / "out", normalize=False, xyz_only=True)
    assert torch.equal(read(tmp_path / "out", "pointcloud_c").load(*CLEAN), small[..., :3])
