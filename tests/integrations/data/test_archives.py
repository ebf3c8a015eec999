import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from desenat_integrations.data import PointDataset, fingerprint, load_dataset, save_npz
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.synthetic import synthetic_shapes

POINTS = np.random.default_rng(0).normal(size=(6, 20, 3)).astype(np.float32)
LABELS = np.array([[0], [1], [2], [0], [1], [2]], np.uint8)
MODELNET10 = [
    "bathtub",
    "bed",
    "chair",
    "desk",
    "dresser",
    "monitor",
    "night_stand",
    "sofa",
    "table",
    "toilet",
]


def write(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)


@pytest.fixture
def modelnet(tmp_path):
    folder = tmp_path / "renamed"
    for i in range(3):
        write(
            folder / f"ply_data_test{i}.h5", data=POINTS[2 * i : 2 * i + 2], label=LABELS[2 * i : 2 * i + 2]
        )
    (folder / "shape_names.txt").write_text("\n".join(MODELNET10))
    (folder / "test_files.txt").write_text("".join(f"data/old/ply_data_test{i}.h5\n" for i in range(3)))
    return folder


def test_a_renamed_read_only_folder_loads_from_elsewhere_and_stays_as_it_was(modelnet, monkeypatch):
    def state():
        return {path: path.stat().st_mtime_ns for path in (modelnet, *modelnet.iterdir())}

    for path in state():
        path.chmod(0o555)
    before = state()
    monkeypatch.chdir(modelnet.parent)
    dataset = load_dataset("renamed", "test")
    modelnet.chmod(0o755)
    assert state() == before
    np.testing.assert_array_equal(dataset.points, POINTS)
    assert (dataset.labels.tolist(), dataset.classes) == ([0, 1, 2, 0, 1, 2], MODELNET10)


def test_hdf5_gives_its_first_points(modelnet):
    np.testing.assert_array_equal(load_dataset(modelnet, "test", num_points=5).points, POINTS[:, :5])
    radii = load_dataset(modelnet, "test", normalize=True).points.norm(dim=2).amax(dim=1)
    torch.testing.assert_close(radii, torch.ones(6))
    with pytest.raises(ValueError, match="20 points, fewer than num_points=21"):
        load_dataset(modelnet, "test", num_points=21)


def test_a_copy_of_the_layout_with_other_classes_is_read_as_any_scans(modelnet):
    (modelnet / "shape_names.txt").write_text("a\nb\nc\n")
    write(modelnet / "val.h5", data=POINTS[:3], label=LABELS[:3])
    own = load_dataset(modelnet, "test", num_points=5)
    assert torch.equal(own.points, torch.stack([Preparation(num_points=5)(cloud) for cloud in POINTS]))
    assert len(load_dataset(modelnet, "val")) == 3
    np.testing.assert_array_equal(load_dataset(modelnet, "test", published=True).points, POINTS)


def test_scanobjectnns_layout_with_fewer_classes_does_not_get_its_names(tmp_path):
    write(tmp_path / "training_objectdataset.h5", data=POINTS, label=LABELS)
    assert load_dataset(tmp_path).classes == ["0", "1", "2"]


def test_a_shard_whose_writer_stopped_is_refused(tmp_path):
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file.create_dataset("data", (64, 20, 3), "f4")[:16] = POINTS[0]
        file["label"] = np.arange(64) % 2
    for published in (None, True):
        with pytest.raises(ValueError, match=r"shape 16 of .*train\.h5"):
            load_dataset(tmp_path, published=published)


@pytest.mark.parametrize("listed", [True, False])
def test_a_missing_shard_is_named(modelnet, listed):
    (modelnet / "ply_data_test1.h5").unlink()
    if not listed:
        (modelnet / "test_files.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"ply_data_test1\.h5"):
        load_dataset(modelnet, "test")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "no 'data'"),
        ({"data": POINTS}, "no 'label'"),
        ({"data": POINTS, "label": LABELS[:5]}, "6 shapes need labels"),
        ({"data": POINTS, "label": LABELS + 8}, "label 10, but only 10 classes"),
        ({"data": POINTS, "label": LABELS - 0.5}, "class numbers"),
        ({"data": POINTS[:, :9], "label": LABELS}, "9 points"),
        (
            {"data": np.where(POINTS[4, 7, 1] == POINTS, np.inf, POINTS), "label": LABELS},
            "19 points",
        ),
    ],
)
def test_a_bad_shard_is_named(modelnet, arrays, message):
    write(modelnet / "ply_data_test1.h5", **arrays)
    with pytest.raises(ValueError, match=rf"ply_data_test1\.h5.*{message}"):
        load_dataset(modelnet, "test")


def test_a_truncated_shard_is_named(modelnet):
    path = modelnet / "ply_data_test2.h5"
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"ply_data_test2\.h5.*truncated"):
        load_dataset(modelnet, "test")


def test_the_size_limit_counts_unpacked_bytes(modelnet):
    with h5py.File(modelnet / "ply_data_test0.h5", "w") as file:
        file.create_dataset("data", (10**6, 2048, 3), "f4", compression="gzip")
    with pytest.raises(ValueError, match=r"ply_data_test0\.h5.*size limit"):
        load_dataset(modelnet, "test")


def test_unlisted_shards_go_by_number_and_both_splits_count_the_classes(tmp_path):
    for i in range(11):
        write(tmp_path / f"ply_data_train{i}.H5", data=POINTS[:1], label=[i])
    write(tmp_path / "ply_data_test0.h5", data=POINTS, label=LABELS)
    train, test = load_dataset(tmp_path, "train"), load_dataset(tmp_path, "test")
    assert train.labels.tolist() == list(range(11))
    assert train.classes == test.classes


