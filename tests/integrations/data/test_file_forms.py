"""Forms that a format allows, or that writers produce, and sizes that a file only claims."""

import struct
import tracemalloc

import numpy as np
import pytest

from desenat_integrations.data.columns import XYZ, choose_columns, meanings
from desenat_integrations.data.formats.kitti import read_kitti
from desenat_integrations.data.formats.las import read_las
from desenat_integrations.data.formats.off import read_off
from desenat_integrations.data.formats.pcd import read_pcd
from desenat_integrations.data.formats.ply import read_ply
from desenat_integrations.data.limits import MAX_BYTES
from desenat_integrations.data.preparation import Preparation

laspy, lzf = map(pytest.importorskip, ["laspy", "lzf"])
pytestmark = pytest.mark.filterwarnings("error")

READERS = {
    **{".bin": read_kitti, ".las": read_las, ".laz": read_las},
    **{".off": read_off, ".pcd": read_pcd, ".ply": read_ply},
}
ENCODINGS = ["ascii", "binary", "binary_compressed"]
CLOUD = np.random.default_rng(0).integers(-999, 999, (40, 3)) / 64


def read(path, names=XYZ):
    with np.errstate(all="ignore"):
        columns = READERS[path.suffix](path, MAX_BYTES).columns
    return np.column_stack([columns[name] for name in names])


