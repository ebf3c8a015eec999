"""Each rival's cost for one batch of 32 x 1,024 points, and what the approximate matching gives up."""

import pytest
import torch

from desenat_integrations import load_dataset
from desenat_integrations._clouds import take
from desenat_integrations.augmentations import PointCutMix, PointMixup, PointWOLF, RSMix, WOLFMix
from desenat_integrations.augmentations._matching import approximate_matching, exact_matching
from desenat_integrations.data.synthetic import synthetic_shapes

MIXES = {
    "mixup, exact": PointMixup(),
    "mixup, approximate": PointMixup(matching="approximate"),
    "cutmix_r, exact": PointCutMix("random"),
    "cutmix_r, approximate": PointCutMix("random", matching="approximate"),
    "cutmix_k, exact": PointCutMix("knn"),
    "cutmix_k, approximate": PointCutMix("knn", matching="approximate"),
    "rsmix": RSMix(),
    "wolfmix": WOLFMix(),
}


@pytest.fixture(scope="module")
def batch():
    shapes = synthetic_shapes(32)
    return shapes.points, torch.nn.functional.one_hot(shapes.labels, 40).float()


@pytest.mark.parametrize("name", MIXES)
def test_mix(timed, batch, name):
    rounds = 1 if name.endswith("exact") else None
    timed(lambda: MIXES[name](*batch), case=f"{name} 32x1024", variant="ours", rounds=rounds)


def test_pointwolf(timed, batch):
    wolf = PointWOLF()
    timed(lambda: wolf(batch[0]), case="pointwolf 32x1024", variant="ours")


def test_matching(timed, real_data):
    """Stores, with the time, by how much the total distance exceeds SciPy's optimum."""
    clouds = load_dataset(real_data / "modelnet40", split="val").points
    xyz, others = clouds[torch.randperm(len(clouds))[:64]].chunk(2)
    chosen = torch.ones(32, 1, dtype=torch.bool)

    def total_distance(matches):
        return (xyz - take(others, matches)).norm(dim=-1).sum(1)

    least = total_distance(exact_matching(xyz, others, chosen))
    excess = total_distance(approximate_matching(xyz, others)) / least - 1
    unmatched = total_distance(torch.rand(32, 1024).argsort()) / least - 1
    figures = {
        "mean_excess": excess.mean().item(),
        "worst_excess": excess.max().item(),
        "mean_excess_of_random_pairs": unmatched.mean().item(),
    }
    print(figures)
    timed(
        lambda: approximate_matching(xyz, others),
        case="approximate matching, ModelNet40 32x1024",
        variant="ours",
        rounds=3,
        **figures,
    )
