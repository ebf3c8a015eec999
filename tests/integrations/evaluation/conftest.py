import h5py
import numpy as np
import pytest
import torch
from torch import nn

from desenat_integrations.benchmarks import BENCHMARKS
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.evaluation import Conditions, Report


class Scripted(nn.Module):
    """Answers with the class that a cloud's first coordinate spells, and keeps what it was shown."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, points):
        self.seen.append(points)
        return nn.functional.one_hot(points[:, 0, 0].round().long().clamp(0, 39), 40).float()


@pytest.fixture
def scripted():
    return Scripted()


def answers(labels, accuracy):
    """Right for the first shapes, and one class out for the rest."""
    return np.where(np.arange(len(labels)) < round(accuracy * len(labels)), labels, (labels + 1) % 3)


@pytest.fixture
def make_folder(tmp_path):
    """Write an official layout, without the package's help, on which `scripted` has the given accuracies."""

    def make(benchmark, accuracy=None, *, shapes=3, points=None, folder="files"):
        folder, labels = tmp_path / folder, np.arange(shapes) % 3
        folder.mkdir(parents=True)
        for name in ("clean", *BENCHMARKS[benchmark].corruptions):
            for level in range(1 if name == "clean" else 5):
                clouds = np.random.default_rng(level).normal(size=(shapes, (points or {}).get(name, 4), 3))
                clouds[:, 0, 0] = answers(labels, (accuracy or {}).get(name, 1))
                if benchmark == "pointcloud_c":
                    with h5py.File(
                        folder / ("clean.h5" if name == "clean" else f"{name}_{level}.h5"), "w"
                    ) as file:
                        file["data"], file["label"] = clouds, labels[:, None]
                else:
                    stem = "original" if name == "clean" else f"{name}_{level + 1}"
                    np.save(folder / f"data_{stem}.npy", clouds.astype(np.float32))
                    np.save(folder / "label.npy", labels[:, None].astype(np.uint8))
        return folder

    return make


@pytest.fixture
def make_report():
    """A report with the given accuracy, or predictions, for each corruption at every severity."""

    def make(benchmark="pointcloud_c", results=None, *, labels=None, shapes=30, conditions=None, **fields):
        labels = np.arange(shapes) % 3 if labels is None else labels
        sets = [("clean", 0), *((name, k) for name in BENCHMARKS[benchmark].corruptions for k in range(1, 6))]
        given = {key: (results or {}).get(key[0], 0.8) for key in sets}
        settings = {"origin": "generated", "seed": 7, "protocol": "official", "fingerprint": "0" * 64}
        clouds = torch.randn(len(sets), 20, 3).numpy()
        return Report(
            conditions=Conditions(
                benchmark, shapes=len(labels), num_points=1024, **settings | (conditions or {})
            ),
            labels=labels,
            predictions={key: got if np.ndim(got) else answers(labels, got) for key, got in given.items()},
            point_counts=dict.fromkeys(sets, 1024),
            examples={key: cloud for key, cloud in zip(sets, clouds, strict=True) if key[1] in (0, 5)},
            **{"name": "model", **fields},
        )

    return make


@pytest.fixture(scope="session")
def shapes():
    return synthetic_shapes(12, num_points=64)
