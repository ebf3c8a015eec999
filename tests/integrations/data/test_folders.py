import hashlib
import pickle
import shutil

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from desenat_integrations.data import load_dataset

CLOUD = np.random.default_rng(0).normal(size=(40, 3))
TRIANGLE = "OFF\n3 1 0\n0 0 0\n2 0 0\n0 1 0\n3 0 1 2\n"
PLY = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"


@pytest.fixture
def trimesh():
    return pytest.importorskip("trimesh")


def test_class_numbers_follow_the_names_whichever_split_a_class_has(tmp_path, put):
    for name in ("b/test/1.npy", "e\u0301/Test/1.XYZ", "a/train/1.npy", "Z/test/1.Csv", "f/test/1.txt"):
        put(name)
    for name in (
        ".git/test/1.npy",
        "b/test/._1.npy",
        "b/test/Thumbs.db",
        "__MACOSX/b/test/._1.npy",
        "notes.txt",
    ):
        put(name, "not a cloud")
    test, train = load_dataset(tmp_path, "test"), load_dataset(tmp_path, "train")
    assert test.classes == train.classes == ["Z", "a", "b", "f", "\xe9"]
    assert (test.labels.tolist(), train.labels.tolist(), test.meshes) == ([0, 2, 3, 4], [1], None)
    assert (test.points == train.points).all()


def test_only_the_split_asked_for_need_exist(tmp_path, put):
    put("a/test/1.npy")
    assert len(load_dataset(tmp_path, "test")) == 1
    with pytest.raises(FileNotFoundError, match="no train split"):
        load_dataset(tmp_path, "train")


@pytest.mark.parametrize(
    "name",
    [
        "a/test/2.e57",
        "a/test/README.txt",
        "a/2.npy",
        "notes/2.pdf",
    ],
)
def test_what_is_passed_over_is_said(tmp_path, put, name):
    put("a/test/1.npy")
    put(name)
    with pytest.warns(UserWarning, match=r"passed over \S+: only"):
        assert len(load_dataset(tmp_path, "test")) == 1


@pytest.mark.parametrize(
    "name",
    [
        "a/test/deeper/2.npy",
        "a/tset/2.npy",
        "a/valid/2.npy",
        "b/2.npy",
        "b/training/2.npy",
        "b/c/d/2.ply",
        "b/2.e57",
    ],
)
def test_a_folder_of_shapes_that_is_not_read_is_refused(tmp_path, put, name):
    put("a/test/1.npy")
    put(name)
    with pytest.raises(ValueError, match="would not be read"):
        load_dataset(tmp_path, "test")
    assert len(load_dataset(tmp_path, "test", skip="b,deeper,tset,valid")) == 1


def test_a_val_folder_is_the_validation_split(tmp_path, put):
    for split, count in {"train": 12, "Val": 2, "test": 1}.items():
        for number in range(count):
            put(f"a/{split}/{number}.npy", CLOUD * [1, 1, 1 + number])
    splits = ("train", "fit", "val", "trainval", "test")
    assert [len(load_dataset(tmp_path, split)) for split in splits] == [12, 12, 2, 14, 1]
    assert len(load_dataset(tmp_path, "fit", skip="*")) == 11


def test_an_empty_val_folder_is_no_split(tmp_path, put):
    put("a/train/1.npy", CLOUD)
    put("a/train/2.npy", -CLOUD)
    (tmp_path / "a/val").mkdir()
    assert len(load_dataset(tmp_path, "val")) == 1


def test_survey_coordinates_are_normalised_without_loss(tmp_path, put):
    put("a/test/1.xyz", np.column_stack([CLOUD / 10 + 5e6, np.arange(40)]))
    centred = CLOUD - CLOUD.mean(axis=0)
    expected = np.column_stack([centred / np.linalg.norm(centred, axis=1).max(), np.arange(40)])
    np.testing.assert_allclose(load_dataset(tmp_path, "test", columns="all").points[0], expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ">f4", np.uint8])