@pytest.mark.slow
def test_val_is_a_tenth_of_each_class_and_fit_is_the_rest(tmp_path):
    labels = np.random.default_rng(0).permutation(np.repeat(range(4), [100, 36, 2, 1]))
    write(
        tmp_path / "ply_data_train0.h5", data=np.arange(139.0)[:, None, None] + np.eye(3, k=1), label=labels
    )
    fit, val = (load_dataset(tmp_path, split, normalize=False) for split in ("fit", "val"))
    assert val.labels.bincount(minlength=4).tolist() == [10, 4, 1, 0]
    rows = torch.cat([fit.points, val.points])[:, 0, 0].long()
    assert sorted(rows.tolist()) == list(range(139))
    assert torch.cat([fit.labels, val.labels]).tolist() == labels[rows].tolist()
    assert torch.equal(val.points, load_dataset(tmp_path, "val", normalize=False).points)


@pytest.mark.slow
def test_real_modelnet(real_data):
    test = load_dataset(real_data / "modelnet40", "test")
    assert (test.points.shape, len(test.classes), test.classes[test.labels[0]]) == (
        (2468, 1024, 3),
        40,
        "toilet",
    )
    assert len(load_dataset(real_data / "modelnet40", "val")) == pytest.approx(984, abs=10)
    assert load_dataset(real_data / "samples" / "h5_2048").points.shape == (40, 2048, 3)


def test_scanobjectnn(tmp_path):
    folder = tmp_path / "h5_files" / "main_split"
    write(folder / "training_objectdataset.h5", data=POINTS + 9, label=LABELS[:, 0] + 12, mask=POINTS[..., 0])
    train = load_dataset(tmp_path, "train")
    assert [train.classes[label] for label in train.labels[:3]] == ["sink", "sofa", "toilet"]
    torch.testing.assert_close(train.points.mean(dim=1), torch.zeros(6, 3))
    hardest = folder / "test_objectdataset_augmentedrot_scale75.h5"
    write(hardest, data=POINTS[:2], label=LABELS[:2, 0])
    assert len(load_dataset(hardest, "test")) == 2
    with pytest.raises(ValueError, match="several variants"):
        load_dataset(folder, "test")
    with pytest.raises(FileNotFoundError, match="training_objectdataset_augmentedrot_scale75"):
        load_dataset(hardest, "train")


def test_npz_round_trip(tmp_path):
    splits = {
        "train": synthetic_shapes(12, num_points=32),
        "test": synthetic_shapes(3, num_points=32, seed=1),
    }
    save_npz(tmp_path / "shapes.npz", **splits)
    for name, saved in splits.items():
        loaded = load_dataset(tmp_path / "shapes.npz", name, normalize=False)
        assert fingerprint(loaded.points, loaded.labels) == fingerprint(saved.points, saved.labels)
        assert loaded.classes == saved.classes


def test_npz_written_with_numpy_alone(tmp_path):
    np.savez(tmp_path / "own.npz", test_points=POINTS * 50, test_labels=LABELS)
    dataset = load_dataset(tmp_path / "own.npz", "test")
    assert dataset.classes == ["0", "1", "2"]
    assert dataset.points.norm(dim=2).max() == pytest.approx(1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"points": POINTS, "labels": LABELS}, "needs arrays named test_points and test_labels"),
        ({"test_points": POINTS, "test_labels": LABELS, "classes": np.array([{}])}, "allow_pickle"),
        ({"test_points": POINTS.transpose(0, 2, 1).repeat(4, axis=2), "test_labels": LABELS}, "transposed"),
        ({"format": "desenat-dataset", "version": 2}, "upgrade"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "own.npz", **arrays)
    with pytest.raises(ValueError, match=rf"own\.npz.*{message}"):
        load_dataset(tmp_path / "own.npz", "test")


def test_a_wrong_path_or_split_says_what_is_expected(tmp_path):
    with pytest.raises(FileNotFoundError, match="no dataset at"):
        load_dataset(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"not a dataset.*<class>"):
        load_dataset(tmp_path)
    with pytest.raises(ValueError, match="Did you mean 'val'"):
        load_dataset(tmp_path, "valid")


def test_a_dataset_checks_its_labels_and_feeds_a_loader():
    points = torch.from_numpy(POINTS)
    dataset = PointDataset(points.double(), torch.from_numpy(LABELS), ["a", "b", "c"])
    clouds, labels = next(iter(DataLoader(dataset, batch_size=4)))
    assert (clouds.dtype, labels.dtype, labels.tolist()) == (torch.float32, torch.int64, [0, 1, 2, 0])
    with pytest.raises(ValueError, match="label 2 is outside the 2 classes"):
        PointDataset(points, dataset.labels, ["a", "b"])


def test_fingerprints_tell_datasets_apart():
    points, labels = torch.from_numpy(POINTS), torch.arange(6)
    others = [(points.flip(1), labels), (points, labels.flip(0)), (points.reshape(6, 10, 6), labels)]
    assert len({fingerprint(*pair) for pair in [(points, labels), *others]}) == 4
    assert fingerprint(points.mT.contiguous().mT, labels.int()) == fingerprint(points, labels)


def test_synthetic_shapes_are_seeded_balanced_and_in_the_unit_ball():
    shapes = synthetic_shapes(20, num_points=64)
    assert shapes.labels.bincount().tolist() == [2] * 10
    assert torch.equal(shapes.points[:5], synthetic_shapes(5, num_points=64).points)
    assert (
        len(torch.cat([shapes.points, synthetic_shapes(20, num_points=64, seed=1).points]).unique(dim=0))
        == 40
    )
    torch.testing.assert_close(shapes.points.norm(dim=2).amax(dim=1), torch.ones(20))
