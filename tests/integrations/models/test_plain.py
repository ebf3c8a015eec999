"""The shortcuts give way to whatever a user does to a layer."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

from desenat_integrations.models import create_model
from desenat_integrations.models.layers import Layer, SharedMLP
from tests.integrations.models.test_backbones import calibrated, clouds
from tests.integrations.models.test_blocks import literal_mlp

# One of each kind of block. The others are made of the same.
backbones = pytest.mark.parametrize(
    "name", ["edgemax_s", "pointnet2_tiny", "pointnet", "pointmeta_s", "dgcnn", "apes_local"]
)


class Adapted(nn.Module):
    """As LoRA wraps a layer: it still shows the old `weight`."""

    def __init__(self, linear):
        super().__init__()
        self.linear, self.update = linear, nn.Parameter(torch.zeros_like(linear.weight))

    weight = property(lambda self: self.linear.weight)

    def forward(self, x):
        return self.linear(x) + x @ self.update.T


@backbones
@pytest.mark.parametrize("kind", [nn.Linear, nn.BatchNorm1d, Layer])
@torch.no_grad()
def test_every_hook_fires_and_the_logits_stay(name, kind):
    model, points = calibrated(create_model(name, in_channels=4), 4), clouds(2, 12, 4)
    expected, fired = model(points), set()
    hooked = {module for module in model.modules() if isinstance(module, kind)}
    for module in hooked:
        module.register_forward_hook(lambda module, *_: fired.add(module))
    assert_close(model(points), expected, rtol=1e-2, atol=1e-2)
    assert fired == hooked
    fired.clear()
    model.train()(points)
    assert fired == hooked


@backbones
def test_every_adapter_learns(name):
    model = create_model(name)
    for parent in list(model.modules()):
        for key, child in parent.named_children():
            if isinstance(child, nn.Linear):
                parent.add_module(key, Adapted(child))
    model(clouds(3, 12) / 4).square().sum().backward()
    assert all(part.update.grad.any() for part in model.modules() if isinstance(part, Adapted))


def stop_tracking(layer):
    layer.norm.track_running_stats = False


CHANGES = {
    "stopped tracking": stop_tracking,
    "no buffers": lambda layer: layer.add_module("norm", nn.BatchNorm1d(6, track_running_stats=False)),
    "no scale": lambda layer: layer.add_module("norm", nn.BatchNorm1d(6, affine=False)),
    "LayerNorm": lambda layer: layer.add_module("norm", nn.LayerNorm(6)),
    "a bias": lambda layer: layer.add_module("linear", nn.Linear(3, 6)),
    "a parametrisation": lambda layer: parametrize.register_parametrization(
        layer.linear, "weight", nn.Tanh()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_unusual_layer_acts_as_its_modules_do(change):
    mlp, x = SharedMLP((3, 6)), torch.randn(4, 9, 3) + 1
    CHANGES[change](mlp[0])
    literal = copy.deepcopy(mlp)
    for training in (True, False):
        for each in (mlp, literal):
            each.train(training)
        assert_close(mlp.pooled(x), literal_mlp(literal, x).amax(1))
        assert_close(mlp.each(x), literal_mlp(literal, x))
        assert_close(mlp.state_dict(), literal.state_dict())


@torch.no_grad()
def test_apes_in_its_published_form_pools_a_bare_linear_layer():
    model, points = calibrated(create_model("apes_local", linear_pools=True)), clouds(2, 12)
    rows, linear = model.point_features(points)[0], model.whole[0].linear
    assert_close(model.global_features(points)[:, :1024], (rows @ linear.weight.T + linear.bias).amax(1))
    assert not [key for key in model.level_outputs.state_dict() if "norm" in key]


@backbones
def test_torch_func_gives_each_clouds_gradient(name):
    model, points = calibrated(create_model(name)), clouds(2, 12)
    found = torch.vmap(torch.func.grad(lambda cloud: model(cloud[None])[0, 0]))(points)
    (expected,) = torch.autograd.grad(model(points.requires_grad_())[:, 0].sum(), points)
    assert (found - expected).norm() < 0.01 * expected.norm()
