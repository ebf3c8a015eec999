"""Every generated set, pinned. A change that fails here needs a new generator version, not new digests.

Run as a script, this prints the digests of the generator that is installed.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from desenat_integrations import ModelNet40C, PointCloudC, PointDataset
from desenat_integrations.data import Mesh

PINNED = Path(__file__).with_name("digests.json")
FACES = np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]])
# Stored points, channels, points to start from, seed.
CASES = {"official size": (2048, 3, 1024, 0), "small, with a channel": (200, 4, 101, 7)}


def digest(points):
    """The shape, and a weighted sum: rounding barely moves it, but one moved or swapped point does."""
    values = points.double().numpy().ravel()
    weights = np.random.RandomState(1).uniform(-1, 1, len(values))
    return [*points.shape, round(float(values @ weights), 4)]


def digests(benchmark, case):
    stored, channels, num_points, seed = CASES[case]
    # NumPy has frozen RandomState's streams.
    random = np.random.RandomState(0)
    points = torch.from_numpy(random.uniform(-0.57, 0.57, (2, stored, channels)))
    meshes = [Mesh(random.uniform(-1, 1, (4, 3)), FACES, z_up) for z_up in (False, True)]
    dataset = PointDataset(points, torch.arange(2), ["a", "b"], meshes)
    sets = benchmark.generate(dataset, seed=seed, num_points=num_points, viewpoint=True)
    return {f"{benchmark.name}/{name} {k}, {case}": digest(sets.load(name, k)) for name, k in sets.sets}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", [PointCloudC, ModelNet40C])
def test_generated_sets_are_those_of_the_first_release(kind, case):
    pinned = json.loads(PINNED.read_bytes())
    expected = {key: row for key, row in pinned.items() if key.startswith(kind.name) and key.endswith(case)}
    assert digests(kind, case) == {key: pytest.approx(row, abs=0.01) for key, row in expected.items()}


if __name__ == "__main__":
    found = [row for kind in (PointCloudC, ModelNet40C) for c in CASES for row in digests(kind, c).items()]
    print("{\n" + ",\n".join(f" {json.dumps(key)}: {row}" for key, row in found) + "\n}")