def refused_within(size, path, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def pcd(encoding, fields, *, stores_padding=True):
    """A file of `(name, (N, K) values)`, laid out as PCL does."""
    lines = {
        "FIELDS": [name for name, _ in fields],
        "SIZE": [values.itemsize for _, values in fields],
        "TYPE": [values.dtype.kind.upper() for _, values in fields],
        "COUNT": [values.shape[1] for _, values in fields],
        "POINTS": [len(fields[0][1])],
        "DATA": [encoding],
    }
    header = "".join(f"{key} {' '.join(map(str, values))}\n" for key, values in lines.items()).encode()
    arrays = [values for name, values in fields if stores_padding or name != "_"]
    if encoding == "ascii":
        return header + "".join(" ".join(map(str, row)) + "\n" for row in np.hstack(arrays).tolist()).encode()
    if encoding == "binary":
        return header + b"".join(part.tobytes() for point in zip(*arrays, strict=True) for part in point)
    data = b"".join(values.tobytes() for values in arrays)
    packed = lzf.compress(data, 2 * len(data))
    return header + struct.pack("<II", len(packed), len(data)) + packed


def axes(cloud=CLOUD):
    return [(axis, cloud[:, [i]].astype("f4")) for i, axis in enumerate(XYZ)]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("padding", [0, 1, 4])
def test_pcd_with_padding_and_fields_of_several_elements(put, encoding, padding):
    (x, y, z), pad = axes(), ("_", np.full((40, padding), 7, "u1"))
    histogram, empty = np.arange(80, dtype="u2").reshape(40, 2), np.zeros((40, 0), "f4")
    fields = [pad, ("normal", CLOUD[::-1]), x, pad, y, ("empty", empty), z, ("bins", histogram), pad]
    path = put("a.pcd", pcd(encoding, fields))
    names = tuple(read_pcd(path, MAX_BYTES).columns)
    assert names == ("normal_0", "normal_1", "normal_2", *XYZ, "bins_0", "bins_1")
    assert meanings(names)[:3] == ("nx", "ny", "nz")
    np.testing.assert_array_equal(read(path, names), np.hstack([CLOUD[::-1], CLOUD, histogram]))


def test_compressed_pcd_may_declare_padding_that_it_does_not_store(put):
    fields = [("_", np.ones((40, 4), "u1")), *axes()]
    path = put("a.pcd", pcd("binary_compressed", fields, stores_padding=False))
    np.testing.assert_array_equal(read(path), CLOUD)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("COUNT 1 1 1", "COUNT 1 1 -1", "COUNT must be whole numbers"),
        ("COUNT 1 1 1", "COUNT 1 1", "differ in length"),
        ("COUNT 1 1 1", "COUNT 0 1 1", "rows have 3 values, and its fields 2"),
        ("SIZE 4 4 4", "SIZE 4 4 3", "no TYPE 'F' of SIZE 3"),
        ("x y z", "x y x", "repeats the field 'x'"),
        ("POINTS 40", "WIDTH 6\nHEIGHT 7\nPOINTS 40", "40 points, in 7 rows of 6"),
        ("POINTS 40", "", "neither WIDTH nor POINTS"),
        ("ascii", "zip", "names an encoding"),
    ],
)
def test_a_faulty_pcd_header_says_why(put, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(put("a.pcd", pcd("ascii", axes()).decode().replace(old, new)))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_pcd_point_of_millions_of_values_is_refused(put, encoding):
    content = pcd(encoding, [*axes(CLOUD[:1]), ("a", np.zeros((1, 1), "u1"))])
    path = put("a.pcd", content.replace(b"1 1 1 1", b"1 1 1 8000000") + bytes(100_000))
    refused_within(10**6, path, "8,000,003 values")


def las(point_format, cloud=CLOUD):
    data = laspy.create(point_format=point_format)
    data.header.scales = [1 / 64] * 3
    data.x, data.y, data.z = cloud.T
    return data


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_a_withheld_point_keeps_its_row_and_is_left_out(tmp_path, point_format, suffix):
    data, withheld = las(point_format), np.arange(40) % 7 == 3
    data.withheld, data.synthetic, data.key_point = withheld, np.arange(40) % 2, np.arange(40) < 9
    data.write(path := tmp_path / f"a.{suffix}", laz_backend=laspy.LazBackend.Lazrs)
    scan = Preparation(drop_strays=False).load(path)
    np.testing.assert_array_equal(scan.shape.points, CLOUD)
    assert ({*scan.rows}, scan.invalid) == ({*np.flatnonzero(~withheld)}, 6)


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("text", ["ö".encode("latin-1") * 4, "点云".encode("gbk"), "öö".encode()])
def test_any_text_in_a_las_header(tmp_path, suffix, text):
    data = las(6)
    data.header.system_identifier = data.header.generating_software = "TEXT"
    data.add_extra_dims([laspy.ExtraBytesParams(name, "f4", "TEXT") for name in ("hTEXT", "range")])
    data.range = np.arange(40)
    data.vlrs += [laspy.VLR("TEXT", 1, "TEXT", b"TEXT"), laspy.VLR("LASF_Projection", 2112, "", b"TEXT\0")]
    data.vlrs += [laspy.VLR("LASF_Projection", 34737, "", b"TEXT\0")]
    data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("TEXT", 1, "TEXT", b"TEXT")])
    data.write(path := tmp_path / f"a.{suffix}", laz_backend=laspy.LazBackend.Lazrs)
    path.write_bytes(path.read_bytes().replace(b"TEXT", text))
    np.testing.assert_array_equal(read(path, [*XYZ, "range"]), np.column_stack([CLOUD, np.arange(40)]))


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", [0, 3, 6])
@pytest.mark.parametrize("count", [41, 30_000_000])
def test_a_false_count_of_las_points_is_refused(tmp_path, suffix, point_format, count):
    las(point_format).write(path := tmp_path / f"a.{suffix}", laz_backend=laspy.LazBackend.Lazrs)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 247 if point_format == 6 else 107, count)
    path.write_bytes(content)
    refused_within(10**7, path, "cut short")


def test_las_of_more_points_than_a_block(tmp_path):
    cloud = np.tile(CLOUD, (4000, 1))
    las(3, cloud).write(path := tmp_path / "a.laz", laz_backend=laspy.LazBackend.Lazrs)
    np.testing.assert_array_equal(read(path), cloud)


