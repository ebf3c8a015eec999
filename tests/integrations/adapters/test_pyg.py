"""Against PyTorch Geometric itself: each cloud of a Batch must fare as it would alone."""

import math

import numpy as np
import pytest
import torch

if not hasattr(torch.jit, "script"):
    pytest.skip("PyG needs torch.jit.script, which this torch lacks", allow_module_level=True)

import torch_geometric.transforms as T
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, PointNetConv, global_max_pool

from desenat_aug import DesenAT, ShapleyFilter, SpatialPerturb, shapley_values
from desenat_integrations import PointCloudC, evaluate
from desenat_integrations.adapters.pyg import PyGFilter, PyGModel, PyGPerturb
from desenat_integrations.data.synthetic import synthetic_shapes


def with_edges(data):
    data.edge_index = (torch.cdist(data.pos, data.pos) < 0.5).nonzero().T
    return data


def cloud(count):
    """Its scores are positive, so padding with zeros has the lowest."""
    data = with_edges(Data(pos=torch.rand(count, 3), x=torch.rand(count, 2), scores=1 + torch.rand(count)))
    return data.update(Data(edge_attr=torch.rand(data.num_edges, 4), y=torch.tensor([count % 10])))


def assert_same(actual, expected):
    torch.testing.assert_close(actual.to_dict(), expected.to_dict(), rtol=0, atol=0)


class ConvNet(nn.Module):
    def __init__(self, features=0):
        super().__init__()
        self.conv = PointNetConv(MLP([3 + features, 16, 16]), add_self_loops=False)
        self.head = MLP([16, 16, 10], dropout=0.5, norm=None)

    def forward(self, x, pos, edge_index, batch):
        return self.head(global_max_pool(self.conv(x, pos, edge_index), batch)).log_softmax(1)


