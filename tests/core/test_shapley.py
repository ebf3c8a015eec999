from itertools import permutations
from math import factorial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from desenat_aug import shapley_values
from desenat_aug.attribution.regions import split_regions
from desenat_integrations import create_model


class Pooling(nn.Module):
    """A small PointNet that opts in to the shortcut, and records the batches that it is given."""

    pointwise = True

    def __init__(self, channels=3):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(channels, 16), nn.ReLU(), nn.Linear(16, 16))
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Tanh(), nn.Linear(16, 4))
        self.calls = []

    def local_features(self, points):
        self.calls.append(points.shape)
        return 4 * self.encoder(points), points[..., :3]

    def classify_pooled(self, pooled):
        return 4 * self.head(pooled)

    def forward(self, points):
        return self.classify_pooled(self.local_features(points)[0].amax(1))


def largest_x(points):
    return points[..., :1].amax(1)


def order_matters(points):
    weights = torch.arange(1, points.shape[1] + 1, device=points.device)
    return (points * weights[:, None]).sum(1).sin()


def on_x_axis(*xs):
    return torch.tensor([[[x, 0.0, 0.0] for x in xs]])


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def by_definition(worth, regions):
    """One cloud's values as the mean marginal gain over every order. `worth` takes a mask of points."""
    players = regions.unique().tolist()
    values = torch.zeros(len(regions), dtype=torch.float64)
    for order in permutations(players):
        present, before = torch.zeros_like(regions, dtype=torch.bool), 0.0
        for player in order:
            members = regions == player
            present = present | members
            after = float(worth(present))
            values[members] += (after - before) / int(members.sum())
            before = after
    return (values / factorial(len(players))).float()


ZERO = torch.tensor([0])
SAMPLES = st.sampled_from([1, 2, 3, 8, "exact"])


def test_largest_x_has_the_known_values():
    values = shapley_values(largest_x, on_x_axis(1, 2, 3), ZERO, permutations="exact", payoff="logit")
    torch.testing.assert_close(values, torch.tensor([[1 / 3, 5 / 6, 11 / 6]]))


@pytest.mark.parametrize("count", [1, 2, 5])
def test_any_estimate_of_largest_x_adds_up_to_three(count):
    values = shapley_values(largest_x, on_x_axis(1, 2, 3), ZERO, permutations=count, payoff="logit")
    assert values.sum().item() == pytest.approx(3)


@pytest.mark.parametrize("removal", ["drop", "repeat"])
def test_exact_values_follow_the_definition_on_uneven_regions(removal):
    points, labels = torch.randn(3, 7, 3), torch.tensor([0, 2, 1])
    regions = torch.tensor([[9, 9, -1, 4, 4, 4, 7], [0, 1, 0, 1, 0, 1, 1], [5] * 7])
    values = shapley_values(
        order_matters, points, labels, regions=regions, permutations="exact", payoff="logit", removal=removal
    )
    for cloud, label, numbers, got in zip(points, labels, regions, values, strict=True):

        def worth(present, cloud=cloud, label=label):
            kept = cloud[present] if removal == "drop" else cloud[present].repeat(7, 1)[:7]
            return order_matters(kept[None])[0, label]

        torch.testing.assert_close(got, by_definition(worth, numbers), atol=1e-5, rtol=0)


@pytest.mark.slow
def test_samples_converge_to_captums_values():
    captum = pytest.importorskip("captum.attr")
    model, cloud, label = Pooling().eval(), torch.randn(1, 40, 3), torch.tensor([1])
    regions = split_regions(cloud, 5)

    def probability(masks):
        worth = [
            model(cloud[:, mask > 0]).softmax(1)[0, 1] if mask.any() else torch.tensor(0.25) for mask in masks
        ]
        return torch.stack(worth)

    expected = captum.ShapleyValues(probability).attribute(torch.ones(1, 40), feature_mask=regions) / 8

    def error(count):
        options = {"regions": 5, "turn": False, "shortcut": "never", "generator": seeded()}
        return (shapley_values(model, cloud, label, permutations=count, **options) - expected).norm()

    assert error("exact") < 1e-5 * expected.norm()
    assert error(4000) < 0.03 * expected.norm() < error(2)