def test_z_up_turns_xyz_alone(tmp_path, put, dtype):
    put("a/test/1.npy", np.array([[1, 2, 3, 4]], dtype))
    assert load_dataset(tmp_path, "test", z_up=True, columns="all", normalize=False).points.tolist() == [
        [[-1, 3, 2, 4]]
    ]


def test_scans_of_different_sizes_need_num_points(tmp_path, put):
    line_by_line = np.column_stack([np.linspace(0, 1, 5000), np.zeros((5000, 2))])
    put("a/test/large.npy", line_by_line)
    put("a/test/small.npy")
    with pytest.raises(
        ValueError, match=r"small.npy has 40 points, but .*large.npy has 5000: pass num_points"
    ):
        load_dataset(tmp_path, "test")
    large, small = load_dataset(tmp_path, "test", num_points=100, normalize=False).points
    assert len(large.unique(dim=0)) == 100
    assert large[:50, 0].histc(4, 0, 1).min() > 4
    assert torch.equal(small.unique(dim=0), torch.tensor(CLOUD).float().unique(dim=0))


def test_scans_with_different_channels_give_xyz_unless_all_are_asked_for(tmp_path, put):
    put("a/test/1.npy")
    put("a/test/2.npy", np.hstack([CLOUD, CLOUD]))
    with pytest.raises(ValueError, match=r"2.npy has 6 channels.*--columns"):
        load_dataset(tmp_path, "test", columns="all")
    assert load_dataset(tmp_path, "test").points.shape == (2, 40, 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.npy", np.vstack([CLOUD[:9], np.full((99, 3), np.nan)]), "only 9 of its 108 points"),
        ("bad.txt", "0 0 0\n0 inf 0\n", "no extent"),
        ("bad.npy", np.ones((200, 3)), "no extent"),
        ("bad.npy", np.zeros((0, 3)), "empty"),
        ("bad.csv", "", "empty"),
        ("bad.npy", np.zeros((3, 100)), "transposed"),
        ("bad.npy", np.zeros((5, 2)), "x, y and z"),
        ("bad.npy", np.zeros((2, 5, 3)), "one cloud must be"),
        ("bad.npy", np.array([{}]), "allow_pickle"),
        ("bad.npy", "text", "magic string"),
        ("bad.npy", np.zeros((1000, 3)), "size limit max_bytes=10,000"),
        ("bad.off", TRIANGLE.replace("2 0 0", "nan 0 0"), "non-finite"),
        ("bad.off", TRIANGLE.replace("3 1 0", "3 2 0"), "4 of the 5 vertices and faces"),
        ("bad.off", TRIANGLE[:18], "cut short"),
        ("bad.off", TRIANGLE.replace("0 1 2", "0 1 3"), "outside"),
        ("bad.off", TRIANGLE.replace("0 1 0", "1 0 0"), "no area"),
        ("bad.off", "1 2 3\n", "does not start with OFF"),
        ("bad.ply", PLY + "end_header\n0 0 0\n1 1 1\n", "2 of the 3 vertices"),
        ("bad.stl", "solid nothing\nendsolid\n", "empty"),
        ("bad.stl", bytes(80) + (5).to_bytes(4, "little") + b"\x91" * 120, "not valid STL"),
        ("bad.ply", PLY.replace("vertex 3", "vertex of 3") + "end_header\n", "not valid PLY"),
        ("bad.obj", "# nothing\n", "empty"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, put, name, content, message):
    put("a/test/a.npy")
    put(f"a/test/{name}", content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        load_dataset(tmp_path, "test", num_points=8, max_bytes=10_000)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("2.off", TRIANGLE.replace("OFF\n", "OFF")),
        ("2.off", TRIANGLE.replace("\n", "\r\n")),
        ("2.off", TRIANGLE.replace("\n", "\n\n").replace(" ", "\t ")),
        ("2.OFF", "\ufeff# an OFF 9 9 file\n" + TRIANGLE.replace("\n", " # note\n# more\n")),
        (
            "2.obj",
            "\ufeffv 0 0 0\r\nv\t2  0 0\r\nv 0 1 0\r\nmtllib absent.mtl\r\nusemtl red\r\nf 1 2 3 # one\r\n",
        ),
        ("2.obj", "g café\nv 0 0 0\nv 2 0 0\nv 0 1 0\nf 1 2 3\n".encode("cp1252")),
        (
            "2.stl",
            "solid café\rfacet normal 0 0 1\router loop\rvertex 0 0 0\rvertex 2 0 0\rvertex 0 1 0\rendloop\r"
            "endfacet\rendsolid\r".encode("cp1252"),
        ),
        (
            "2.ply",
            PLY + "element face 1\nproperty list uchar int vertex_indices\nend_header\n" + TRIANGLE[10:],
        ),
    ],
)
def test_an_untidy_mesh_equals_the_clean_one(tmp_path, put, trimesh, name, content):
    put("a/test/1.off", TRIANGLE)
    put(f"a/test/{name}", content)
    dataset = load_dataset(tmp_path, "test", normalize=False)
    assert dataset.points.shape == (2, 2048, 3)
    assert torch.equal(dataset.points[0], dataset.points[1])
    assert dataset.points[0].mean(dim=0).tolist() == pytest.approx([2 / 3, 1 / 3, 0], abs=0.03)
    np.testing.assert_array_equal(dataset.meshes[0].vertices, dataset.meshes[1].vertices)
    assert dataset.meshes[1].faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("kind", ["off", "ply", "obj", "stl", "stl_ascii"])
