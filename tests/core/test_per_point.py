from functools import partial
from itertools import permutations

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bench.baselines import literal_distillation
from desenat_aug import (
    DesenAT,
    DesenATPlus,
    GraphSelfDistillLoss,
    RandomDamage,
    ShapleyFilter,
    shapley_values,
)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.point, self.shape, self.category = nn.Linear(3, 4), nn.Linear(3, 4), nn.Embedding(3, 4)

    def forward(self, points, categories):
        return (self.point(points) + (self.shape(points).amax(1) + self.category(categories))[:, None]).mT


class WithMatrix(Segmenter):
    def forward(self, points, categories):
        return {"logits": super().forward(points, categories), "matrix": points.mT @ points}


def batch(size=40):
    parts = torch.randint(4, (3, size))
    parts[:, 1] = -100
    return torch.rand(3, size, 3) - 0.5, parts, torch.tensor([2, 0, 1])


def seeded():
    return torch.Generator().manual_seed(0)


def test_plus_pairs_survivors_with_their_clean_selves_and_ignores_added_points():
    (points, parts, categories), model = batch(), Segmenter()
    damage = RandomDamage(1.0, kinds={"thin": 0.5, "clumps": 0.9, "jitter": 0.1})
    step = DesenATPlus(model, damage=damage, loss=GraphSelfDistillLoss(0.5))
    out = step(points, parts, inputs=categories, generator=seeded())
    copies, sources = damage(points.repeat(2, 1, 1), return_indices=True, generator=seeded())
    assert (sources < 0).any()
    clean, expected = model(points, categories), 0
    for copy, source in zip(copies.split(3), sources.split(3), strict=True):
        adv = model(copy, categories)
        pairs = [
            (clean[cloud, :, place], adv[cloud, :, point], parts[cloud, place])
            for cloud in range(3)
            for point, place in enumerate(source[cloud].tolist())
            if place >= 0 and parts[cloud, place] != -100
        ]
        p, q, y = map(torch.stack, zip(*pairs, strict=True))
        expected += 0.5 * literal_distillation(p, q).mean() + 1.5 * (
            cross_entropy(p, y) + cross_entropy(q, y)
        )
    assert_close(out.loss, expected / 2)
    assert_close(*(torch.autograd.grad(loss, model.point.weight) for loss in (out.loss, expected / 2)))
    evaluated = step.eval()(points, parts, inputs=categories)
    assert_close(evaluated.loss, cross_entropy(clean, parts))


@pytest.mark.parametrize("given", [lambda c: c, lambda c: (c,), lambda c: {"categories": c}])
@pytest.mark.parametrize(
    "make",
    [
        DesenATPlus,
        partial(DesenAT, scorer="online"),
        partial(DesenAT, scorer=partial(shapley_values, point_labels=True, regions=2)),
    ],
)
def test_further_inputs_reach_the_model_with_their_clouds(make, given):
    (points, parts, categories), model = batch(), Segmenter()
    out = make(model)(points, parts, inputs=given(categories))
    assert_close((out.logits, out.adv_logits), (model(points, categories), model(out.adv_points, categories)))


def test_what_else_the_model_returns_stays_within_reach():
    points, parts, categories = batch()
    out = DesenAT(WithMatrix(), scorer="online", select="logits")(points, parts, inputs=categories)
    assert_close(out.outputs["matrix"], points.mT @ points)
    assert_close(out.adv_outputs["matrix"], out.adv_points.mT @ out.adv_points)
    out = DesenATPlus(WithMatrix(), copies=1, select="logits")(points, parts, inputs=categories)
    views = torch.cat([points, out.adv_points])
    assert_close(out.outputs["matrix"], views.mT @ views)


def test_shapley_values_are_those_of_the_mean_probability_of_labelled_points():
    (points, parts, categories), model = batch(4), Segmenter()

    def worth(cloud, present):
        if not (labelled := [place for place, point in enumerate(present) if parts[cloud, point] >= 0]):
            return 1 / 4
        probabilities = model(points[cloud, present][None], categories[cloud, None])[0].softmax(0)
        return sum(probabilities[parts[cloud, present[place]], place].item() for place in labelled) / len(
            labelled
        )

    expected = torch.zeros(3, 4)
    for cloud in range(3):
        for order in map(list, permutations(range(4))):
            for rank, point in enumerate(order):
                expected[cloud, point] += (worth(cloud, order[: rank + 1]) - worth(cloud, order[:rank])) / 24
    options = {"regions": None, "permutations": "exact", "batch_size": 2}
    assert_close(
        shapley_values(model, points, parts, point_labels=True, inputs=categories, **options), expected
    )


def test_online_scores_drop_the_half_that_is_segmented_better_among_its_labelled_points():
    class Sure(nn.Module):
        def forward(self, points):
            return torch.stack([-points[..., 0], points[..., 0]], 1)

    # Two far clusters: the left is right with little certainty, the right surely, but is mostly unlabelled.
    points = torch.tensor([-1.0, 9.0]).repeat_interleave(2)[None, :, None].expand(1, 4, 3)
    parts = torch.tensor([[0, 0, 1, -100]])
    step = DesenAT(Sure(), filter=ShapleyFilter(0.5), perturb=nn.Identity(), scorer="online")
    kept = {tuple(step(points, parts).adv_points[0, :, 0].tolist()) for _ in range(40)}
    assert (-1.0, -1.0) in kept
    assert (9.0, 9.0) not in kept


@pytest.mark.parametrize("make", [DesenATPlus, partial(DesenAT, scorer="online")])
@pytest.mark.parametrize("ignored", [0, 255])
def test_the_number_of_the_ignored_label_changes_nothing(make, ignored):
    (points, parts, categories), model = batch(), Segmenter()
    parts = parts.masked_fill(parts <= 0, -100)
    usual = make(model, loss=GraphSelfDistillLoss())
    other = make(model, loss=GraphSelfDistillLoss(ignore_index=ignored))
    renumbered = parts.masked_fill(parts < 0, ignored).byte()
    for seed in range(8):
        first, second = (
            step(points, labels, inputs=categories, generator=torch.Generator().manual_seed(seed))
            for step, labels in ((usual, parts), (other, renumbered))
        )
        assert_close((first.loss, first.adv_points), (second.loss, second.adv_points))


@pytest.mark.parametrize(
    "make", [DesenATPlus, partial(DesenAT, filter=ShapleyFilter(mode="repeat", drop="random"))]
)
@pytest.mark.slow
def test_a_step_compiles_as_one_graph(make):
    (points, parts, categories), step, losses = batch(), make(WithMatrix(), select="logits"), []
    for module in (step, torch.compile(step, fullgraph=True, backend="eager")):
        torch.manual_seed(1)
        losses.append(module(points, parts, inputs={"categories": categories}).loss)
    assert_close(*losses)


@pytest.mark.parametrize("make", [DesenATPlus, partial(DesenAT, scorer="online")])
def test_mistakes_are_named(make):
    points, parts, categories = batch()
    with pytest.raises(ValueError, match="inputs must start with B = 3"):
        make(Segmenter())(points, parts, inputs=categories[:2])
    with pytest.raises(ValueError, match="labels must have B = 3 first and N = 40 last"):
        make(Segmenter())(points, parts[:, :9], inputs=categories)
    with pytest.raises(TypeError, match="got dict; name them with select="):
        make(WithMatrix())(points, parts, inputs=categories)
    with pytest.raises(ValueError, match="no tensor at select=0"):
        make(Segmenter(), select=0)(points, parts, inputs=categories)
