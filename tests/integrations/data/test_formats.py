"""Every format against other libraries: their writers, their readers, and damaged copies of their files."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.shapes import SUFFIXES, read_columns

laspy, meshio, pandas, plyfile, pypcd4, stl, trimesh = map(
    pytest.importorskip, ["laspy", "meshio", "pandas", "plyfile", "pypcd4", "stl", "trimesh"]
)

FIELDS = ["x", "y", "z", "intensity"]


def records(cloud):
    return np.rec.fromarrays(cloud.T.astype("f4"), names=FIELDS[: cloud.shape[1]])


def ply(path, cloud, faces=None, **options):
    elements = [plyfile.PlyElement.describe(records(cloud), "vertex")]
    if faces is not None:
        lists = np.empty(len(faces), [("vertex_indices", object), ("flag", "u1")])
        lists["vertex_indices"], lists["flag"] = [np.array(face, "i4") for face in faces], 1
        elements.append(plyfile.PlyElement.describe(lists, "face"))
    plyfile.PlyData(elements, **options).write(path)


def pcd(encoding):
    def write(path, cloud):
        pypcd4.PointCloud.from_xyzi_points(cloud.astype("f4")).save(path, pypcd4.Encoding(encoding))

    return write


def las(point_format):
    def write(path, cloud):
        data = laspy.create(point_format=point_format)
        data.header.scales = [1 / 64] * 3
        data.x, data.y, data.z, data.intensity = *cloud.T[:3], cloud[:, 3].astype("u2")
        data.write(path, laz_backend=laspy.LazBackend.Lazrs)

    return write


def numpy_stl(mode):
    def write(path, vertices, faces):
        mesh = stl.Mesh(np.zeros(len(faces), stl.Mesh.dtype))
        mesh.vectors[:] = vertices[faces]
        mesh.save(str(path), mode=mode)

    return write


def with_trimesh(**options):
    return lambda path, *mesh: trimesh.Trimesh(*mesh, process=False).export(path, **options)


def with_meshio(**options):
    return lambda path, v, f: meshio.Mesh(v, [("triangle", f.astype("i4"))]).write(path, **options)


CLOUDS = {
    "text.ply": lambda path, cloud: ply(path, cloud, text=True),
    "little.ply": lambda path, cloud: ply(path, cloud, byte_order="<"),
    "big.ply": lambda path, cloud: ply(path, cloud, byte_order=">"),
    **{f"{encoding}.pcd": pcd(encoding) for encoding in ("ascii", "binary", "binary_compressed")},
    **{f"{number}.{suffix}": las(number) for number in (3, 7) for suffix in ("las", "laz")},
    "plain.npy": np.save,
    "fields.npy": lambda path, cloud: np.save(path, records(cloud)),
    "count.pts": lambda path, cloud: np.savetxt(path, cloud, header=str(len(cloud)), comments=""),
    "kitti.bin": lambda path, cloud: cloud.astype("<f4").tofile(path),
    "pandas.csv": lambda path, cloud: pandas.DataFrame(cloud, columns=FIELDS).to_csv(path, index=False),
    **{f"numpy.{suffix}": np.savetxt for suffix in ("xyz", "txt", "asc", "xyzrgb", "xyzn")},
}
MESHES = {
    **{f"trimesh.{suffix}": with_trimesh() for suffix in ("off", "ply", "obj", "stl")},
    **{f"meshio.{suffix}": with_meshio() for suffix in ("off", "ply", "obj", "stl")},
    "trimesh-text.ply": with_trimesh(encoding="ascii"),
    "plyfile-text.ply": lambda *mesh: ply(*mesh, text=True),
    "plyfile-big.ply": lambda *mesh: ply(*mesh, byte_order=">"),
    "numpy-stl-text.stl": numpy_stl(stl.Mode.ASCII),
    "numpy-stl.stl": numpy_stl(stl.Mode.BINARY),
}
# These formats declare no count, so a file cut between two records is a whole, smaller file.
UNCOUNTED = (".bin", ".csv", ".xyz", ".txt", ".asc", ".xyzrgb", ".xyzn", ".obj")


def write(path, seed, count):
    """Write a shape whose values every format holds exactly, and return its points or its triangles."""
    rng = np.random.default_rng(seed)
    cloud = np.column_stack([rng.integers(-999, 999, (count, 3)) / 64, rng.integers(0, 999, count)])
    if path.name in CLOUDS:
        CLOUDS[path.name](path, cloud)
        return cloud
    faces = np.array([rng.choice(count, 3, replace=False) for _ in range(count)])
    MESHES[path.name](path, cloud[:, :3], faces)
    return cloud[faces, :3]


def test_every_suffix_has_a_writer_here():
    assert {"." + name.rpartition(".")[2] for name in CLOUDS | MESHES} == set(SUFFIXES)


@pytest.mark.parametrize("name", CLOUDS | MESHES)
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32), count=st.integers(3, 50))
def test_what_other_libraries_write_reads_back(tmp_path, name, seed, count):
    expected = write(tmp_path / name, seed, count)
    if name == "kitti.bin" and count < 8:
        with pytest.raises(ValueError, match="too few to judge by"):
            read_columns(tmp_path / name, Preparation())
        name = (tmp_path / name).rename(tmp_path / "kitti.float32x4.bin").name
    with warnings.catch_warnings(action="error"):
        shape = read_columns(tmp_path / name, Preparation(columns=None if name in MESHES else [0, 1, 2, 3]))
    np.testing.assert_array_equal(shape.points[shape.faces] if name in MESHES else shape.points, expected)


@pytest.mark.parametrize("name", CLOUDS | MESHES)
@pytest.mark.slow
def test_a_damaged_file_never_crashes_or_quietly_shrinks(tmp_path, name):
    path = tmp_path / name
    whole = len(write(path, 0, 12))
    content, rng = path.read_bytes(), np.random.default_rng(0)
    copies = [content[:end] for end in rng.integers(len(content), size=30)]
    copies += [content[:end].ljust(len(content), b"\0") for end in rng.integers(len(content), size=5)]
    # Half of the changed bytes lie in the header, where they do most harm.
    for at in [*rng.integers(len(content), size=30), *rng.integers(min(len(content), 260), size=30)]:
        byte = rng.choice([rng.integers(256), *b"\0\xff\n 19#"])
        copies.append(content[:at] + bytes([byte]) + content[at + 1 :])
    refused = 0
    for copy in copies:
        path.write_bytes(copy)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as warned:
            try:
                assert Preparation(num_points=8, max_bytes=2**20)(path).isfinite().all()
            except ValueError as error:
                assert name in str(error)  # noqa: PT017
                refused += 1
                continue
            shape = read_columns(path, Preparation())
        if not (name.endswith(UNCOUNTED) or any(w.category is UserWarning for w in warned)):
            assert len(shape.faces if name in MESHES else shape.points) == whole, copy
    assert refused


@pytest.mark.parametrize("point_format", range(11))
def test_laz_of_every_point_format_with_extra_bytes(tmp_path, point_format):
    data = laspy.create(point_format=point_format)
    data.add_extra_dim(laspy.ExtraBytesParams("height", "f4"))
    # More than one chunk of 50,000 points.
    data.x = data.y = data.z = data.height = np.arange(50_001 if point_format == 6 else 3)
    data.write(tmp_path / "a.laz", laz_backend=laspy.LazBackend.Lazrs)
    points = read_columns(tmp_path / "a.laz", Preparation(columns="xyz,height")).points
    np.testing.assert_allclose(points.T, [data.height] * 4)


def test_a_laz_layer_cannot_ask_for_more_than_its_file(tmp_path):
    write(path := tmp_path / "7.laz", 0, 12)
    with laspy.open(path) as reader:
        layer = reader.header.offset_to_point_data + 8 + reader.header.point_format.size + 4
    content = path.read_bytes()
    path.write_bytes(content[:layer] + b"\xff" * 4 + content[layer + 4 :])
    with pytest.raises(ValueError, match="chunk is larger"):
        read_columns(path, Preparation())


@pytest.mark.parametrize("text", [True, False])
def test_ply_faces_of_mixed_sizes(tmp_path, text):
    square = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]])
    ply(tmp_path / "a.ply", square, [[0, 1, 2, 3], [0, 1, 2]], text=text)
    assert read_columns(tmp_path / "a.ply", Preparation()).faces.tolist() == [[0, 1, 2], [0, 1, 2], [2, 3, 0]]


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_an_organised_pcd_with_holes_and_packed_colours(tmp_path, encoding):
    bits = np.array([0xFF0033, 0, 0x006600] * 20, "u4")
    cloud = pypcd4.PointCloud.from_points(
        [*np.array([[1, 2, 3], [np.nan] * 3, [4, 5, 6]] * 20).T, bits], [*"xyz", "rgb"], ["f4"] * 3 + ["u4"]
    )
    cloud.save(tmp_path / "a.pcd", pypcd4.Encoding(encoding))
    options = Preparation(normalize=False, columns="xyz,colors", drop_nan=True, scale_colors=True)
    scan = options.load(tmp_path / "a.pcd")
    assert scan.invalid == 20
    np.testing.assert_allclose(scan.cloud, [[1, 2, 3, 1, 0, 0.2], [4, 5, 6, 0, 0.4, 0]] * 20)


def test_raw_scans(load, real_data):
    path = next((real_data / "semantickitti").rglob("*.bin"))
    scan = np.fromfile(path, "f4").reshape(-1, 4)
    np.testing.assert_array_equal(load("a.bin", path.read_bytes(), columns="xyz,intensity"), scan)
    np.testing.assert_array_equal(load("a.pcd.bin", scan[:, [0, 1, 2, 3, 3]].tobytes()), scan[:, :3])


def polygons_area(path):
    """The area of an OBJ's flat faces by the shoelace formula, which needs no triangles."""
    vertices, total = [], 0
    for kind, *values in filter(None, map(str.split, path.read_text().replace("\\\n", " ").splitlines())):
        if kind == "v":
            vertices.append(np.array(values[:3], float))
        elif kind == "f":
            numbers = [int(value.split("/")[0]) for value in values]
            ring = np.array([vertices[number - (number > 0)] for number in numbers])
            total += (
                np.linalg.norm(np.cross(ring - ring[0], np.roll(ring, -1, axis=0) - ring[0]).sum(axis=0)) / 2
            )
    return total


