"""A network in each foreign convention must give what the same network gives in ours."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from desenat_aug import DesenAT, shapley_values
from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.adapters import ChannelsFirst, OpenPointsModel, SelectLogits
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.defences import Refocus

Pair = namedtuple("Pair", "features logits")


@dataclass
class Output:
    out: torch.Tensor


class Net(nn.Module):
    """`read` turns its input into `(B, N, 3)` points, and `write` its logits into its output."""

    def __init__(self, read=lambda points: points, write=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.rows = nn.Sequential(nn.Linear(3, 32), nn.ReLU())
        self.head = nn.Sequential(nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 10))
        self.read, self.write = read, write

    def forward(self, inputs):
        return self.write(self.head(self.rows(self.read(inputs)).amax(1)))


def transposed(points):
    assert points.is_contiguous()
    return points.mT


def both_entries(data):
    assert data["pos"].is_contiguous()
    return (data["pos"] + transposed(data["x"])) / 2


ADAPTED = {
    "channels first": lambda: ChannelsFirst(Net(transposed)),
    "openpoints": lambda: OpenPointsModel(Net(both_entries)),
    "log-probabilities": lambda: Net(write=lambda logits: logits.log_softmax(1)),
    "tuple": lambda: SelectLogits(Net(write=lambda logits: (logits, None))),
    "list": lambda: SelectLogits(Net(write=lambda logits: [-logits, logits]), -1),
    "named tuple": lambda: SelectLogits(Net(write=lambda logits: Pair(-logits, logits)), "logits"),
    "dictionary": lambda: SelectLogits(Net(write=lambda logits: {"x": -logits, "out": logits}), "out"),
    "attribute": lambda: SelectLogits(Net(write=Output), "out"),
    "stacked": lambda: SelectLogits(ChannelsFirst(Net(transposed, lambda x: (x.log_softmax(1), x)))),
}
every = pytest.mark.parametrize("make", ADAPTED.values(), ids=ADAPTED)


@every
def test_a_training_step_has_the_same_loss_and_gradients(make):
    points, labels, scores = torch.randn(4, 50, 3), torch.arange(4), torch.rand(4, 50)

    def step(model):
        loss = DesenAT(model)(points, labels, scores).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    torch.testing.assert_close(step(make()), step(Net()))


@every
def test_shapley_values_are_the_same_and_the_mode_is_restored(make):
    points, labels, model = torch.randn(2, 50, 3), torch.arange(2), make()
    values = shapley_values(model, points, labels, regions=4, permutations="exact")
    torch.testing.assert_close(values, shapley_values(Net(), points, labels, regions=4, permutations="exact"))
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("name", ["openpoints", "stacked"])
def test_the_evaluator_and_a_defence_give_the_same_predictions(name):
    benchmark = PointCloudC.generate(synthetic_shapes(10, num_points=64))
    adapted, plain = (
        evaluate(Refocus(model, influence="gradient"), benchmark) for model in (ADAPTED[name](), Net())
    )
    np.testing.assert_equal(adapted.predictions, plain.predictions)


@every
@pytest.mark.slow
def test_an_adapter_compiles_as_one_graph(make):
    torch.compiler.reset()
    points, model = torch.randn(2, 50, 3), make().eval()
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(points), model(points))


def test_openpoints_features_choose_the_channels_of_x():
    points = torch.rand(2, 20, 7)
    assert torch.equal(OpenPointsModel(nn.Identity())(points)["x"], points.mT)
    data = OpenPointsModel(nn.Identity(), features=slice(3, 6))(points)
    torch.testing.assert_close(data, {"pos": points[..., :3], "x": points[..., 3:6].mT}, rtol=0, atol=0)


def test_an_adapter_starts_in_its_models_mode():
    assert not ChannelsFirst(Net().eval()).training


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: ChannelsFirst(len), TypeError, "must be an nn.Module"),
        (lambda: OpenPointsModel(Net(), features=4), TypeError, "must be a slice"),
        (lambda: OpenPointsModel(Net(), features=slice(3, None)), ValueError, "points have 3 channels"),
        (lambda: OpenPointsModel(Net(), features=slice(4)), ValueError, "points have 3 channels"),
        (lambda: SelectLogits(Net(), None), TypeError, "a position or a name"),
        (lambda: SelectLogits(Net()), TypeError, "returned one tensor"),
        (lambda: SelectLogits(Net(write=lambda x: (x, None)), 1), ValueError, r"\(Tensor, NoneType\)"),
        (lambda: SelectLogits(Net(write=lambda x: (x, x)), 2), ValueError, "no tensor at key=2"),
        (lambda: SelectLogits(Net(write=lambda x: {"out": x})), ValueError, r"the keys \['out'\]"),
    ],
)
def test_mistakes_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()(torch.rand(2, 20, 3))


@pytest.mark.parametrize("adapter", [ChannelsFirst, OpenPointsModel])
def test_points_that_are_transposed_already_are_refused(adapter):
    with pytest.raises(ValueError, match="looks transposed"):
        adapter(Net())(torch.rand(2, 3, 1024))


@pytest.mark.slow
def test_pyg_and_lightning_are_optional():
    script = """
import sys
sys.modules.update(torch_geometric=None, lightning=None)
import desenat_integrations.adapters
for name in ("pyg", "lightning"):
    try:
        __import__(f"desenat_integrations.adapters.{name}")
    except ImportError as error:
        print(error)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "pip install torch-geometric" in printed
    assert "pip install lightning" in printed