def test_meshes_are_sampled_by_area(tmp_path, put, trimesh, kind):
    put(f"a/test/box.{kind[:3]}", trimesh.creation.box([2, 4, 8]).export(file_type=kind))
    dataset = load_dataset(tmp_path, "test", normalize=False, num_points=7000)
    on_face = torch.isclose(dataset.points[0].abs(), torch.tensor([1.0, 2, 4]))
    assert on_face.any(dim=1).all()
    assert on_face.sum(dim=0).tolist() == pytest.approx([4000, 2000, 1000], abs=150)
    assert len(pickle.loads(pickle.dumps(dataset)).meshes[:1][0].faces) == 12


def test_every_object_of_an_obj_file_is_read(tmp_path, put, trimesh):
    square = "o {0}\nusemtl m{0}\nv 0 0 {0}\nv 1 0 {0}\nv 1 1 {0}\nv 0 1 {0}\nf {1}\n"
    put("a/test/1.obj", square.format(0, "1 2 3 4") + square.format(5, "5 6 7 8"))
    points = load_dataset(tmp_path, "test", normalize=False).points[0]
    assert points.mean(dim=0).tolist() == pytest.approx([0.5, 0.5, 2.5], abs=0.2)


def test_a_mesh_file_without_faces_is_a_cloud(tmp_path, put, trimesh):
    put("a/test/1.ply", trimesh.PointCloud(CLOUD).export(file_type="ply"))
    put("a/test/2.obj", "".join(f"v {x} {y} {z}\n" for x, y, z in CLOUD))
    put("a/test/3.off", "OFF\n40 0 0\n" + "".join(f"{x} {y} {z}\n" for x, y, z in CLOUD))
    dataset = load_dataset(tmp_path, "test", normalize=False)
    np.testing.assert_allclose(dataset.points, [CLOUD] * 3, atol=1e-6)
    assert dataset.meshes is None


@pytest.mark.slow
def test_modelnets_meshes_turn_into_the_frame_of_its_hdf5_files(tmp_path, put, trimesh, real_data):
    for path in (real_data / "samples" / "off").iterdir():
        put(f"{path.stem[:-5]}/train/{path.name}", path.read_bytes())
    dataset = load_dataset(tmp_path, z_up=True)
    assert (dataset.classes, dataset.labels.tolist()) == (["bathtub", "bed"], [0, 1, 1])
    assert [len(mesh.faces) for mesh in dataset.meshes] == [664, 1807, 2440]
    published = load_dataset(real_data / "modelnet40")
    for cloud, name in zip(dataset.points.numpy(), ("bathtub", "bed", "bed"), strict=True):
        relatives = published.points[published.labels == published.classes.index(name)].numpy()
        tree = KDTree(cloud)
        assert min(tree.query(relative[:64])[0].mean() for relative in relatives) < 0.035