@given(
    size=st.integers(1, 40),
    regions=st.integers(1, 6),
    count=SAMPLES,
    payoff=st.sampled_from(["probability", "logit"]),
    shortcut=st.sampled_from(["never", "auto", "always"]),
    batch_size=st.integers(1, 9),
)
def test_efficiency(size, regions, count, payoff, shortcut, batch_size):
    model, points, labels = Pooling().eval(), torch.randn(3, size, 3), torch.tensor([0, 3, 1])
    model.pointwise = shortcut != "always"
    options = {"regions": regions, "permutations": count, "payoff": payoff, "batch_size": batch_size}
    values = shapley_values(model, points, labels, shortcut=shortcut, **options)
    whole = model(points) if payoff == "logit" else model(points).softmax(1) - 1 / 4
    torch.testing.assert_close(values.sum(1), whole[range(3), labels], atol=1e-5, rtol=1e-5)


@given(size=st.integers(2, 7), shortcut=st.sampled_from(["never", "auto"]))
def test_symmetry(size, shortcut):
    points = torch.randn(2, size, 3)
    points[:, -1] = points[:, 0]
    values = shapley_values(
        Pooling(), points, torch.tensor([0, 1]), regions=None, permutations="exact", shortcut=shortcut
    )
    torch.testing.assert_close(values[:, 0], values[:, -1])


@given(
    xs=st.lists(st.floats(-1, 1, width=32), min_size=1, max_size=7),
    count=SAMPLES,
    shortcut=st.sampled_from(["never", "always"]),
)
def test_null_player(xs, count, shortcut):
    model, points = Pooling(), on_x_axis(*xs, -1)
    model.encoder, model.head = nn.Identity(), nn.ReLU()
    values = shapley_values(
        model, points, ZERO, regions=None, permutations=count, payoff="logit", shortcut=shortcut
    )
    assert (values[points[..., 0] <= 0] == 0).all()


@pytest.mark.parametrize("size", [1000, 5])
def test_any_number_of_points_works_with_32_regions(size, device):
    model, points = Pooling().to(device).eval(), torch.randn(2, size, 3, device=device)
    labels = torch.tensor([[1], [2]], dtype=torch.uint8, device=device)
    values = shapley_values(model, points, labels, shortcut="never")
    torch.testing.assert_close(values.sum(1), model(points).softmax(1)[[0, 1], [1, 2]] - 0.25)


@given(size=st.integers(1, 200), count=st.integers(1, 40))
def test_regions_have_equal_sizes(size, count):
    points = torch.randint(3, (2, size, 4)).float()
    sizes = torch.stack([cloud.bincount() for cloud in split_regions(points, count)])
    assert sizes.shape[1] == min(size, count)
    assert sizes.max() - sizes.min() <= 1
    assert torch.equal(sizes[0], sizes[1])


def test_regions_are_median_cuts_along_the_widest_axis():
    def cut(cloud, members, count):
        if count == 1:
            return [members.sort().values.tolist()]
        part = cloud[members]
        order = part[:, (part.amax(0) - part.amin(0)).argmax()].argsort()
        return [region for half in members[order].chunk(2) for region in cut(cloud, half, count // 2)]

    points = torch.randn(3, 128, 3)
    for cloud, regions in zip(points, split_regions(points, 16), strict=True):
        members = [(regions == number).nonzero()[:, 0].tolist() for number in range(16)]
        assert members == cut(cloud, torch.arange(128), 16)


def test_turning_gives_finer_scores_than_one_partition():
    def distinct(turn):
        points = torch.randn(1, 256, 3)
        return len(shapley_values(Pooling(), points, ZERO, regions=8, permutations=8, turn=turn).unique())

    assert distinct(False) <= 8 < distinct(True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"permutations": 7},
        {"regions": None},
        {"regions": 5, "permutations": "exact"},
        {"removal": "repeat"},
    ],
)
def test_the_shortcut_gives_the_general_values(options, device):
    model, points = Pooling(5).to(device), torch.randn(3, 70, 5, device=device)
    labels = torch.tensor([0, 1, 2], device=device)
    fast = shapley_values(model, points, labels, generator=seeded(), **options)
    assert [shape for shape in model.calls if shape[0] > 1] == [points.shape]
    general = shapley_values(model, points, labels, generator=seeded(), shortcut="never", **options)
    torch.testing.assert_close(fast, general, atol=1e-5, rtol=0)


