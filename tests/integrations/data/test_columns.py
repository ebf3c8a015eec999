import numpy as np
import pytest

from desenat_integrations.data import load_dataset

pytestmark = pytest.mark.filterwarnings("error")

PLY = "ply\nformat ascii 1.0\nelement vertex {}\n{}end_header\n"
NAMED = "intensity x y z nx ny nz red green blue"
ROWS = "7 1 2 3 0 0 1 255 0 51\n8 4 5 6 1 0 0 0 102 0\n"


def ply(names, rows, more=""):
    properties = "".join(f"property float {name}\n" for name in names.split())
    return PLY.format(rows, properties + more)


@pytest.mark.parametrize(("name", "header"), [("a.txt", NAMED + "\n"), ("a.ply", ply(NAMED, 2))])
@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ("xyz,normals", [1, 2, 3, 0, 0, 1]),
        (["X", "Y", "Z", "intensity"], [1, 2, 3, 7]),
        ([3, "2", 1, 0], [3, 2, 1, 7]),
        ("x, z, y, normal_z", [1, 3, 2, 1]),
    ],
)
def test_columns_go_by_name_group_or_number(load, name, header, columns, first):
    assert load(name, header + ROWS, columns=columns)[0].tolist() == first


def test_any_name_can_be_an_axis(load):
    assert load("a.csv", "id,Hoch,Rechts,H\n5,1,2,3\n", columns="Rechts,Hoch,H").tolist() == [[2, 1, 3]]


def test_arrays_and_archives_have_numbered_columns(tmp_path, load):
    points = np.arange(10.0).reshape(2, 5)
    assert load("a.npy", points, columns=[2, 3, 4]).tolist() == points[:, 2:].tolist()
    np.savez(tmp_path / "a.npz", test_points=points[None], test_labels=[0])
    dataset = load_dataset(tmp_path / "a.npz", "test", columns="xyz,4", normalize=False)
    assert dataset.points[0].tolist() == points[:, [0, 1, 2, 4]].tolist()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("normals", "must start with"),
        ("x,y", "must start with"),
        ([0, 1, -1], "numbers from 0"),
        ("1,2,3", "no column 3"),
        ("xyz,colors", "named 'red'.*0 'x', 1 'y', 2 'z'"),
    ],
)
def test_a_wrong_choice_says_what_there_is(load, columns, message):
    with pytest.raises(ValueError, match=message):
        load("a.xyz", "1 2 3\n", columns=columns)


@pytest.mark.parametrize("value", ["nan", "", "n/a", "broken"])
@pytest.mark.parametrize("option", [{"xyz_only": True}, {"columns": "xyz"}])
def test_a_column_that_is_not_read_may_hold_anything(load, value, option):
    assert load("a.csv", f"1,2,3,{value}\n4,5,6,7\n", **option).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_arrays_may_hold_nan_in_a_column_that_is_not_read(tmp_path, load):
    points = np.array([[1, 2, 3, np.nan]])
    assert load("a.npy", points, xyz_only=True).tolist() == [[1, 2, 3]]
    np.savez(tmp_path / "a.npz", test_points=[[[1, 2, 3, np.nan], [4, 5, 6, 7]]], test_labels=[0])
    assert load_dataset(tmp_path / "a.npz", "test", xyz_only=True).points.shape == (1, 2, 3)


def test_points_with_nan_are_dropped_and_counted_or_refused_on_request(tmp_path, put):
    put("a/test/1.xyz", "1 2 3\nnan nan nan\n4 5 6\n")
    put("a/test/2.csv", ",x,y,z\n0,,,\n1,1,2,3\n2,7,,9\n3,4,5,6\n")
    put("a/test/3.xyz", "1 2 3\n4 5 6\n")
    with pytest.raises(ValueError, match=r"1.xyz: point 1 .*--drop-nan"):
        load_dataset(tmp_path, "test", drop_nan=False)
    with pytest.warns(UserWarning, match=r"dropped 3 points \(NaN.* from .*1.xyz and 1 more"):
        dataset = load_dataset(tmp_path, "test", normalize=False)
    assert dataset.points.tolist() == [[[1, 2, 3], [4, 5, 6]]] * 3
    put("a/test/3.xyz", "nan 2 3\n")
    with pytest.raises(ValueError, match=r"3.xyz: only 0 of its 1 points"):
        load_dataset(tmp_path, "test", drop_nan=True)


