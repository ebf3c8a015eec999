import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.text import read_text

CLOUD = [[0.5, -1.25, 3], [4, 5.5, -6], [0.007, 8, 900]]
CLEAN = "0.5,-1.25,3\n4,5.5,-6\n0.007,8,900\n"
SPACED = CLEAN.replace(",", " ")


def read_text_cloud(path):
    return read_text(path, Preparation(columns="all", drop_nan=False)).points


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
    "index with a gap": ",x,y,z\n0,0.5,-1.25,3\n2,4,5.5,-6\n3,0.007,8,900\n",
    "shuffled index, saved twice": ",Unnamed: 0,x,y,z\n7,4,0.5,-1.25,3\n2,9,4,5.5,-6\n3,1,0.007,8,900\n",
    "unnamed columns with a gap": ",0,1,2\n5,0.5,-1.25,3\n7,4,5.5,-6\n8,0.007,8,900\n",
    "R": '"x" "y" "z"\n"1" 0.5 -1.25 3\n"2" 4 5.5 -6\n"3" 0.007 8 900\n',
    "MATLAB": "% x y z\n" + SPACED + "% 1 2 3\n",
    "units apart": "X [m] Y [m] Z [m]\n" + SPACED,
    "axes in a title": "Scan in x y z\n" + SPACED,
    "label": "# Columns: x y z\n" + SPACED,
    "title with numbers": "Scan 1 2024\n" + SPACED,
    "titles with numbers": "Scan 1 2024\nStation at 1.5 2.5 3.5\n" + CLEAN,
    "quoted decimal commas": '"0,5","-1,25",3\n4,"5,5",-6\n"0,007",8,900\n',
    "surveyor": "Easting,Northing,Elevation\n" + CLEAN,
    "northing first": "Northing,Easting,Elevation\n-1.25,0.5,3\n5.5,4,-6\n8,0.007,900\n",
    "totals": "name,x,y,z\na,0.5,-1.25,3\nb,4,5.5,-6\ntotal station,0.007,8,900\nTotal,4.507,12.25,897\n",
    "GIS": "X,Y,Elevation\n" + CLEAN,
    "MATLAB's table": "Location_1,Location_2,Location_3\n" + CLEAN,
    "DOS": SPACED + "\x1a",
    "pandas": ",0,1,2\n0,0.5,-1.25,3\n1,4,5.5,-6\n2,0.007,8,900\n",
}


@pytest.mark.filterwarnings("error")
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
@pytest.mark.slow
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
        ("intensity,x,y,z\n9,1,2,\n8,3,4,\n", "header names 4 columns"),
        ("x,y,z,intensity\n,1,2,9\n,3,4,8\n", "line 2, .* missing"),
        ("x\ty\tz\tintensity\n1\t\t2\t9\n3\t\t4\t8\n", "header names 4 columns"),
        ("about 0.5 2 3\n4 5 6\n", "line 1"),
        ("x,y,z\n", "no points"),
        ("x,y,z\nNA,NA,NA\n1,2,3\n", "line 2, .* missing"),
        ("x,y,z,i,t\n1,2,3,,5\n1,2,3,4,5\n", "line 2, .* missing"),
        ("x,y,z,name\n1,2,3,a\0\0\0\0b\n4,5,6,c\n", "zero bytes"),
        ('"V1" "V2" "V3"\n"7" 0.5 2 3\n"2" 4 5 6\n', "number of each row"),
        ("E,N,H,mag_x,mag_y,mag_z\n1,2,3,4,5,6\n", "--columns"),
        ("world_x,world_y,world_z,pos_x,pos_y,pos_z\n1,2,3,4,5,6\n", "--columns"),
        ("u_x,u_y,u_z,east,north,up\n1,2,3,4,5,6\n", "--columns"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_faulty_or_ambiguous_file_says_why(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    "header",
    [
        "intensity,pos_x,pos_y,pos_z,normal_x,normal_y,normal_z",
        "i,px,py,pz,vel_x,vel_y,vel_z",
        "time,PosX,PosY,PosZ,NormalX,NormalY,NormalZ",
        '"id","Points:0","Points:1","Points:2","Normals:0","Normals:1","Normals:2"',
        "intensity,x,y,z,a,b,c\n-,m,m,m,mm,mm,mm",
        "intensity,x,y,z,a,b,c\n2",
        "# intensity x y z a b c\n# scanned on Monday",
        "t [s];X [m];Y [m];Z [m];a;b;c",
    ],
)
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
def test_xyz_is_found_behind_other_columns(read, header, delimiter):
    text = f"{header}\n9,1,2,3,4,5,6\n8,7,6,5,4,3,2\n".replace(",", delimiter)
    assert read(text) == [[1, 2, 3, 9, 4, 5, 6], [7, 6, 5, 8, 4, 3, 2]]


def test_a_name_of_several_words_may_follow_xyz(read):
    assert read("//X Y Z Return Number\n0.5 2 3 1\n4 5 6 2\n") == [[0.5, 2, 3, 1], [4, 5, 6, 2]]


@pytest.mark.parametrize(
    "header",
    [
        "a,b,c,d",
        "# Stärke,Rechts,Hoch,Höhe",
        "id,lat,lon,alt",
        "intensity,x,y,depth",
        "x,x,y,z",
        "Point,ID,Coord,A,Coord,B,Coord,C",
        "t,normal_x,normal_y,normal_z",
        "Return Number,x,y,z,",
        "x,y,z",
        "# 1: intensity\n# 2: x\n# 3: y\n# 4: z",
        "x,y,z,i\ni,x,y,z",
    ],
)
@pytest.mark.parametrize("delimiter", [",", " "])
def test_a_header_in_doubt_is_refused_and_columns_answer_it(load, header, delimiter):
    text = f"{header}\n".replace("Return Number", "Return,Number") + "9,1.5,2,3\n4,7,6,5\n"
    with pytest.raises(ValueError, match="--columns"):
        load("a.txt", text.replace(",", delimiter))
    assert load("a.txt", text.replace(",", delimiter), columns="1,2,3").tolist() == [[1.5, 2, 3], [7, 6, 5]]


def test_three_unknown_names_are_xyz_with_a_warning_unless_they_mean_something_else(read):
    with pytest.warns(UserWarning, match="for x, y, z"):
        assert read("u,v,w\n" + CLEAN) == CLOUD
    for header in ("range,azimuth,elevation", "id,x,y", "lat,lon,alt"):
        with pytest.raises(ValueError, match="--columns"):
            read(f"{header}\n{CLEAN}")


@pytest.mark.parametrize("line", ["Station Hall Nord", "time of day a b c"])
def test_a_title_that_could_be_a_header_is_pointed_out(read, line):
    with pytest.warns(UserWarning, match=r"for a title.*--columns"):
        assert read(f"{line}\n0.5 2 3 4\n") == [[0.5, 2, 3, 4]]


@pytest.mark.parametrize("rows", [range(0, 40, 2), np.random.default_rng(0).permutation(20)])
def test_row_numbers_with_gaps_or_shuffled_and_no_header_are_refused(read, rows):
    with pytest.raises(ValueError, match=r"number of each row.*--columns"):
        read("".join(f"{i} 0.5 {i}.5 2\n" for i in rows))


@given(st.permutations(["x", "y", "z", "intensity", "label"]), st.sampled_from(",;\t "), st.booleans())
def test_whatever_pandas_writes_gives_xyz_or_is_refused(tmp_path, order, separator, index):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(9, 5)), columns=order).drop([0, 4])
    frame.to_csv(tmp_path / "a.csv", sep=separator, index=index)
    if index and separator == " ":
        with pytest.raises(ValueError, match="--columns"):
            read_text_cloud(tmp_path / "a.csv")
    else:
        np.testing.assert_array_equal(read_text_cloud(tmp_path / "a.csv")[:, :3], frame[["x", "y", "z"]])


