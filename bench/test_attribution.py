"""What scores cost. `bench.faithfulness` says what they are worth."""

from functools import partial

import pytest
import torch

from desenat_aug import DesenAT, ShapleyFilter, shapley_values
from desenat_integrations import create_model
from desenat_integrations.data.synthetic import synthetic_shapes

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("permutations", "clouds", "rounds"), [(2, 16, 7), (32, 4, 3)])
def test_exact_shortcut(compare, permutations, clouds, rounds):
    model, shapes = create_model("pointnet").eval(), synthetic_shapes(clouds)
    score = partial(shapley_values, model, shapes.points, shapes.labels, permutations=permutations)
    case = f"Shapley values of pointnet, {clouds}×1024, {permutations} permutations"
    compare(case, score, {"without the shortcut": partial(score, shortcut="never")}, rounds=rounds)


def test_approximate_shortcut(compare):
    model, shapes = create_model("pointnet2_tiny").eval(), synthetic_shapes(32)
    score = partial(shapley_values, model, shapes.points, shapes.labels, shortcut="always")
    peers = {"one forward pass": torch.no_grad()(lambda: model(shapes.points))}
    compare('Shapley values of pointnet2_tiny, 32×1024, shortcut="always"', score, peers, rounds=15)


@pytest.mark.parametrize("name", ["pointnet2_tiny", "pointnet2_tiny without the shortcut", "pointnet"])
def test_online_step(compare, name):
    """r is its mean, 0.75."""
    backbone, _, hidden = name.partition(" ")
    model = torch.nn.Sequential(create_model(backbone)) if hidden else create_model(backbone)
    shapes, scores = synthetic_shapes(32), torch.rand(32, 1024)
    step = DesenAT(model, filter=ShapleyFilter(0.75), scorer="online")
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def run(scores):
        optimiser.zero_grad()
        step(shapes.points, shapes.labels, scores).loss.backward()
        optimiser.step()

    peers = {"with stored scores": partial(run, scores)}
    compare(f"A DesenAT step with online scores, {name}, 32×1024", partial(run, None), peers, rounds=15)