HUGE = 10**9
PLY = "ply\nformat {} 1.0\nelement vertex {}\nproperty float x\nelement face {}\n{}end_header\n"
LIST, BINARY = "property list uint int vertex_indices\n", "binary_little_endian"
CLAIMS = {
    "vertices.ply": PLY.format("ascii", HUGE, 0, LIST).encode() + b"1\n",
    "corners.ply": PLY.format("ascii", 1, 1, LIST).encode() + b"1\n1000000000 0 0 0\n",
    "binary-faces.ply": PLY.format(BINARY, 1, HUGE, LIST).encode() + struct.pack("<f4I", 1, 3, 0, 0, 0),
    "binary-corners.ply": PLY.format(BINARY, 1, 1, LIST).encode() + struct.pack("<f4I", 1, HUGE, 0, 0, 0),
    "no-properties.ply": PLY.format(BINARY, 1, HUGE, "").encode() + bytes(4),
    "corners.off": b"OFF\n1 1 0\n0 0 0\n1000000000 0 0 0\n",
    "binary-vertices.off": b"OFF BINARY\n" + struct.pack(">6I", HUGE, 0, 0, 0, 0, 0),
    "binary-faces.off": b"OFF BINARY\n" + struct.pack(">6I", 1, HUGE, 0, 0, 0, 0),
    "binary-corners.off": b"OFF BINARY\n" + struct.pack(">8I", 1, 1, 0, 0, 0, 0, HUGE, 0),
    **{f"{e}.pcd": pcd(e, axes()).replace(b"POINTS 40", b"POINTS 80000000") for e in ENCODINGS},
}


@pytest.mark.parametrize(("name", "content"), CLAIMS.items(), ids=CLAIMS)
def test_a_false_size_takes_no_memory(put, name, content):
    refused_within(10**6, put(name, content), "cut short|damaged|fewer values|no properties")


def street(count=400):
    """One laser's sweep along a wall, with intensities."""
    rng, angle = np.random.default_rng(0), np.linspace(0.3, 1, count)
    xyz = np.column_stack([8 + 0 * angle, -8 * np.tan(angle), -1 / np.cos(angle)])
    return np.column_stack([xyz + rng.normal(0, 0.02, xyz.shape), rng.random(count)])


def layouts(scan):
    rng, xyz = np.random.default_rng(1), scan[:, :3]
    normals = rng.normal(size=xyz.shape)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    extras = [np.arange(len(scan)) % 32, 0 * scan[:, 0], normals]
    tables = [xyz, scan, *(np.column_stack([scan, extra]) for extra in extras)]
    tables += [np.hstack([xyz, extra]) for extra in (normals, rng.integers(0, 256, xyz.shape))]
    return [table.astype(dtype) for table in tables for dtype in ("f4", "f8")]


@pytest.mark.parametrize("table", layouts(street()), ids=lambda table: f"{table.dtype}x{table.shape[1]}")
def test_a_raw_scan_shows_its_layout(put, table):
    np.testing.assert_array_equal(read(put("a.bin", table.tobytes())), table[:, :3])


@pytest.mark.slow
def test_crops_of_real_frames_are_read_and_no_layout_of_them_is_scrambled(put, real_data):
    rng = np.random.default_rng(0)
    for path in sorted((real_data / "semantickitti").rglob("*.bin")):
        frame = np.fromfile(path, "f4").reshape(-1, 4)
        for count in (8, 12, 30, 120, 400, 1020):
            start = rng.integers(len(frame) - count)
            nearest = np.linalg.norm(frame[:, :3] - frame[start, :3], axis=1).argsort()[:count]
            for crop in (frame[start : start + count], frame[np.sort(nearest)], frame[nearest]):
                np.testing.assert_array_equal(read(put("a.bin", crop.tobytes())), crop[:, :3])
                for table in [*layouts(crop), *(each.astype("f2") for each in layouts(crop)[::2])]:
                    try:
                        points = read(put("a.bin", table.tobytes()))
                    except ValueError:
                        continue
                    np.testing.assert_array_equal(points, table[:, :3])


def test_normals_are_not_taken_for_points(put, real_data):
    for path in (real_data / "samples/normal_resampled").glob("*/*.txt"):
        table = np.loadtxt(path, "f4", delimiter=",")
        np.testing.assert_array_equal(read(put("a.bin", table.tobytes())), table[:, :3])


