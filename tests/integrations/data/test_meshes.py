import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from scipy.spatial.transform import Rotation

from desenat_integrations.data import Mesh
from desenat_integrations.data.clouds import Shape
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.shapes import read_columns, sample_surface

pytestmark = pytest.mark.filterwarnings("error")

U = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
DART = [(0, 0), (4, 1), (0, 2), (3.5, 1)]
XYZ = "property float x\nproperty float y\nproperty float z\n"
FACET = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 2 0 0\nvertex 0 1 0\nendloop\nendfacet\n"


@pytest.fixture
def read(put):
    def read(name, content):
        shape = read_columns(put(name, content), Preparation(max_bytes=2**20))
        return shape.points if shape.faces is None else Mesh(shape.points, shape.faces)

    return read


def area(mesh):
    a, b, c = mesh.vertices[mesh.faces.T]
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


def written(kind, vertices, faces):
    points = [" ".join(map(str, vertex)) + "\n" for vertex in np.asarray(vertices).tolist()]
    if kind == "obj":
        return "".join(["v " + p for p in points] + [f"f {' '.join(str(i + 1) for i in f)}\n" for f in faces])
    body = "".join(points + [f"{len(face)} {' '.join(map(str, face))}\n" for face in faces])
    if kind == "off":
        return f"OFF\n{len(points)} {len(faces)} 0\n{body}"
    elements = f"element vertex {len(points)}\n{XYZ.replace('float', 'double')}element face {len(faces)}\n"
    return f"ply\nformat ascii 1.0\n{elements}property list uchar int vertex_indices\nend_header\n{body}"


def test_a_negative_index_counts_back_from_its_own_line(read):
    mesh = read("a.obj", "".join(f"v 0 0 {z}\nv 1 0 {z}\nv 0 1 {z}\nf -3 -2 -1\n" for z in range(3)))
    assert mesh.vertices[mesh.faces][..., 2].tolist() == [[0] * 3, [1] * 3, [2] * 3]


@pytest.mark.parametrize("kind", ["obj", "off", "ply"])
@pytest.mark.parametrize("outline", [U, DART], ids=["U", "dart"])
@given(st.integers(0, 7), st.booleans(), st.integers(0, 99))
def test_no_point_lies_off_a_concave_face(read, kind, outline, start, backwards, seed):
    flat = np.roll(outline, start, axis=0)[:: -1 if backwards else 1]
    frame = Rotation.random(random_state=seed).as_matrix()[:2]
    mesh = read(f"a.{kind}", written(kind, flat @ frame, [range(len(flat))]))
    assert area(mesh) == pytest.approx(7 if outline is U else 0.5)
    assert (
        Outline(flat)
        .contains_points(sample_surface(Shape(mesh.vertices, "xyz", mesh.faces), 200) @ frame.T)
        .all()
    )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("off", [[0, 1, 2], [0, 1, 2], [2, 3, 0], [0, 1, 2], [0, 2, 3], [0, 3, 4]]),
        ("obj", [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 1, 2], [2, 3, 0], [0, 1, 2]]),
    ],
)
def test_convex_faces_keep_the_order_that_stored_runs_sampled(read, kind, expected):
    pentagon = [[np.cos(turn), np.sin(turn), 0] for turn in np.arange(5) * 1.25]
    assert (
        read(f"a.{kind}", written(kind, pentagon, [range(5), range(4), range(3)])).faces.tolist() == expected
    )


@pytest.mark.parametrize(
    ("before", "after", "end"),
    [
        ("", "element face 0\n", ""),
        ("", "", "\n"),
        ("comment caf\xe9\n", "", ""),
        ("obj_info a\n", "", "\r\n"),
    ],
)
def test_binary_ply_as_tools_write_it(read, before, after, end):
    header = f"ply\nformat binary_big_endian 1.0\n{before}element vertex 2\n{XYZ}{after}end_header\n"
    content = header.encode("latin-1") + struct.pack(">6f", *range(6)) + end.encode()
    assert read("a.ply", content).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_text_ply_keeps_the_digits_that_its_float_would_lose(read):
    header = f"ply\nformat ascii 1.0\nelement vertex 2\n{XYZ}end_header\n"
    assert read("a.ply", header + "1 5412345.678 0\n2 5412346.1 0\n")[:, 1].tolist() == [
        5412345.678,
        5412346.1,
    ]
    assert read("a.ply", header + "1 0.1 0\n2 0.7 0\n")[0, 1] == float(np.float32(0.1))


TRIANGLES = {
    "NOFF": ("a.off", "NOFF\n3 1 0\n0 0 0 0 0 1\n2 0 0 0 0 1\n0 1 0 0 0 1\n3 0 1 2\n"),
    "STCNOFF": (
        "a.off",
        "STCNOFF 3 1 0\n"
        + "{} 0 0 1 1 1 1 1 0 0\n".join(["0 0 0", "2 0 0", "0 1 0", "3 0 1 2"]).replace("{}", ""),
    ),
    "4OFF": ("a.off", "4OFF\n3 1 0\n0 0 0 1\n4 0 0 2\n0 3 0 3\n3 0 1 2 255 0 0\n"),
    "nOFF": ("a.off", "nOFF\n3\n3 1 0\n0 0 0\n2 0 0\n0 1 0\n3 0 1 2\n"),
    "no keyword": ("a.off", "3 1 0\n0 0 0\n2 0 0\n0 1 0\n3 0 1 2\n"),
    "binary OFF": (
        "a.off",
        b"OFF BINARY\n" + struct.pack(">3i9f5i", 3, 1, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 3, 0, 1, 2, 0),
    ),
    "continued line": ("a.obj", "v 0 0 0\nv 2 0 0\nv 0 1 0\nv 9 9 9\nf 1/1 \\\n2//1 3\n"),
    "spare bytes": (
        "a.stl",
        b"solid".ljust(80) + struct.pack("<I12fH", 1, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0) + b"x",
    ),
    "capitals and odd names": ("a.stl", f"solid vertex facet\n{FACET}endsolid vertex facet\n".upper()),
    "one line": ("a.stl", f"solid a\n{FACET}endsolid a".replace("\n", " ")),
}


@pytest.mark.parametrize(("name", "content"), TRIANGLES.values(), ids=TRIANGLES)
def test_forms_that_a_format_allows(read, name, content):
    mesh = read(name, content)
    assert (mesh.vertices.tolist(), mesh.faces.tolist()) == ([[0, 0, 0], [2, 0, 0], [0, 1, 0]], [[0, 1, 2]])


def test_text_stl_cut_inside_its_second_solid_is_refused(read):
    solid = f"solid a\n{FACET}endsolid\n"
    assert len(read("a.stl", solid * 2).faces) == 2
    for length in range(1, len(solid) - 1):
        with pytest.raises(ValueError, match="cut short"):
            read("a.stl", solid + solid[:length])


@pytest.mark.parametrize(
    "face", ["f 0 1 2", "f 1 2 4", "f -4 -2 -1", "f 1 2 x", "f 1 2 3\nf 1 2", "f 1 2 3\n\0\0\0"]
)
def test_a_damaged_obj_is_refused(read, face):
    with pytest.raises(ValueError, match=r"outside|not a vertex|cut short|zero bytes"):
        read("a.obj", f"v 0 0 0\nv 2 0 0\nv 0 1 0\n{face}")


def test_a_surface_that_is_not_read_is_pointed_out(read):
    with pytest.warns(UserWarning, match="passed over 1 lines, such as 'surf"):
        read("a.obj", "v 0 0 0\nv 2 0 0\nv 0 1 0\nsurf 0 1 0 1 1 2 3\n")
