import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from desenat_integrations import load_dataset
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.strata import stratified_rows


def rows_of(stored, wanted):
    return stratified_rows(torch.ones(1, stored, dtype=torch.bool), wanted)[0][0].numpy()


@given(st.integers(1, 5000), st.integers(1, 300))
@example(2**21 + 5, 1024)
@example(64, 64)
def test_rows_are_distinct_and_one_a_stretch_or_else_hold_every_point_equally(stored, wanted):
    rows = np.sort(rows_of(stored, wanted))
    if stored >= wanted:
        edges = np.arange(wanted + 1) * stored // wanted
        assert ((edges[:-1] <= rows) & (rows < edges[1:])).all()
    else:
        assert {*np.bincount(rows, minlength=stored)} <= {wanted // stored, -(-wanted // stored)}


@given(st.lists(st.booleans(), min_size=1, max_size=200).filter(any), st.integers(1, 100))
def test_rows_that_are_not_kept_might_as_well_be_absent(kept, wanted):
    rows = stratified_rows(torch.tensor([kept]), wanted)[0][0]
    assert rows.tolist() == np.flatnonzero(kept)[rows_of(sum(kept), wanted)].tolist()


def test_the_rows_never_change():
    assert rows_of(600, 6).tolist() == [15, 464, 168, 369, 295, 541]


@pytest.mark.parametrize("line", [32, 64, 128, 2048])
def test_thinning_does_not_fall_in_step_with_scan_lines(line):
    rows = rows_of(64 * 1024, 1024)
    # Even the first quarter covers both the length of a line and the scan.
    for places in (rows[:256] % line * 4 // line, rows[:256] // (16 * 1024)):
        assert np.bincount(places, minlength=4).min() > 40


@pytest.mark.parametrize("offset", [0, 5e6])
@pytest.mark.parametrize("stored", [2, 11, 16, 100])
def test_a_scan_is_centred_on_its_chosen_points_without_their_repeats(stored, offset):
    scan = np.random.default_rng(0).random((stored, 6))
    options = Preparation(num_points=16, z_up=True, columns="xyz,normals")
    rows = rows_of(stored, 16)
    xyz = scan[rows, :3] - scan[np.unique(rows), :3].mean(0)
    xyz /= np.linalg.norm(xyz, axis=1).max()
    expected = np.column_stack([xyz, scan[rows, 3:]])[:, [0, 2, 1, 3, 5, 4]] * [-1, 1, 1, -1, 1, 1]
    np.testing.assert_allclose(options(scan + np.repeat([offset, 0], 3)), expected, atol=1e-6)


def test_the_loader_a_file_and_a_float32_array_give_the_same_bits(tmp_path):
    random = np.random.default_rng(0)
    scan = np.column_stack([random.integers(0, 9000, (50, 3)) / 1000, random.integers(0, 256, (50, 3))])
    (tmp_path / "a/train").mkdir(parents=True)
    np.savetxt(file := tmp_path / "a/train/0.xyz", scan, fmt="%.3f")
    reading = {"num_points": 16, "columns": "all", "scale_colors": True}
    (cloud,) = load_dataset(tmp_path, **reading).points
    assert 0.9 < cloud[:, 3:].max() <= 1
    assert not torch.equal(cloud, load_dataset(tmp_path, sampling="random", **reading).points[0])
    for given_as in (file, scan.astype(np.float32)):
        assert torch.equal(Preparation(**reading)(given_as), cloud)