@pytest.mark.parametrize(
    ("name", "content", "scaled"),
    [
        ("a.xyz", "1 2 3 255 0 51\n", [1, 0, 0.2]),
        ("a.xyz", "1 2 3 65535 0 13107\n", [1, 0, 0.2]),
        ("a.xyz", "1 2 3 0.5 255 0 51 0.6 0.8 0\n", [0.5, 1, 0, 0.2, 0.6, 0.8, 0]),
        ("a.xyzrgb", "1 2 3 255 0 51\n", [1, 0, 0.2]),
        ("a.csv", "x,y,z,label,R,G,B\n1,2,3,9,65535,0,13107\n", [9, 1, 0, 0.2]),
    ],
)
def test_colours_above_one_are_scaled_unless_asked_not_to(load, name, content, scaled):
    assert load(name, content, columns="all", scale_colors=False).max() >= 255
    assert load(name, content, columns="all")[0, 3:].tolist() == pytest.approx(scaled)
    assert load(name, content).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("content", ["1 2 3 0 0 1\n", "1 2 3 0.5 1 0.25\n", "x y z a b\n1 2 3 7 200\n"])
def test_other_channels_are_not_taken_for_colours(load, content):
    stored = load("a.xyz", content, columns="all", scale_colors=False)
    assert load("a.xyz", content, columns="all").tolist() == stored.tolist()


def test_named_normals_turn_with_their_points(load):
    turned = load("a.ply", ply(NAMED, 2) + ROWS, columns="xyz,normals", z_up=True)
    assert turned.tolist() == [[-1, 3, 2, 0, 1, 0], [-4, 6, 5, -1, 0, 0]]


def test_a_mesh_gives_interpolated_channels_and_its_faces_normals(load):
    header = ply("x y z intensity", 3, "element face 1\nproperty list uchar int vertex_indices\n")
    points = load("a.ply", header + "0 0 0 1\n2 0 0 5\n0 1 0 4\n3 0 1 2\n", columns="xyz,intensity,normals")
    np.testing.assert_allclose(points[:, 3], 1 + 2 * points[:, 0] + 3 * points[:, 1], atol=1e-5)
    assert (points[:, 4:] == [0, 0, 1]).all()


@pytest.mark.parametrize("first", ["0,,,,", "1,NA,NA,NA,NA", "0,1,2,3,"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_first_point_with_no_return_costs_no_channel(load, first, delimiter):
    text = f",x,y,z,i\n{first}\n2,4.5,5,6,7\n".replace(",", delimiter)
    assert load("a.csv", text, columns="all").tolist() == [[4.5, 5, 6, 7]]


@pytest.mark.parametrize(("name", "header"), [("a.xyz", ""), ("a.ply", ply("x y z", 2))])
@pytest.mark.parametrize("value", ["1.#QNAN0", "-1.#IND", "-nan(ind)"])
def test_nan_as_windows_prints_it(load, name, header, value):
    assert load(name, f"{header}1 2 {value}\n4 5 6\n").tolist() == [[4, 5, 6]]


def test_numbers_count_an_empty_margin(load):
    assert load("a.csv", ",1,2,3,4\n,5,6,7,8\n", columns="1,2,3").tolist() == [[1, 2, 3], [5, 6, 7]]


@pytest.mark.parametrize(
    "content", ["CNOFF\n1 0 0\n1 2 3 0 1 0 9 8 7 6\n", "NCSTOFF\n1 0 0\n1 2 3 9 8 7 6 0 1 0 1 1\n"]
)
def test_off_orders_normals_and_colours_as_its_writer_does(load, content):
    assert load("a.off", content, columns="xyz,normals").tolist() == [[1, 2, 3, 0, 1, 0]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1 2 3 255 0 51 12\n"], r"channels \[3, 4, 5, 6\] of .* by 255"),
        (["1 2 3 9 0 51\n", "1 2 3 65535 0 900\n"], "0.xyz by 255, and .*1.xyz by 65535"),
    ],
)
def test_scaling_that_is_in_doubt_says_what_it_did(tmp_path, put, files, message):
    for number, content in enumerate(files):
        put(f"a/test/{number}.xyz", content)
    with pytest.warns(UserWarning, match=message):
        load_dataset(tmp_path, "test", columns="all", normalize=False, scale_colors=True)


@pytest.mark.parametrize("above", ["Zeit nach Start Rechts Hoch H", "x y z"])
def test_numbers_settle_a_doubt_about_the_header_and_xyz_does_not(load, above):
    text = f"{above}\n0.5 1 2 3\n"
    assert load("a.txt", text, columns="1,2,3").tolist() == [[1, 2, 3]]
    with pytest.warns(UserWarning, match="--columns"):
        load("a.txt", text, columns="xyz")