def independently(path):
    """A public file's area or points."""
    suffix = path.suffix.lower()
    if path.stem in ("concave_polygon", "issue-319-002", "wallhole") or path.stem.startswith("cornell"):
        return polygons_area(path)
    if path.stem == "HalfDonut":
        return stl.Mesh.from_file(str(path)).areas.sum()
    if path.stem == "diamond_with_bool" or suffix == ".npy":
        return np.loadtxt(path.with_name("diamond.xyz"))[:, :3]
    if suffix in (".las", ".laz"):
        return laspy.read(path, laz_backend=laspy.LazBackend.Lazrs).xyz
    if suffix == ".xyz" or path.stem == "bunny":
        return np.loadtxt(path, skiprows=10 * (suffix == ".pcd"))[:, :3]
    if suffix == ".pcd":
        return pypcd4.PointCloud.from_path(path).numpy(("x", "y", "z"))
    parts = trimesh.load_scene(path, process=False, skip_materials=True).geometry.values()
    return sum(getattr(part, "area", 0) for part in parts) or np.vstack([part.vertices for part in parts])


@pytest.mark.filterwarnings("ignore:.*points_emptyascii.ply declares 12")
def test_the_formats_public_files(real_data):
    paths = [path for path in (real_data / "formats").glob("*/*") if path.name != "LICENSE"]
    # OBJ is ASCII text, and a NumPy archive is a dataset rather than a shape.
    refusals = {"box_UTF16BE.obj": "not ASCII or UTF-8", "diamond.npz": "not a shape's file"}
    assert len(paths) > 70
    for path in paths:
        if path.name in refusals:
            with pytest.raises(ValueError, match=refusals[path.name]):
                Preparation()(path)
            continue
        shape = read_columns(path, Preparation())
        if shape.faces is not None:
            area = trimesh.Trimesh(shape.points, shape.faces, process=False).area
            assert area == pytest.approx(independently(path), rel=1e-4), path
        else:
            np.testing.assert_allclose(shape.points, independently(path), rtol=1e-7, err_msg=str(path))