class Dense(nn.Module):
    """The same network on `(B, N, 3+F)` points, without PyG's batching or message passing."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, points):
        xyz, count = points[..., :3], points.shape[1]
        pairs = torch.cat(
            [points[:, None, :, 3:].expand(-1, count, -1, -1), xyz[:, None] - xyz[:, :, None]], 3
        )
        messages = self.net.conv.local_nn(pairs.flatten(0, 2)).view(len(points), count, count, -1)
        messages = messages.masked_fill(torch.cdist(xyz, xyz)[..., None] >= 0.5, -math.inf)
        return self.net.head(messages.amax((1, 2))).log_softmax(1)


def adapted(net):
    return PyGModel(net, inputs=("x", "pos", "edge_index", "batch"), transform=with_edges)


@pytest.mark.parametrize("features", [0, 2])
def test_a_pyg_model_has_the_shapley_values_of_its_dense_form(features):
    net, points, labels = ConvNet(features), torch.rand(3, 24, 3 + features), torch.arange(3)
    ours, dense = (
        shapley_values(model(net), points, labels, regions=4, permutations="exact", payoff="logit")
        for model in (adapted, Dense)
    )
    torch.testing.assert_close(ours, dense)
    assert net.training


@pytest.mark.slow
def test_a_pyg_model_has_the_report_of_its_dense_form():
    net, benchmark = ConvNet(), PointCloudC.generate(synthetic_shapes(6, num_points=64))
    # Or an untrained network would give one class for every cloud.
    with torch.no_grad():
        net.head.lins[-1].bias -= Dense(net).eval()(benchmark.load("clean", 0)).mean(0)
    ours, dense = (evaluate(model(net), benchmark).predictions for model in (adapted, Dense))
    np.testing.assert_equal(ours, dense)
    assert len(np.unique(list(ours.values()))) > 2


def test_a_pyg_model_trains_under_desenat():
    net = ConvNet()
    DesenAT(adapted(net))(torch.rand(4, 24, 3), torch.arange(4), torch.rand(4, 24)).loss.backward()
    assert all(weight.grad is not None for weight in net.parameters())


def test_the_model_gets_the_batch_that_a_loader_would_make(device):
    points = torch.rand(3, 10, 5, device=device)
    dataset = [T.Center()(Data(pos=row[:, :3], x=row[:, 3:])) for row in points]
    assert_same(PyGModel(nn.Identity(), transform=T.Center())(points), next(iter(DataLoader(dataset, 3))))


@given(st.lists(st.integers(2, 40), min_size=1, max_size=5), st.sampled_from([0.1, 0.29, 0.5, 1.0]))
def test_each_cloud_of_a_batch_keeps_its_own_lowest_scores(counts, keep):
    clouds, drop = [cloud(count) for count in counts], PyGFilter(ShapleyFilter(keep))
    batch = Batch.from_data_list(clouds, follow_batch=["x"])
    before, filtered = batch.clone(), drop(batch)
    expected = [
        data.subgraph(data.scores.argsort()[: max(1, round(keep * 100) * len(data.pos) // 100)].sort().values)
        for data in clouds
    ]
    assert_same(filtered, Batch.from_data_list(expected, follow_batch=["x"]))
    for index, data in enumerate(clouds):
        assert_same(filtered[index], expected[index])
        assert_same(drop(data), expected[index])
        assert_same(batch[index], data)
    assert_same(batch, before)


def test_a_stated_num_nodes_and_scores_added_after_batching_follow(device):
    clouds = [Data(pos=torch.rand(count, 3), num_nodes=count) for count in (4, 8)]
    batch = Batch.from_data_list(clouds).to(device)
    batch.saliency = torch.arange(12.0, device=device)
    filtered = PyGFilter(ShapleyFilter(0.5, drop="lowest"), scores="saliency")(batch)
    assert filtered.saliency.tolist() == [2, 3, 8, 9, 10, 11]
    assert [data.num_nodes for data in filtered.to_data_list()] == [2, 4]


def test_a_batch_vector_alone_separates_clouds():
    data = Data(pos=torch.rand(12, 3), batch=torch.tensor([0] * 4 + [1] * 8))
    assert PyGFilter(ShapleyFilter(0.5, drop="random"))(data).batch.tolist() == [0, 0, 1, 1, 1, 1]


def test_equal_clouds_fare_as_in_the_dense_modules(device):
    points, scores = torch.rand(3, 40, 6, device=device), torch.rand(3, 40, device=device)
    batch = Batch.from_data_list(
        [Data(pos=row[:, :3], normal=row[:, 3:], scores=own) for row, own in zip(points, scores, strict=True)]
    )
    seed = torch.Generator().manual_seed(1)
    batch = PyGPerturb(normals="normal")(PyGFilter()(batch, generator=seed), generator=seed)
    seed.manual_seed(1)
    dense = SpatialPerturb(normals=slice(3, 6))(
        ShapleyFilter()(points, scores, generator=seed), generator=seed
    )
    torch.testing.assert_close(torch.cat([batch.pos, batch.normal], dim=1), dense.flatten(0, 1))


def test_each_ragged_cloud_has_its_own_shear():
    clouds = [cloud(count) for count in (5, 30, 12)]
    batch = Batch.from_data_list(clouds)
    moved = PyGPerturb(SpatialPerturb(shear=(0.1, 0.2), noise=0))(batch)
    shears = []
    for index, data in enumerate(clouds):
        shears.append(torch.linalg.lstsq(data.pos, moved[index].pos).solution)
        torch.testing.assert_close(data.pos @ shears[-1], moved[index].pos)
        assert 0.1 <= shears[-1][0, 2].abs() <= 0.2
        assert_same(moved[index].update(Data(pos=data.pos)), data)
        assert_same(batch[index], data)
    assert torch.pdist(torch.stack(shears).flatten(1)).min() > 0.01


def test_scores_follow_pygs_own_resampling():
    data = Data(pos=torch.rand(100, 3))
    data.scores = data.pos[:, 0]
    pipeline = T.Compose([T.FixedPoints(100, replace=False), PyGFilter(ShapleyFilter(0.3))])
    assert torch.equal(pipeline(data).pos[:, 0].sort().values, data.scores.sort().values[:30])


def test_eval_mode_returns_the_input():
    data = Data(pos=torch.rand(9, 3))
    assert nn.Sequential(PyGFilter(), PyGPerturb()).eval()(data) is data


def test_gradients_reach_the_survivors():
    data = cloud(10)
    data.pos.requires_grad_()
    PyGPerturb()(PyGFilter(ShapleyFilter(0.5))(data)).pos.sum().backward()
    assert torch.equal(data.pos.grad.any(1), data.scores <= data.scores.median())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: PyGFilter(0.5), TypeError, "must be a ShapleyFilter"),
        (lambda: PyGFilter(ShapleyFilter(mode="repeat")), ValueError, 'mode="shrink"'),
        (lambda: PyGPerturb(SpatialPerturb(normals=slice(3, 6))), ValueError, "name the attribute"),
        (lambda: PyGPerturb(normals="normal")(cloud(5)), ValueError, "no attribute 'normal'"),
        (lambda: PyGPerturb()(HeteroData()), TypeError, "got HeteroData"),
        (lambda: PyGPerturb()(Data(pos=torch.rand(5, 2))), ValueError, r"data.pos .* \(5, 3\)"),
        (lambda: PyGFilter()(Data(pos=torch.rand(5, 3))), ValueError, "no attribute 'scores'"),
        (lambda: PyGFilter(scores="y")(cloud(5)), ValueError, r"data.y .* \(5,\), one row a point"),
        (lambda: PyGFilter()(cloud(5).update(Data(face=torch.eye(3).long()))), ValueError, "data.face"),
        (lambda: PyGFilter()(cloud(2).update(Data(batch=torch.tensor([1, 0])))), ValueError, "sorted"),
        (lambda: PyGFilter()(Batch.from_data_list([cloud(5), cloud(0)])), ValueError, "from 1 to N"),
        (lambda: PyGModel(ConvNet(), inputs="pos"), TypeError, "sequence of names"),
        (lambda: PyGModel(ConvNet(), inputs=["edge_index"])(torch.rand(1, 9, 3)), ValueError, "a transform"),
        (lambda: PyGModel(ConvNet())(torch.rand(0, 9, 3)), ValueError, "at least one cloud"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_part_model_is_told_the_categories_and_gives_logits_for_each_point():
    class Parts(nn.Linear):
        def forward(self, data):
            return super().forward(data.pos) * data.category[data.batch, None]

    net, points, categories = Parts(3, 4), torch.rand(2, 7, 3), torch.tensor([5, 2])
    expected = nn.Linear.forward(net, points) * categories[:, None, None]
    torch.testing.assert_close(PyGModel(net)(points, categories), expected.mT)
    with pytest.raises(ValueError, match=r"\(14, P\) logits, a row for each point"):
        PyGModel(nn.Identity())(points, categories)