def test_a_subclass_that_breaks_the_pooling_promise_takes_the_general_path():
    class Centred(Pooling):
        def forward(self, points):
            return super().forward(points - points.mean(1, keepdim=True))

    model, points = Centred(), torch.randn(1, 40, 3)
    general = shapley_values(model, points, ZERO, generator=seeded(), shortcut="never")
    assert torch.equal(shapley_values(model, points, ZERO, generator=seeded()), general)


@pytest.mark.parametrize("shortcut", ["never", "auto"])
def test_batch_size_bounds_every_call_and_changes_no_value(shortcut):
    model, points, labels = Pooling(), torch.randn(11, 50, 3), torch.randint(4, (11,))
    options = {"regions": 8, "permutations": 6, "shortcut": shortcut}
    small = shapley_values(model, points, labels, batch_size=4, generator=seeded(), **options)
    assert max(shape[0] for shape in model.calls) == 4
    torch.testing.assert_close(small, shapley_values(model, points, labels, generator=seeded(), **options))


@pytest.mark.parametrize("shortcut", ["never", "auto"])
def test_peak_memory_does_not_grow_with_the_number_of_clouds(shortcut):
    def peak(clouds):
        arguments = Pooling(), torch.randn(clouds, 256, 3), torch.zeros(clouds, dtype=torch.long)
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as run:
            values = shapley_values(*arguments, regions=4, batch_size=4, shortcut=shortcut)
        events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
        changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        return torch.tensor(changes).cumsum(0).max() - values.nbytes

    assert 0 < peak(40) <= 1.05 * peak(8)


def test_a_model_in_train_mode_is_left_as_it_was():
    model, points = Pooling(), torch.randn(2, 64, 3)
    model.encoder.eval()
    state, before = {name: value.clone() for name, value in model.state_dict().items()}, points.clone()
    values = shapley_values(model, points.requires_grad_(), torch.tensor([0, 1]), shortcut="never")
    assert (model.training, model.head[0].training, model.encoder.training) == (True, True, False)
    torch.testing.assert_close(dict(model.state_dict()), state, atol=0, rtol=0)
    assert torch.equal(points, before)
    assert not values.requires_grad


def test_a_model_that_edits_its_input_changes_neither_points_nor_values():
    points = torch.randn(1, 8, 3)
    before, options = points.clone(), {"permutations": "exact", "payoff": "logit"}

    class Doubling(nn.Module):
        def forward(self, some):
            return largest_x(some.mul_(2))

    values = shapley_values(Doubling(), points, ZERO, **options)
    assert torch.equal(points, before)
    torch.testing.assert_close(values, 2 * shapley_values(largest_x, points, ZERO, **options))