def test_pts_has_a_count_above_each_scan(load):
    scans = "2\n1 2 3 -9\n4 5 6 -8\n1\n7 8 9 -7\n"
    assert load("a.pts", scans, columns="xyz,intensity").tolist() == [
        [1, 2, 3, -9],
        [4, 5, 6, -8],
        [7, 8, 9, -7],
    ]
    with pytest.raises(ValueError, match="2 of the 3 points"):
        load("a.pts", scans[:-9])
    with pytest.warns(UserWarning, match="may be cut short"):
        load("a.txt", "4\n" + CLEAN)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "above",
    [
        "Easting,Northing,Elevation,grad_x,grad_y,grad_z",
        "x_mm,y_mm,z_mm,px,py,pz",
        "X,Y,Elevation,a,b,c",
        "x0,y0,z0,a,b,c",
        "# Generated by Scan, version 1.0, on Monday",
        "Scanned by Leica, Inc., Heerbrugg, CH",
    ],
)
def test_xyz_may_lead_other_vectors_or_lie_under_a_sentence(read, above):
    assert read(f"{above}\n0.5,2,3,4,5,6\n") == [[0.5, 2, 3, 4, 5, 6]]


@pytest.mark.parametrize(
    "line", ["# intensity range 0-255", "# points with normals and intensity", "x y z a b"]
)
def test_a_remark_on_some_columns_is_pointed_out_and_not_refused(read, line):
    with pytest.warns(UserWarning, match="--columns"):
        assert read(f"{line}\n0.5 2 3 4 5 6\n") == [[0.5, 2, 3, 4, 5, 6]]


def test_three_unknown_names_may_follow_an_index(read):
    with pytest.warns(UserWarning, match="for x, y, z"):
        assert read('"","V1","V2","V3"\n"7",0.5,2,3\n"2",4,5,6\n') == [[0.5, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("name", ["#12", "#ff0000", "########"])
def test_a_row_that_is_taken_for_a_comment_is_pointed_out(read, name):
    with pytest.warns(UserWarning, match="for comments"):
        assert read(f"name,x,y,z\na,1,2,3\n{name},4,5,6\n") == [[1, 2, 3]]


@pytest.mark.parametrize("header", ["0,1,2", "1,2,3"])
@pytest.mark.parametrize("row", [[7, 3, 9], [7.5, 3, 9]])
def test_column_numbers_are_never_read_as_a_point(load, header, row):
    rows = [[*row[:2], z] for z in range(20)]
    text = header + "".join(f"\n{x},{y},{z}" for x, y, z in rows)
    with pytest.raises(ValueError, match="could be a header or a point"):
        load("a.csv", text)
    assert load("a.csv", text, columns="xyz").tolist() == rows
