"""Our corruptions beside what the benchmarks' own generators make of the same forty shapes."""

import csv
from math import hypot

import numpy as np
import pytest
from scipy.spatial import KDTree

from desenat_integrations.benchmarks.registry import CORRUPTIONS, corrupt
from desenat_integrations.data import load_dataset

NAMES = [name for name, (each, _) in CORRUPTIONS.items() if "/" in name and not each.needs_meshes]
SEEDS = (0, 1)
ROUNDING = 1e-5


@pytest.fixture(scope="module")
def source(real_data):
    points = load_dataset(real_data / "samples" / "h5_2048", "test").points
    return points, [KDTree(cloud) for cloud in points.numpy()]


@pytest.fixture(scope="module")
def published(real_data):
    with (real_data / "corruption_statistics.csv").open() as file:
        rows = {(f"{r['benchmark']}/{r['corruption']}", int(r["severity"])): r for r in csv.DictReader(file)}
    assert len(rows) == 5 * len(NAMES) == 100
    return rows


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_counts_and_statistics_match_the_original_generators(source, published, name):
    points, trees = source
    errors = []
    for severity in range(1, 6):
        row = published[name, severity]
        sets = np.stack([corrupt(points, name, severity, seed=seed).numpy() for seed in SEEDS])
        assert sets.shape[2] == int(row["points"])
        pairs = [pair for clouds in sets for pair in zip(clouds, trees, strict=True)]
        measured = {
            "to_source": [tree.query(cloud)[0].mean() for cloud, tree in pairs],
            "from_source": [KDTree(cloud).query(tree.data)[0].mean() for cloud, tree in pairs],
            "radius": [np.linalg.norm(cloud, axis=1).mean() for cloud, _ in pairs],
        }
        for key, values in measured.items():
            error = hypot(float(row[f"{key}_se"]), np.std(values, ddof=1) / len(values) ** 0.5, ROUNDING)
            errors.append((np.mean(values) - float(row[key])) / error)
            assert abs(errors[-1]) < 4, (severity, key)
    # A bias too small to show at one severity would show over all five.
    assert np.abs(np.reshape(errors, (5, 3)).sum(axis=0) / 5**0.5).max() < 4
