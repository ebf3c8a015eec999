import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from desenat_integrations.data.text import read_text_cloud

CLOUD = [[0.5, -1.25, 3], [4, 5.5, -6], [0.007, 8, 900]]
CLEAN = "0.5,-1.25,3\n4,5.5,-6\n0.007,8,900\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "cloud.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_text_cloud(path).tolist()

    return read


SAME = {
    "aligned": "  0.5\t\t-1.25   3\n  4\t\t5.5  -6 \n0.007\t\t8  900",
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted": '"x","y","z"\n"0.5","-1.25","3"\n"4","5.5","-6"\n"7e-3","8","9E+02"\n',
    "title": "Scan 12 of the yard\nExported 2024-05-01\n\nX (m),Y (m),Z (m)\n" + CLEAN,
    "Windows header": "x [µm],y [µm],z [µm]\n".encode("cp1252") + CLEAN.encode(),
    "count": "3\n" + CLEAN,
    "CloudCompare": "//X,Y,Z\n" + CLEAN,
    "comments": "# 1 2 3\n" + CLEAN.replace("3\n", "3 # first\n// 7,7,7\n"),
    "empty rows and columns": ",x,y,z,\n,0.5,-1.25,3,\n,,,,\n,4,5.5,-6,\n,0.007,8,900,\n,,,,\n",
    "typeset minus": CLEAN.replace("-", "−"),
    "other order": "z,x,y\n3,0.5,-1.25\n-6,4,5.5\n900,0.007,8\n",
    "index": ",x,y,z\n0,0.5,-1.25,3\n1,4,5.5,-6\n2,0.007,8,900\n",
    "ids": "id,pos_x,pos_y,pos_z\n1,0.5,-1.25,3\n2,4,5.5,-6\n3,0.007,8,900\n",
    "column of words": "name,x,y,z\nleft leg of it,0.5,-1.25,3\ntop,4,5.5,-6\n,0.007,8,900\n",
    "pandas": ",0,1,2\n0,0.5,-1.25,3\n1,4,5.5,-6\n2,0.007,8,900\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_cloud_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == CLOUD


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(3, 6)), elements=st.floats(-1e9, 1e9)),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.booleans(),
)
def test_the_usual_forms_combine(read, cloud, delimiter, newline, encoding, header):
    rows = [["x", "y", "z", "nx", "ny", "nz"][: cloud.shape[1]]] * header + cloud.tolist()
    text = "".join(delimiter.join(map(str, row)) + newline for row in rows)
    assert read(text.encode(encoding)) == cloud.tolist()


def test_other_columns_follow_xyz(read):
    assert read("intensity,x,y,z\n9,1,2,3\n7,4,5,6\n") == [[1, 2, 3, 9], [4, 5, 6, 7]]


def test_row_numbers_without_a_header_are_dropped(read):
    cloud = np.random.default_rng(0).random((20, 3)).tolist()
    assert read("".join(f"{i} {x} {y} {z}\n" for i, (x, y, z) in enumerate(cloud))) == cloud


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y,z\n\n1,2,3\n4,five,6\n", "line 4, '4,five,6', .* not a number"),
        ("n/a,2,3\n4,5,6\n", "line 1, .* not a number"),
        ("n/a,n/a,3.5\n4,5,6\n", "line 1, .* not a number"),
        ("1,2,3\n#DIV/0!,5,6\n", "line 2, .* not a number"),
        (",2,3\n4,5,6\n", "line 1, .* missing"),
        ("1\t2\t3\t4\n4\t\t5\t6\t7\n", "line 2, .* missing"),
        ("1,2,3\n4,5\n", "line 2, '4,5', has 2 values, but line 1 has 3"),
        ("1,500;2,250;3,125\n", "'1,500' could be a decimal mark or group thousands"),
        ("1,500.5;2;3\n", "could be a decimal mark"),
        ("0,1,2\n0.5,0.5,0.5\n", "could be a header or a point"),
        ("z,y,x\n5,2,3,4\n", "header names 3 columns"),
        ("x,y,z\n", "no points"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_or_ambiguous_file_says_why(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
