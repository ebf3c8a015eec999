"""Each block against its literal form: group first, then linear, BatchNorm, activation and maximum."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from desenat_integrations.models import cpu
from desenat_integrations.models.apes import AttentionLayer, GlobalDownsample, LocalDownsample
from desenat_integrations.models.grouping import BallMLP, EdgeConv
from desenat_integrations.models.layers import Layer
from desenat_integrations.models.pointmeta import MetaStage
from desenat_kernels import ball_query, farthest_point_sample, knn

both_modes = pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])


def pick(values, indices):
    return torch.stack([cloud[rows] for cloud, rows in zip(values, indices, strict=True)])


def batch_norm(norm, x):
    return norm(x.flatten(0, -2)).view_as(x)


def literal_mlp(layers, x):
    for layer in layers:
        x = F.leaky_relu(batch_norm(layer.norm, layer.linear(x)), layer.slope)
    return x


def assert_equals_literal(block, training, call, literal, *inputs, differentiate=-1):
    """In float32 against float64: values, gradients and running statistics, after two passes."""
    for norm in block.modules():
        if isinstance(norm, nn.BatchNorm1d):
            # Scales of both signs: a negative one turns a maximum into a minimum.
            for values in (norm.weight.data, norm.bias.data, norm.running_mean):
                values.normal_()
            norm.running_var.uniform_(0.5, 2)
    block.train(training)
    results = []
    for module, function, dtype in (
        (block, call, torch.float32),
        (copy.deepcopy(block).double(), literal, torch.float64),
    ):
        values = [value.to(dtype, copy=True) for value in inputs]
        leaves = [
            *module.parameters(),
            *([] if differentiate is None else [values[differentiate].requires_grad_()]),
        ]
        output = function(module, *values) + function(module, *values)
        gradients = torch.autograd.grad(output.sin().sum(), leaves)
        with torch.no_grad():
            results.append([output, function(module, *values), *gradients, *module.buffers()])
    for ours, expected in zip(*results, strict=True):
        assert ours.shape == expected.shape
        assert (ours - expected).double().norm() <= 1e-3 * expected.double().norm() + 1e-3


@both_modes
@pytest.mark.parametrize("slope", [0.0, 0.2, 1.0])
@pytest.mark.parametrize("shape", [(3, 50, 9, 12), (2, 3, 40), (40, 70, 5)])
def test_pooled_layer(training, slope, shape):
    def literal(layer, x):
        return literal_mlp([layer], x).amax(dim=-2)

    assert_equals_literal(
        Layer(shape[-1], 70, slope), training, Layer.pooled, literal, torch.randn(shape) + 3
    )


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("rows", "before", "after"), [(256, 3, 1), (1001, 131, 70), (4000, 64, 96)])
def test_the_product_kernel_gives_the_values_and_gradients_of_linear(
    monkeypatch, threads, rows, before, after
):
    monkeypatch.setattr(cpu, "_HAS_AVX512", True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    inputs = torch.randn(rows, 2 * before)[:, ::2], torch.randn(after, before), torch.randn(after)
    results = []
    for linear, dtype in ((cpu.linear, torch.float32), (F.linear, torch.float64)):
        leaves = [value.to(dtype).detach().requires_grad_() for value in inputs]
        output = linear(*leaves)
        results.append([output, *torch.autograd.grad(output.square().sum(), leaves)])
    for ours, expected in zip(*results, strict=True):
        assert (ours - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("change", ["cumulative", "synchronised"])
def test_other_kinds_of_batch_norm_are_respected(change):
    layer, x = Layer(3, 4), torch.randn(5, 9, 3)
    layer.norm = nn.BatchNorm1d(4, momentum=None) if change == "cumulative" else nn.SyncBatchNorm(4)
    calls = []
    layer.norm.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(layer.pooled(x), layer(x).amax(dim=1))
    assert len(calls) == 2


def test_pooling_passes_on_nan():
    x = torch.randn(2, 5, 4)
    x[0, 2, 1] = torch.nan
    assert Layer(4, 3).eval().pooled(x).isnan().tolist() == [[True] * 3, [False] * 3]


@both_modes
@pytest.mark.parametrize("channels", [0, 5])
def test_ball_mlp(monkeypatch, training, channels):
    monkeypatch.setattr("desenat_integrations.models.grouping._GROUPED_VALUES", 1)

    def literal(block, xyz, features):
        found = ball_query(xyz, xyz[:, :9], 0.4, 6)
        offsets = (pick(xyz, found) - xyz[:, :9, None]) / 0.4
        return literal_mlp(block, torch.cat([offsets, pick(features, found)], dim=3)).amax(dim=2)

    def call(block, xyz, features):
        return block(xyz, features, xyz[:, :9])

    inputs = torch.rand(3, 40, 3), torch.randn(3, 40, channels)
    for differentiate in (0, 1 if channels else None):
        block = BallMLP(channels, (8, 10, 12), radius=0.4, k=6, unit=0.4)
        assert_equals_literal(block, training, call, literal, *inputs, differentiate=differentiate)


def test_autocast_does_not_round_coordinates(device):
    # bfloat16 has steps of 0.5 at 100, so it would merge these points.
    xyz, features = torch.rand(2, 30, 3, device=device), torch.randn(2, 30, 4, device=device)
    for channels in (0, 4):
        block = BallMLP(channels, (16, 16), radius=0.5, k=8).to(device)
        expected = block(xyz, features[..., :channels], xyz)
        with torch.autocast(device.type, dtype=torch.bfloat16):
            moved = block(xyz + 100, features[..., :channels], xyz + 100)
        assert (moved - expected).norm() < 0.03 * expected.norm()


def differences(x, k):
    return pick(x, knn(x, x, k)) - x[:, :, None]


@both_modes
@pytest.mark.parametrize("widths", [(9,), (9, 7)])
def test_edge_conv(training, widths):
    def literal(block, x):
        edges = differences(x, 5)
        return literal_mlp(block, torch.cat([edges, x[:, :, None].expand_as(edges)], dim=3)).amax(dim=2)

    assert_equals_literal(EdgeConv(4, widths, 5), training, EdgeConv.forward, literal, torch.randn(2, 30, 4))


@both_modes
def test_pointmeta_stage(training):
    def literal(stage, xyz, features):
        chosen = farthest_point_sample(xyz, 20)
        found = ball_query(xyz, pick(xyz, chosen), 0.4, 32)
        offsets = (pick(xyz, found) - pick(xyz, chosen)[:, :, None]) / 0.4
        grouped = pick(literal_mlp(stage.features, features), found) + literal_mlp(stage.positions, offsets)
        return (grouped.amax(dim=2) + stage.skip(pick(features, chosen))).relu()

    def call(stage, xyz, features):
        return stage(xyz, features)[1]

    assert_equals_literal(
        MetaStage(6, 12, 0.4), training, call, literal, torch.rand(2, 40, 3), torch.randn(2, 40, 6)
    )


def literal_attention(block, x, heads):
    """The output, and the weights, of attention from each point to its differences to 32 neighbours."""
    to_query, to_key, to_value = block.projection.weight.chunk(3)
    edges = differences(x, 32)
    query, key, value = (
        (rows @ weight.T).unflatten(3, (heads, -1)).transpose(2, 3)
        for rows, weight in ((x[:, :, None], to_query), (edges, to_key), (edges, to_value))
    )
    weights = (query @ key.mT / (128 / heads) ** 0.5).softmax(dim=4)
    return (weights @ value).flatten(2), weights.flatten(2)


@both_modes
def test_neighbour_to_point_attention(training):
    def literal(block, x):
        x = batch_norm(block.attention_norm, x + literal_attention(block, x, heads=4)[0])
        return batch_norm(block.feed_forward_norm, x + block.feed_forward(x))

    assert_equals_literal(
        AttentionLayer(), training, AttentionLayer.forward, literal, torch.randn(2, 40, 128)
    )


def test_local_downsampling():
    def literal(block, x):
        output, weights = literal_attention(block, x, heads=1)
        return pick(output, weights.std(dim=2).topk(10).indices)

    assert_equals_literal(
        LocalDownsample(10), False, LocalDownsample.forward, literal, torch.randn(2, 40, 128)
    )


def test_global_downsampling(monkeypatch):
    monkeypatch.setattr("desenat_integrations.models.apes._MAP_ROWS", 16)

    def literal(block, x):
        query, key, value = block.projection(x).chunk(3, dim=2)
        weights = (query @ key.mT / 128**0.5).softmax(dim=2)
        return pick(weights @ value, weights.sum(dim=1).topk(10).indices)

    assert_equals_literal(
        GlobalDownsample(10), False, GlobalDownsample.forward, literal, torch.randn(2, 40, 128)
    )
