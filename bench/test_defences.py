"""What each defence costs, beside the undefended model."""

import pytest
import torch

from desenat_integrations import create_model
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.defences import DEFENCES


@pytest.mark.parametrize("variant", ["ours", "undefended"])
@pytest.mark.parametrize("name", DEFENCES)
@torch.no_grad()
def test_defence(timed, name, variant):
    points, model = synthetic_shapes(32).points, create_model("pointnet2_tiny").eval()
    if variant == "ours":
        model = DEFENCES[name](model)
    timed(lambda: model(points), case=f"{name}, pointnet2_tiny 32x1024", variant=variant)
