"""The frame: what cannot move it, and what it spares."""

from dataclasses import FrozenInstanceError
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from desenat_integrations.data.clouds import Shape
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.synthetic import synthetic_shapes

SHAPES = synthetic_shapes(10, num_points=600).points.double().numpy()
PREPARE = Preparation(num_points=256)
seeds = st.integers(0, 2**32 - 1)


def around(random, count, nearest, farthest):
    directions = random.normal(size=(count, 3))
    return (
        directions
        / np.linalg.norm(directions, axis=1, keepdims=True)
        * random.uniform(nearest, farthest, (count, 1))
    )


FAULTS = {
    "one stray": lambda random, place: place + around(random, 1, 2, 1000),
    "a twentieth strays": lambda random, place: place + around(random, 31, 2.5, 6),
    "a far clump": lambda random, place: place + 5 + around(random, 31, 0, 0.1),
    "a few together": lambda random, place: place + 1.5 + around(random, 6, 0, 0.05),
    "a third zeros": lambda random, place: np.zeros((300, 3)),
    "NaN": lambda random, place: np.where(np.eye(3)[random.integers(3, size=900)], np.nan, place),
    "infinity": lambda random, place: np.full((5, 3), np.inf) * [1, -1, 1],
    "the largest float": lambda random, place: np.full((5, 3), 3.4e38),
}


@pytest.mark.parametrize("fault", FAULTS)
@given(seeds, st.sampled_from([0, 3, 200, 5e6]))
def test_a_scan_with_bad_points_gives_the_input_of_the_clean_scan(fault, seed, place):
    random = np.random.default_rng(seed)
    scan, bad = SHAPES[seed % 10] + place, FAULTS[fault](random, place)
    prepared = PREPARE.load(np.insert(scan, random.integers(600, size=len(bad)), bad, axis=0))
    assert torch.equal(prepared.cloud, PREPARE(scan))
    assert prepared.invalid + prepared.strays == len(bad)


@pytest.mark.parametrize(("nearest", "farthest"), [(1.6, 6), (2, 2), (5, 5)])
@given(seeds)
def test_many_strays_about_a_dense_scan_do_not_pass_for_a_part(nearest, farthest, seed):
    random = np.random.default_rng(seed)
    scan = np.vstack([around(random, 10_000, 0.5, 1), around(random, 500, nearest, farthest)])
    assert PREPARE.load(random.permutation(scan)).strays == 500


@pytest.mark.parametrize("size", [32, 100, 600])
@pytest.mark.parametrize("distance", [2, 30, 5e6])
def test_one_row_of_zeros_beside_a_lidar_object_is_dropped(size, distance):
    for shape in SHAPES[:, :size] + [distance, 0.5, 0]:
        assert torch.equal(PREPARE(np.vstack([np.zeros(3), shape])), PREPARE(shape))


def floor_lamp(random):
    base = around(random, 900, 0, 0.15) * [1, 0.1, 1]
    pole = np.outer(random.uniform(0, 1.6, 60), [0, 1, 0]) + random.normal(0, 0.004, (60, 3))
    return np.vstack([base, pole, around(random, 64, 0.07, 0.08) + np.array([0, 1.65, 0])])


SOUND = {
    "floor lamp": floor_lamp,
    "pendant lamp": lambda random: np.vstack(
        [around(random, 1950, 0.9, 1), random.random((90, 3)) * [0.01, 9, 0.01]]
    ),
    "mast on a dense scan": lambda random: random.permutation(
        np.vstack([around(random, 20_000, 1, 1), np.outer(np.linspace(1, 3, 60), [0, 1, 0])])
    ),
    "pole": lambda random: random.random((2000, 3)) * [0.01, 12, 0.01],
    "wall that a LiDAR sees fade": lambda random: random.random((3000, 3)) ** [3, 1, 1] * [30, 2, 0.02],
    "corner at the origin": lambda random: np.vstack([np.zeros(3), random.random((500, 3)) * [1, 1, 0]]),
    "voxels from the origin": lambda random: np.argwhere(np.ones((9, 7, 5))),
    "padded with its first point": lambda random: SHAPES[4][np.arange(1024).clip(min=963) - 963],
}


@pytest.mark.parametrize("shape", SOUND)
@given(seeds)
def test_a_sound_shape_keeps_every_point(shape, seed):
    assert PREPARE.load(SOUND[shape](np.random.default_rng(seed))).strays == 0


@pytest.mark.parametrize(("up", "top"), [("y", [0, 1, 0]), ("z", [0, 0, 1]), ("-y", [0, -1, 0])])
def test_up_becomes_y_by_a_rotation_that_normals_share(up, top):
    axes = np.vstack([np.eye(3), top])
    options = {"up": up, "normalize": False, "columns": "xyz,intensity,normals"}
    cloud = Preparation(**options)(np.column_stack([axes, np.arange(4), axes])).numpy()
    assert (cloud[3, :3].tolist(), np.linalg.det(cloud[:3, :3])) == ([0, 1, 0], 1)
    assert (cloud[:, 3].tolist(), cloud[:, 4:].tolist()) == ([0, 1, 2, 3], cloud[:, :3].tolist())


def test_z_up_is_a_spelling_of_up_and_nothing_can_be_changed():
    assert Preparation(z_up=True) == Preparation(up="z")
    with pytest.raises(ValueError, match="give only up"):
        Preparation.spelled_out({"up": "-y", "z_up": True})
    with pytest.raises(FrozenInstanceError):
        PREPARE.up = "z"


@given(seeds)
@pytest.mark.slow
def test_scans_are_prepared_together_as_each_is_alone_and_as_the_graph_does(seed):
    random = np.random.default_rng(seed)
    scans = [make(random) for make in SOUND.values()] + [
        shape[: random.integers(20, 600)] for shape in SHAPES
    ]
    scans += [np.vstack([SHAPES[seed % 10] + 3, fault(random, 3)]) for fault in FAULTS.values()]
    scans = [scans[number].astype(np.float32) for number in random.permutation(len(scans))[:8]]
    for scan, prepared in zip(
        scans, PREPARE.prepare_each([Shape(scan, "xyz") for scan in scans]), strict=True
    ):
        assert torch.equal(prepared.cloud, PREPARE(scan))
        # The graph judges every scan in full, with no first look.
        with patch("torch.compiler.is_compiling", lambda: True):
            rows = PREPARE.prepare_batch(torch.from_numpy(scan)[None]).rows[0]
        assert prepared.rows.tolist() == rows.tolist()


def test_a_batch_padded_with_nan_is_prepared_as_each_scan_is():
    scans = [
        SHAPES[0],
        SHAPES[1][:40],
        np.vstack([SHAPES[2][:99], [9, 9, 9]]),
        np.ones((600, 3)),
        SHAPES[3][:9],
    ]
    batch = torch.nn.utils.rnn.pad_sequence([*map(torch.from_numpy, scans)], True, torch.nan).float() + 100
    prepared = PREPARE.prepare_batch(batch)
    assert prepared.usable.tolist() == [True, True, True, False, False]
    torch.testing.assert_close(prepared.clouds[:3], torch.stack([PREPARE(scan) for scan in batch[:3]]))