def test_normal_resampled(tmp_path, real_data):
    folder = real_data / "samples" / "normal_resampled"
    stored = load_dataset(folder, "test", normalize=False)
    assert (len(stored.classes), stored.classes[1], stored.labels.tolist()) == (40, "bathtub", [0, 1])
    expected = np.loadtxt(folder / "bathtub" / "bathtub_0107.txt", delimiter=",")
    np.testing.assert_allclose(stored.points[1], expected, atol=1e-7)
    cut = load_dataset(folder, "test", num_points=1024)
    assert torch.equal(cut.points[..., 3:], stored.points[:, :1024, 3:])
    torch.testing.assert_close(cut.points[..., :3].norm(dim=2).amax(dim=1), torch.ones(2))


def test_listed_shapes_take_their_class_from_before_the_last_underscore(tmp_path, put):
    put("modelnet10_shape_names.txt", "night\r\nnight_stand\r\n")
    put("modelnet10_test.txt", "night_stand_0001\r\n\r\n")
    put("night_stand/night_stand_0001.txt")
    assert load_dataset(tmp_path, "test").labels.tolist() == [1]
    shutil.rmtree(tmp_path / "night_stand")
    with pytest.raises(FileNotFoundError, match="night_stand_0001"):
        load_dataset(tmp_path, "test")


def test_comments_among_the_class_names_are_no_classes(tmp_path, put):
    put("modelnet10_shape_names.txt", "# classes\nbed  # or cot\n#more\n#8 screw\n")
    put("modelnet10_test.txt", "# one shape\nbed_0001\n")
    put("bed/bed_0001.txt")
    dataset = load_dataset(tmp_path, "test")
    assert (dataset.classes, dataset.labels.tolist()) == (["bed", "#8 screw"], [0])


def test_a_folder_without_splits_gets_a_seeded_one_on_request(tmp_path, put):
    for name, numbers in {"a": range(20), "b": range(20, 30), "c": range(30, 32), "d": [32]}.items():
        for number in numbers:
            put(f"{name}/{number}.npy", np.full((1, 3), number))

    def numbers(split, **options):
        dataset = load_dataset(tmp_path, split, test_share=0.2, normalize=False, **options)
        assert dataset.classes == ["a", "b", "c", "d"]
        return dataset.points[:, 0, 0].int().tolist()

    with pytest.raises(ValueError, match="test_share"):
        load_dataset(tmp_path)
    assert sorted(numbers("fit") + numbers("val") + numbers("test")) == list(range(33))
    assert np.histogram(numbers("test"), [0, 20, 30, 32, 33])[0].tolist() == [4, 2, 1, 0]
    # Stored runs rely on the same files being drawn for ever.
    ranked = sorted(range(20), key=lambda number: hashlib.sha256(f"0/a/{number}.npy".encode()).digest())
    assert set(numbers("test")[:4]) == set(ranked[:4])
    assert numbers("test", split_seed=1) != numbers("test")


def test_a_share_neither_splits_again_nor_takes_splits_for_classes(tmp_path, put):
    put("own/a/test/1.npy")
    with pytest.warns(UserWarning, match="splits of its own"):
        assert len(load_dataset(tmp_path / "own", "test", test_share=0.5)) == 1
    put("flat/train/1.npy")
    with pytest.raises(ValueError, match="not a dataset"):
        load_dataset(tmp_path / "flat", test_share=0.5)
    with pytest.raises(ValueError, match="between 0 and 1"):
        load_dataset(tmp_path / "own", test_share=20)


def test_suffixes_keep_other_formats_out(tmp_path, put):
    put("a/test/1.npy")
    put("a/test/2.asc")
    assert len(load_dataset(tmp_path, "test")) == 2
    with pytest.warns(UserWarning, match=r"passed over \S+2.asc"):
        assert len(load_dataset(tmp_path, "test", suffixes=[".npy"])) == 1
