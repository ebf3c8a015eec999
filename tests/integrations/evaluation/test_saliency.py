import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from desenat_integrations import ModelNet40C, PointCloudC, PointDataset, Report, create_model, evaluate
from desenat_integrations.defences import DEFENCES
from desenat_integrations.evaluation import compare, predict
from desenat_integrations.evaluation.saliency import drop_salient, saliency
from desenat_integrations.models import MODELS
from desenat_integrations.report import print_reports


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.points, self.head = nn.Linear(3, 8), nn.Linear(8, 3)

    def forward(self, points):
        return self.head(self.points(points).tanh().mean(1))


def by_the_paper(model, cloud, label):
    """Its Algorithm 1 with α = 1, for one cloud."""
    for _ in range(20):
        leaf = torch.tensor(cloud[None], requires_grad=True)
        gradient = torch.autograd.grad(F.cross_entropy(model(leaf), label[None]), leaf)[0][0].numpy()
        offsets = cloud - np.median(cloud, axis=0)
        radii = np.linalg.norm(offsets, axis=1)
        scores = -(gradient * offsets / radii[:, None]).sum(1) * radii**2
        cloud = np.delete(cloud, np.argsort(scores)[-10:], axis=0)
        yield cloud


def test_the_points_dropped_are_the_papers():
    model, points, labels = Pooling().double(), torch.randn(2, 1024, 3).double(), torch.tensor([0, 2])
    fewer, fewest = drop_salient(model, points, labels)
    assert (fewer.shape[1], fewest.shape[1]) == (924, 824)
    for row, label in enumerate(labels):
        rounds = list(by_the_paper(model, points[row].numpy(), label))
        assert np.array_equal(fewer[row], rounds[9])
        assert np.array_equal(fewest[row], rounds[19])


@pytest.mark.parametrize("name", MODELS)
def test_every_backbones_saliency_agrees_with_finite_differences(name):
    model, labels = create_model(name, 3).double().eval(), torch.tensor([1])
    points = torch.rand(1, 65, 3).double() - 0.5
    offsets = points - points.median(1).values
    step = 1e-8 * offsets * offsets.norm(dim=2, keepdim=True)
    with torch.no_grad():
        inner, outer = (F.cross_entropy(model(points + sign * step), labels).item() for sign in (-1, 1))
    assert saliency(model, points, labels).sum().item() == pytest.approx((inner - outer) / 2e-8, rel=0.01)


@pytest.mark.parametrize("name", DEFENCES)
def test_the_gradient_passes_through_every_defence(name):
    model = DEFENCES[name](create_model("pointnet", 3)).eval()
    assert saliency(model, torch.rand(2, 64, 3), torch.tensor([0, 1])).any(1).all()


@pytest.fixture
def sets():
    """Shapes whose class is the axis along which their mean lies."""
    points = 0.2 * torch.randn(30, 256, 3)
    points = (points - points.mean(1, keepdim=True) + 0.03 * torch.eye(3).repeat(10, 1)[:, None]).clamp(-1, 1)
    return PointCloudC.generate(PointDataset(points, torch.arange(30) % 3, list("xyz")))


@pytest.mark.slow
def test_the_report_has_both_tests_outside_every_mean(sets, tmp_path, capsys):
    def model(points):
        return points.mean(1)

    plain = evaluate(model, sets)
    with torch.inference_mode():
        evaluate(model, sets, saliency=True, batch_size=7).save(tmp_path / "report.json")
    report = Report.load(tmp_path / "report.json")
    assert (report.clean, report.moa, report.accuracy) == (1, plain.moa, plain.accuracy)
    clouds = drop_salient(model, sets.load("clean", 0), sets.labels)
    expected = [(predict(model, cloud) == sets.labels).double().mean().item() for cloud in clouds]
    assert list(report.saliency.values()) == pytest.approx(expected)
    assert report.saliency["saliency_200"] < 0.2 < 0.7 < plain.accuracy["dropout_global"][0]
    assert report.point_counts["saliency_200", 0] == 256 - 50
    assert compare(report, report).gain["saliency_100"] == 0
    print_reports([plain, report])
    assert "saliency_200" in capsys.readouterr().out


def test_the_model_is_left_without_gradients(device, sets):
    model = Pooling().to(device)
    assert len(evaluate(model, sets, saliency=True).saliency) == 2
    assert all(weight.grad is None for weight in model.parameters())


def test_what_saliency_needs_is_named(sets, make_folder):
    model = Pooling()
    for blind in (lambda points: model(points.detach()), torch.no_grad()(model.forward)):
        with pytest.raises(ValueError, match="saliency needs a model whose logits have a gradient"):
            evaluate(blind, sets, saliency=True)
    folder = make_folder("modelnet40_c")
    (folder / "data_original.npy").unlink()
    with pytest.raises(ValueError, match="clean set"):
        evaluate(model, ModelNet40C(folder), saliency=True)
