import h5py
import numpy as np
import pytest
import torch

from desenat_integrations.data import load_dataset, save_npz


@pytest.mark.slow
def test_shapenetparts_hdf5_has_its_own_validation_split(real_data):
    folder = real_data / "shapenetpart"
    val = load_dataset(folder, "val", num_points=100)
    with h5py.File(folder / "ply_data_val0.h5", locking=False) as file:
        assert np.array_equal(val.points, file["data"][:, :100])
        assert np.array_equal(val.parts, file["pid"][:, :100])
    assert (val.classes[4], val.category_parts[4]) == ("chair", [12, 13, 14, 15])
    assert [len(load_dataset(folder, split, num_points=1)) for split in ("fit", "trainval")] == [4909, 5456]
    # Two shapes do not show all fifty parts.
    assert load_dataset(folder, "test", subset=2).category_parts == val.category_parts


@pytest.mark.filterwarnings("ignore:passed over")
def test_shapenetparts_text_layout(real_data):
    folder = real_data / "samples" / "shapenetpart_normal"
    with pytest.warns(UserWarning, match="passed over"):
        test = load_dataset(folder, "trainval", num_points=500, normalize=False)
    assert [test.classes[label] for label in test.labels] == ["skateboard", "skateboard", "table"]
    stored = {tuple(row) for file in folder.glob("0*/*.txt") for row in np.loadtxt(file, np.float32).tolist()}
    read = torch.cat([test.points, test.parts[..., None]], 2).flatten(0, 1)
    assert {tuple(row) for row in read.tolist()} <= stored
    assert load_dataset(folder, "test", num_points=9, xyz_only=True).points.shape == (2, 9, 3)


def write(folder, rows, suffix="csv"):
    file = folder / "pipe" / "train" / f"one.{suffix}"
    file.parent.mkdir(parents=True, exist_ok=True)
    if suffix == "csv":
        np.savetxt(file, rows, delimiter=",", header="label,x,y,z", comments="")
    else:
        properties = "".join(f"property float {name}\n" for name in ("label", *"xyz"))
        header = f"ply\nformat ascii 1.0\nelement vertex {len(rows)}\n{properties}end_header"
        np.savetxt(file, rows, header=header, comments="")
    return folder


@pytest.mark.filterwarnings("ignore:dropped 1 point")
@pytest.mark.parametrize("suffix", ["csv", "ply"])
@pytest.mark.parametrize("sampling", ["random", "stratified"])
@pytest.mark.parametrize("size", [20, 49, 80])
def test_own_labels_stay_with_their_points(tmp_path, suffix, sampling, size):
    x = np.arange(50.0)
    rows = np.column_stack([x % 5 - 2, x, x, x])
    rows[7, 2] = np.nan
    options = {"num_points": size, "normalize": False, "drop_nan": True, "sampling": sampling}
    shapes = load_dataset(write(tmp_path, rows, suffix), part_column="label", **options)
    assert shapes.points.shape == (1, size, 3)
    assert torch.equal(shapes.parts, (shapes.points[..., 0].long() % 5 - 2).clamp(min=-1))
    assert shapes.category_parts == [[0, 1, 2]]
    save_npz(tmp_path / "copy.npz", train=shapes)
    assert torch.equal(load_dataset(tmp_path / "copy.npz").parts, shapes.parts)


@pytest.mark.parametrize(
    ("label", "column", "message"),
    [(0.5, 0, "whole numbers"), (1e9, "label", "past max_classes"), (1, "part", "no single column is named")],
)
def test_unusable_labels_are_refused_under_the_files_name(tmp_path, label, column, message):
    with pytest.raises(ValueError, match=f"one.csv.*{message}"):
        load_dataset(write(tmp_path, np.array([[label, 0, 0, 1], [0, 1, 0, 0]])), part_column=column)


@pytest.mark.parametrize(("columns", "column"), [("xyz,label", "label"), ("xyz,label", 0), ("1,2,3,0", "0")])
def test_labels_that_are_a_channel_too_give_a_warning(tmp_path, columns, column):
    with pytest.warns(UserWarning, match="can read its answers"):
        load_dataset(write(tmp_path, np.eye(4)), columns=columns, part_column=column)


@pytest.mark.parametrize(("stored", "read"), [([0, 3, 255], [0, 3, -1]), ([0, 254, 255], [0, 254, 255])])
def test_255_is_no_part_unless_the_numbers_come_near_it(tmp_path, put, stored, read):
    put("a/test/1.npy", np.column_stack([np.eye(3), stored]).astype(np.uint8))
    assert load_dataset(tmp_path, "test", part_column=3).parts.tolist() == [read]
