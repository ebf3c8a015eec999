"""Each rival's cost for one batch of 32 x 1,024 points."""

import pytest
import torch

from desenat_integrations.augmentations import PointCutMix, PointMixup, PointWOLF, RSMix, WOLFMix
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