DOUBTFUL = {
    "like columns": np.random.default_rng(0).normal(size=(400, 3)).astype("f4"),
    "like columns above zero": np.random.default_rng(0).random((400, 5), "f4"),
    "a column at a time": street().T.astype("f4"),
    "float16": street().astype("f2"),
    "three float16": street()[:, :3].astype("f2"),
    "four points of three": np.float32([[1, 2, -3], [0.5, 2, -3], [1, 0.5, -3], [1, 2, 0.5]]),
    "float16 of unlike sizes": np.linspace([23, -9, 0.01, 0.3, 0], [24, -8, 0.02, 0.6, 0], 24).astype("f2"),
    "big-endian": street().astype(">f4"),
    "integers": (1000 * street()).astype("i4"),
    "a short ring": np.rec.fromarrays([*street().T, np.arange(400) % 32], formats="f4,f4,f4,f4,u2"),
    "five, cut to a multiple of four": layouts(street())[4].ravel()[:-4],
}


@pytest.mark.parametrize("table", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_raw_scan_in_doubt_asks_for_its_layout(put, table):
    with pytest.raises(ValueError, match=r"give its layout in its name, as in scan\.float32x5\.bin"):
        read(put("a.bin", table.tobytes()))


@pytest.mark.parametrize(("dtype", "width"), [("float32", 3), ("float16", 4), ("float64", 12)])
def test_a_name_states_the_layout(put, dtype, width):
    table = np.random.default_rng(0).normal(size=(400, width)).astype(dtype)
    np.testing.assert_array_equal(read(put(f"a.{dtype}x{width}.bin", table.tobytes())), table[:, :3])


TWO_TRIPLES = [
    "origin_x,origin_y,origin_z,relative_x,relative_y,relative_z",
    "relative_x,relative_y,relative_z,origin_x,origin_y,origin_z",
    "sensor_x,sensor_y,sensor_z,px,py,pz",
    "pos_x,pos_y,pos_z,world_x,world_y,world_z",
    "pos_x,pos_y,pos_z,wx,wy,wz",
    "local_x,local_y,local_z,global_x,global_y,global_z",
    "x0,y0,z0,x1,y1,z1",
    "Easting,Northing,Elevation,local_x,local_y,local_z",
    "origin_x,origin_y,origin_z,dir_x,dir_y,dir_z",
]


@pytest.mark.parametrize("header", TWO_TRIPLES)
@pytest.mark.parametrize("suffix", ["csv", "txt", "ply", "pcd", "npy"])
def test_two_triples_of_coordinates_ask_which(load, header, suffix):
    names, table = header.split(","), np.hstack([CLOUD[::-1], CLOUD])
    rows = "".join(" ".join(map(str, row)) + "\n" for row in table.tolist())
    properties = "".join(f"property double {name}\n" for name in names)
    content = {
        "csv": f"{header}\n{rows}".replace(" ", ","),
        "txt": f"# {' '.join(names)}\n{rows}",
        "ply": f"ply\nformat ascii 1.0\nelement vertex 40\n{properties}end_header\n{rows}",
        "pcd": pcd("binary", [(name, table[:, [i]]) for i, name in enumerate(names)]),
        "npy": np.rec.fromarrays(table.T, names=names),
    }[suffix]
    with pytest.raises(ValueError, match=f"{names[3]}.*--columns"):
        load(f"a.{suffix}", content)
    np.testing.assert_array_equal(load(f"a.{suffix}", content, columns=names[3:]), CLOUD)


@pytest.mark.parametrize(
    "header",
    ["origin_x,origin_y,origin_z,x,y,z", "vx,vy,vz,pos_x,pos_y,pos_z", "nx,ny,nz,xyz_0,xyz_1,xyz_2"],
)
def test_plain_axes_and_the_only_position_need_no_choice(header):
    assert choose_columns(tuple(header.split(",")), None, None).places == [3, 4, 5]
