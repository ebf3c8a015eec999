import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from bench.baselines import literal_loss
from desenat_aug import DesenAT, GraphSelfDistillLoss, ShapleyFilter, SpatialPerturb
from tests.core.networks import Pooled


@pytest.fixture
def batch(device):
    return (
        torch.randn(4, 30, 3, device=device),
        torch.arange(4, device=device),
        torch.rand(4, 30, device=device),
    )


@pytest.mark.parametrize("backend", ["auto", "triton"])
@pytest.mark.parametrize("mode", ["shrink", "repeat"])
def test_equals_the_five_lines(device, batch, backend, mode):
    points, labels, scores = batch
    model = Pooled().to(device)
    torch.manual_seed(1)
    out = DesenAT(model, filter=ShapleyFilter(mode=mode, backend=backend))(*batch)
    torch.manual_seed(1)
    adversarial = SpatialPerturb()(ShapleyFilter(mode=mode, backend="torch")(points, scores))
    loss = literal_loss(model(points), model(adversarial), labels)
    assert_close(
        (out.adv_points, out.logits, out.loss), (adversarial, model(points), loss), atol=1e-4, rtol=1e-4
    )
    gradients = [torch.autograd.grad(value, model.lift.weight) for value in (out.loss, loss)]
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "loss", [GraphSelfDistillLoss(label_smoothing=0.2), nn.CrossEntropyLoss(label_smoothing=0.2)]
)
def test_single_view(device, batch, loss):
    model = Pooled().to(device)
    out = DesenAT(model, loss=loss, distill=False)(*batch)
    assert model.head[0].num_batches_tracked == 1
    assert_close(out.loss, cross_entropy(model(out.adv_points), batch[1], label_smoothing=0.2))


def test_eval_mode_makes_the_clean_pass_alone(device, batch):
    step = DesenAT(Pooled()).to(device).eval()
    out = step(*batch[:2])
    assert out.adv_logits is out.adv_points is None
    assert_close(out.loss, cross_entropy(step.model(batch[0]), batch[1]))


@pytest.mark.parametrize("soft", [False, True])
def test_segmentation_follows_the_survivors(soft):
    points, scores = torch.randn(2, 3, 20), torch.arange(20.0).flip(0).expand(2, -1)
    labels = torch.randn(2, 6, 20).softmax(1) if soft else torch.randint(6, (2, 20))
    model = nn.Conv1d(3, 6, 1)
    out = DesenAT(model, filter=ShapleyFilter(0.5, channels_first=True))(points, labels, scores)
    assert out.logits.shape == (2, 6, 20)
    assert_close(
        out.loss, GraphSelfDistillLoss()(model(points[..., 10:]), model(out.adv_points), labels[..., 10:])
    )


def test_scorer_and_parts_of_ones_own():
    points, labels = torch.randn(2, 10, 3), torch.tensor([0, 1])
    step = DesenAT(
        Pooled(), filter=ShapleyFilter(0.1), perturb=nn.Identity(), scorer=lambda model, x, y: x[..., 0]
    )
    assert torch.equal(step(points, labels).adv_points[:, 0, 0], points[..., 0].amin(1))
    assert torch.equal(step(points, labels, -points[..., 0]).adv_points[:, 0, 0], points[..., 0].amax(1))
    assert DesenAT(Pooled(), filter=ShapleyFilter(0.5, drop="random"))(points, labels).adv_points.shape == (
        2,
        5,
        3,
    )


def test_refusals():
    points, labels, scores = torch.randn(2, 10, 3), torch.tensor([0, 1]), torch.rand(2, 10)
    with pytest.raises(ValueError, match="needs scores"):
        DesenAT(Pooled())(points, labels)
    with pytest.raises(TypeError, match=r"must be an nn\.Module"):
        DesenAT(lambda x: x)
    with pytest.raises(ValueError, match="scorer must be"):
        DesenAT(Pooled(), scorer="offline")
    with pytest.raises(ValueError, match="agree on channels_first"):
        DesenAT(Pooled(), filter=ShapleyFilter(channels_first=True), perturb=SpatialPerturb())
    with pytest.raises(ValueError, match="N = 10 last"):
        DesenAT(nn.Linear(3, 5))(points, labels, scores)
    with pytest.raises(TypeError, match=r"got tuple.*adapters"):
        DesenAT(nn.GRU(3, 5))(points, labels, scores)
    step = DesenAT(Pooled()).eval()
    step.model.train()
    with pytest.raises(RuntimeError, match="eval mode and its model in train mode"):
        step(points, labels, scores)


@pytest.mark.parametrize("mode", ["shrink", "repeat"])
def test_a_step_never_waits_for_the_gpu(cuda, batch, mode):
    step = DesenAT(Pooled(), filter=ShapleyFilter(mode=mode, temperature=0.5)).to(cuda)
    step(*batch).loss.backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for generator in (None, torch.Generator(), torch.Generator(cuda)):
            step(*batch, generator=generator).loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step.model.lift.weight.grad.isfinite().all()


def test_repeat_mode_varies_when_replayed_from_a_cuda_graph(cuda, batch):
    step = DesenAT(Pooled(), filter=ShapleyFilter(mode="repeat"), perturb=SpatialPerturb(noise=0)).to(cuda)
    with torch.cuda.stream(torch.cuda.Stream()):
        step(*batch).loss.backward()
    torch.cuda.synchronize()
    step.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step(*batch)
        out.loss.backward()
    counts = set()
    for _ in range(20):
        graph.replay()
        counts.add(len(out.adv_points[0].unique(dim=0)))
        assert_close(out.loss, literal_loss(out.logits, out.adv_logits, batch[1]))
    assert len(counts) > 5
