"""What scores cost. `bench.faithfulness` says what they are worth."""

from functools import partial

import pytest
import torch

from desenat_aug import DesenAT, ShapleyFilter, shapley_values
from desenat_integrations import create_model
from desenat_integrations.data.synthetic import synthetic_shapes


@pytest.mark.parametrize(("permutations", "clouds", "rounds"), [(2, 16, 7), (32, 4, 3)])
def test_exact_shortcut(timed_in_turn, permutations, clouds, rounds):
    model, shapes = create_model("pointnet").eval(), synthetic_shapes(clouds)
    score = partial(shapley_values, model, shapes.points, shapes.labels, permutations=permutations)
    score()
    timed_in_turn(
        {"ours": score, "general path": partial(score, shortcut="never")},
        case=f"Shapley values of pointnet, {clouds}×1024, {permutations} permutations",
        rounds=rounds,
    )


@pytest.mark.parametrize("variant", ["ours", 'shortcut="always"'])
def test_approximate_shortcut(timed, variant):
    model, shapes = create_model("pointnet2_tiny").eval(), synthetic_shapes(32)

    @torch.no_grad()
    def run():
        if variant == "ours":
            return model(shapes.points)
        return shapley_values(model, shapes.points, shapes.labels, shortcut="always")

    timed(run, case="forward pass of pointnet2_tiny 32×1024, beside its Shapley values", variant=variant)


@pytest.mark.parametrize(
    ("name", "rounds"),
    [
        ("pointnet2_tiny", 30),
        ("pointnet2_tiny without the shortcut", 30),
        ("pointnet", 15),
    ],
)
def test_online_step(timed_in_turn, name, rounds):
    """Ours has stored scores. r is its mean, 0.75."""
    backbone, _, hidden = name.partition(" ")
    model = torch.nn.Sequential(create_model(backbone)) if hidden else create_model(backbone)
    shapes, scores = synthetic_shapes(32), torch.rand(32, 1024)
    step = DesenAT(model, filter=ShapleyFilter(0.75), scorer="online")
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)

    def run(scores):
        optimiser.zero_grad()
        step(shapes.points, shapes.labels, scores).loss.backward()
        optimiser.step()

    run(scores), run(None)
    timed_in_turn(
        {"ours": partial(run, scores), "online": partial(run, None)},
        case=f"DesenAT step with stored scores, {name}, 32×1024",
        rounds=rounds,
    )
