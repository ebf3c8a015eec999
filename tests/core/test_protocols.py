"""What torch's own protocols promise: modes, `torch.func`, and no float64 from float32."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from desenat_aug import DesenAT, DesenATPlus, RandomDamage, ShapleyFilter, SpatialPerturb, shapley_values
from desenat_aug.functional import shapley_filter
from desenat_aug.inference import eval_mode
from desenat_aug.sampling import Sampler
from desenat_integrations.adapters import ChannelsFirst, SelectLogits
from desenat_integrations.augmentations import PointCutMix, PointMixup, RSMix, WOLFMix
from desenat_kernels.damage import KINDS
from tests.core.networks import Pooled


class LoRA(nn.Linear):
    """Merges its update into the frozen weight in eval mode."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.update, self.merged = nn.Parameter(torch.randn(outputs, inputs)), False
        self.weight.requires_grad_(False)

    @torch.no_grad()
    def train(self, mode=True):
        if mode == self.merged:
            self.weight += -self.update if mode else self.update
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) if self.merged else super().forward(x) + F.linear(x, self.update)


class Promising(Pooled):
    def local_features(self, points):
        return self.lift(points), points

    def classify_pooled(self, pooled):
        return self.head(pooled)

    def forward(self, points):
        return self.classify_pooled(self.local_features(points)[0].amax(1))


@pytest.mark.parametrize("kind", [Pooled, Promising])
def test_a_layer_whose_train_does_work_is_left_as_it_was_and_learns(kind):
    points, labels, model = torch.randn(4, 40, 3), torch.arange(4), kind()
    layer = model.head[1] = LoRA(8, 5)
    weight = layer.weight.clone()
    shapley_values(model, points, labels)
    assert not layer.merged
    DesenAT(model, scorer="online")(points, labels).loss.backward()
    assert not layer.merged
    assert_close(layer.weight, weight)
    assert layer.update.grad.abs().sum() > 0


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=5))
@pytest.mark.slow
def test_any_mixture_of_modes_comes_back_even_after_an_error(calls):
    shared = LoRA(2, 2)
    model = nn.Sequential(nn.Sequential(shared), nn.Sequential(LoRA(2, 2), shared))
    modules = list(model.modules())
    for index, mode in calls:
        modules[index].train(mode)
    before = [(module.training, getattr(module, "merged", None)) for module in modules]
    with pytest.raises(ZeroDivisionError), eval_mode(model):
        1 / any(module.training for module in modules)
    assert [(module.training, getattr(module, "merged", None)) for module in modules] == before


@pytest.mark.parametrize("kind", [DesenAT, DesenATPlus])
@pytest.mark.parametrize(
    "wrap", [ChannelsFirst, nn.DataParallel, lambda net: SelectLogits(ChannelsFirst(net))]
)
def test_a_model_in_another_mode_is_noticed_through_its_wrappers(kind, wrap):
    net = Pooled()
    step = kind(wrap(net))
    net.eval()
    with pytest.raises(RuntimeError, match="is in train mode and its model in eval mode"):
        step(torch.randn(2, 9, 3), torch.arange(2))


@pytest.mark.slow
def test_a_frozen_layer_inside_a_wrapped_model_is_no_clash_and_the_check_compiles():
    net = nn.Sequential(nn.Conv1d(3, 5, 1), nn.BatchNorm1d(5).eval(), nn.AdaptiveMaxPool1d(1), nn.Flatten())
    step = torch.compile(DesenATPlus(ChannelsFirst(net)), fullgraph=True, backend="eager")
    assert step(torch.randn(2, 9, 3), torch.arange(2)).loss.isfinite()


def test_desenat_takes_channels_first():
    points, labels, scores = torch.randn(2, 3, 20), torch.arange(2), torch.rand(2, 20)
    net = nn.Sequential(nn.Conv1d(3, 5, 1), nn.AdaptiveMaxPool1d(1), nn.Flatten())
    first = DesenAT(net, channels_first=True)(points, labels, scores, generator=torch.Generator())
    last = DesenAT(ChannelsFirst(net))(points.mT, labels, scores, generator=torch.Generator())
    assert_close((first.adv_points.mT, first.loss), (last.adv_points, last.loss))
    with pytest.raises(ValueError, match="must agree on channels_first"):
        DesenAT(net, filter=ShapleyFilter(), channels_first=True)


