"""The memory of a training step with a view of a whole LiDAR frame, beside that of a plain step.

The model is a small pointwise one, so that it hides little of what the view and the loss take.
"""

import tracemalloc
from itertools import accumulate

import numpy as np
import pytest
import torch
from torch import nn

from desenat_aug import (
    DesenAT,
    DesenATPlus,
    GraphSelfDistillLoss,
    RandomDamage,
    ShapleyFilter,
    SpatialPerturb,
)
from desenat_integrations.adapters.pointcept import PointceptModel, PointceptView

SIZES, CLASSES = (12_000, 120_000), 19


class Segmenter(nn.Sequential):
    def forward(self, batch):
        return super().forward(batch["feat"])


def read_frame(folder, total):
    """A random `total` of a real frame's points, in the scanner's order. Unlabelled ones have -1."""
    sequence = folder / "semantickitti" / "sequences" / "00"
    points = np.fromfile(sequence / "velodyne" / "000000.bin", np.float32).reshape(-1, 4)
    stored = np.fromfile(sequence / "labels" / "000000.label", np.uint32) & 0xFFFF
    labels = np.unique(stored, return_inverse=True)[1] - 1
    rows = np.sort(np.random.default_rng(0).choice(len(points), total, replace=False))
    return torch.from_numpy(points[rows]), torch.from_numpy(labels[rows])


def training_step(name, points, labels):
    net = Segmenter(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, CLASSES))
    batch = {"coord": points[:, :3], "feat": points, "segment": labels, "offset": torch.tensor([len(points)])}
    loss = GraphSelfDistillLoss(ignore_index=-1)
    # Every kind hits. Few points go, since a larger view takes more memory.
    kinds = {"yaw": 180, "jitter": 0.05, "holes": 0.05, "thin": 0.05, "clumps": 0.05, "one_sided": 50}
    damage = RandomDamage(1.0, kinds=kinds, up="z", normalized=False)
    drop, perturb = ShapleyFilter(0.75), SpatialPerturb((0, 0.01), (0, 0.05))
    make_view = PointceptView(damage, grid_size=0.01)
    modules = {
        "DesenATPlus": DesenATPlus(PointceptModel(net), damage=damage, copies=1, loss=loss),
        "DesenAT online": DesenAT(
            PointceptModel(net), filter=drop, perturb=perturb, loss=loss, scorer="online"
        ),
    }

    def step(generator):
        if name == "plain":
            return nn.functional.cross_entropy(net(batch), labels, ignore_index=-1)
        if name in modules:
            return modules[name](points[None], labels[None], generator=generator).loss
        view = make_view(batch, generator=generator)
        return loss(net(batch)[view["source"]], net(view), view["segment"])

    return lambda: step(torch.Generator().manual_seed(0)).backward()


def peak_bytes(function):
    """The peak of torch's allocations plus the peak of Python's and NumPy's."""
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        function()
        others = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    return others + max(accumulate(changes, initial=0))


@pytest.mark.long
@pytest.mark.parametrize("name", ["plain", "PointceptView", "DesenATPlus", "DesenAT online"])
def test_memory_is_in_proportion_to_the_points(real_data, benchmark, name):
    steps = [training_step(name, *read_frame(real_data, total)) for total in SIZES]
    # The first call compiles kernels.
    steps[0]()
    small, large = benchmark.pedantic(lambda: [*map(peak_bytes, steps)])
    print(f"\n{name}: {small / 1e6:.1f} MB at {SIZES[0]:,} points and {large / 1e6:.1f} MB at {SIZES[1]:,}")
    assert large / SIZES[1] < 1.1 * small / SIZES[0]