def test_channels_first_is_the_same_game():
    model, points = Pooling(4).eval(), torch.randn(1, 64, 4)
    values = shapley_values(
        lambda some: model(some.mT), points.mT, ZERO, channels_first=True, generator=seeded()
    )
    torch.testing.assert_close(values, shapley_values(model, points, ZERO, generator=seeded()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shortcut", ["never", "auto"])
def test_scores_are_float32_unless_the_points_are_float64(dtype, shortcut):
    values = shapley_values(Pooling().to(dtype), torch.randn(1, 40, 3).to(dtype), ZERO, shortcut=shortcut)
    assert values.dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert values.isfinite().all()


def test_probabilities_as_labels_mix_the_classes_values():
    model, points = Pooling(), torch.randn(1, 40, 3)
    first, second, mixed = (
        shapley_values(model, points, labels, generator=seeded())
        for labels in (ZERO, torch.tensor([2]), torch.tensor([[0.25, 0, 0.75, 0]]))
    )
    torch.testing.assert_close(mixed, 0.25 * first + 0.75 * second)


def test_a_regression_payoff_of_ones_own():
    values = shapley_values(
        lambda points: points[..., 0].amax(1),
        on_x_axis(1, 2, 3),
        torch.tensor([3.0]),
        permutations="exact",
        payoff=lambda outputs, targets: -(outputs - targets).abs(),
        empty_payoff=-3.0,
    )
    torch.testing.assert_close(values, torch.tensor([[1 / 3, 5 / 6, 11 / 6]]))


def test_point_labels_follow_their_points():
    points, labels = torch.randn(2, 30, 3), torch.randint(3, (2, 30))
    values = shapley_values(
        lambda some: some.mT,
        points,
        labels,
        regions=None,
        payoff=lambda logits, present: (logits.argmax(1) == present).sum(1),
        point_labels=True,
    )
    assert torch.equal(values, (points.argmax(2) == labels).float())


def test_an_empty_batch_and_progress(capsys):
    assert shapley_values(Pooling(), torch.zeros(0, 9, 3), ZERO[:0]).shape == (0, 9)
    shapley_values(Pooling(), torch.randn(3, 9, 3), ZERO.expand(3), batch_size=2, progress=True)
    assert "3 of 3 clouds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": torch.zeros(2, 3, 1024)}, "channels_first"),
        ({"points": torch.full((2, 40, 3), torch.nan)}, "finite"),
        ({"labels": torch.tensor([0])}, r"labels must start with .*\(2,\)"),
        ({"labels": torch.tensor([0, 4])}, "from 0 to 3, got 4"),
        ({"labels": torch.tensor([0.0, 1.0])}, "labels must hold integers"),
        ({"labels": torch.zeros(2, 1)}, r"\(B, 4\) probabilities"),
        ({"labels": torch.zeros(2, 40, dtype=torch.long)}, "class indices"),
        ({"labels": torch.zeros(2, dtype=torch.long, device="meta")}, "meta and cpu"),
        ({"regions": 0}, "regions"),
        ({"regions": torch.zeros(2, 3, dtype=torch.long)}, r"\(B, N\) = \(2, 40\)"),
        ({"permutations": "all"}, "permutations"),
        ({"permutations": "exact"}, "at most 16 regions, got 32"),
        ({"payoff": "loss"}, "payoff"),
        ({"payoff": lambda outputs, labels: outputs}, "one number a cloud"),
        ({"removal": "zero"}, "removal"),
        ({"batch_size": 0}, "batch_size"),
        ({"model": largest_x, "shortcut": "always"}, "local_features"),
        ({"model": lambda points: points}, r"\(B, C\) logits"),
        ({"model": lambda points: torch.rand(len(points), 4)}, "Pass the nn.Module"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"model": Pooling(), "points": torch.randn(2, 40, 3), "labels": torch.tensor([0, 1])}
    with pytest.raises((ValueError, TypeError), match=message):
        shapley_values(**arguments | change)


@pytest.mark.parametrize("options", [{}, {"permutations": 5}, {"regions": 3, "permutations": "exact"}])
def test_large_clouds_pooled_one_at_a_time_give_the_general_values(options):
    model, points, labels = Pooling(), torch.randn(5, 600, 3), torch.randint(4, (5,))
    options = {"regions": 6, **options}
    fast = shapley_values(model, points, labels, generator=seeded(), **options)
    general = shapley_values(model, points, labels, generator=seeded(), shortcut="never", **options)
    torch.testing.assert_close(fast, general, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("name", ["pointnet", "pointnet2_tiny"])
@pytest.mark.slow
def test_the_shortcut_on_the_built_in_backbones(name):
    """Exact on `pointnet`, and on a hierarchical network one pass whose values still add up."""
    model, points, labels = create_model(name, 4).eval(), torch.rand(2, 256, 3), torch.tensor([1, 3])
    options = {"payoff": "logit", "regions": 8}
    fast = shapley_values(model, points, labels, generator=seeded(), shortcut="always", **options)
    torch.testing.assert_close(fast.sum(1), model(points)[[0, 1], labels])
    general = shapley_values(model, points, labels, generator=seeded(), shortcut="never", **options)
    assert torch.allclose(fast, general, atol=1e-8, rtol=1e-4) == (name == "pointnet")