@pytest.mark.parametrize("distill", [True, False])
@pytest.mark.parametrize("scorer", ["online", lambda model, points, labels: points[..., 0]])
@pytest.mark.parametrize(("labels", "name"), [((2, 40), "logits"), ((2,), "labels")])
def test_logits_with_classes_last_get_one_clear_error(distill, scorer, labels, name):
    step = DesenAT(nn.Linear(3, 5), scorer=scorer, distill=distill)
    with pytest.raises(ValueError, match=f"per-point logits, {name} must have B = 2 first and N = "):
        step(torch.randn(2, 40, 3), torch.randint(5, labels))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "module",
    [
        SpatialPerturb(),
        SpatialPerturb((0.1, 0.2), scale=(1, 2), rotate=9, distribution="uniform", normals=slice(3, 6)),
        ShapleyFilter(drop="random", mode="repeat"),
        RandomDamage(0.5, kinds=KINDS),
    ],
    ids=["perturb", "every_perturbation", "filter", "damage"],
)
@pytest.mark.parametrize(("randomness", "distinct"), [("different", 4), ("same", 1)])
def test_vmap_draws_for_each_sample_or_for_all(module, randomness, distinct):
    points = torch.randn(2, 30, 6).repeat(4, 1, 1, 1)
    assert len(torch.vmap(module, randomness=randomness)(points).unique(dim=0)) == distinct


class Dtypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen |= {leaf.dtype for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)}
        return result


LENGTHS, TARGETS = torch.tensor([40, 9]), torch.eye(2)
CALLS = {
    "plus": lambda x: DesenATPlus(Pooled())(x, torch.arange(2)).loss.backward(),
    "online": lambda x: DesenAT(Pooled(), scorer="online")(x, torch.arange(2)).loss.backward(),
    "damage": RandomDamage(kinds=KINDS, normalized=False),
    "lengths": lambda x: ShapleyFilter(temperature=1)(x, x[..., 0], lengths=LENGTHS),
    "lengths_repeat": lambda x: ShapleyFilter(mode="repeat")(x, x[..., 0], lengths=LENGTHS),
    "integer_scores": lambda x: ShapleyFilter()(x, x[..., 0].argsort()),
    "mixup": lambda x: PointMixup()(x, TARGETS),
    "cutmix": lambda x: PointCutMix("knn", matching="approximate")(x, TARGETS),
    "rsmix": lambda x: RSMix()(x, TARGETS),
    "wolfmix": lambda x: WOLFMix()(x, TARGETS),
}


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("name", CALLS)
def test_float32_makes_no_float64(monkeypatch, backend, name):
    monkeypatch.setenv("DESENAT_BACKEND", backend)
    points = torch.randn(2, 40, 3)
    with Dtypes() as dtypes:
        CALLS[name](points)
    assert torch.float32 in dtypes.seen
    assert torch.float64 not in dtypes.seen


@pytest.mark.parametrize("keep", [0.29, 0.57, 1 / 3, 0.999, 1.0, torch.tensor(0.7), torch.tensor(1.0)])
def test_counts_of_padded_clouds_are_those_of_float64(keep):
    lengths = torch.arange(1, 301)
    scores = torch.arange(300.0).expand(300, 300)
    indices = shapley_filter(torch.zeros(300, 300, 3), scores, keep, mode="repeat", lengths=lengths)[1]
    assert (indices.amax(1) + 1).tolist() == [
        max(1, math.floor(float(keep) * n + 1e-9)) for n in range(1, 301)
    ]


def test_integer_scores_too_large_for_float32_keep_their_order_and_their_ties():
    scores = 2**60 + torch.tensor([[3, 1, 2, 1, 0]])
    assert shapley_filter(torch.zeros(1, 5, 3), scores, 0.4)[1].tolist() == [[1, 4]]


@pytest.mark.parametrize("alpha", [0.005, 0.4])
@pytest.mark.parametrize("method", [Sampler.beta, Sampler._beta_by_logarithms])
def test_beta_draws_follow_scipys_distribution(device, alpha, method):
    drawn, edges = method(Sampler(torch.empty(0, device=device), None), alpha, 40000).cpu(), [1e-9, 0.1, 0.6]
    shares = [(drawn < edge).float().mean().item() for edge in edges]
    assert shares == pytest.approx(stats.beta.cdf(edges, alpha, alpha), abs=0.01)
