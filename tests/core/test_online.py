import subprocess
import sys
from copy import deepcopy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from desenat_aug import DesenAT, ShapleyFilter, SpatialPerturb


class Plain(nn.Module):
    """Knows nothing of the max-pool shortcut."""

    def __init__(self):
        super().__init__()
        self.encoder, self.norm = nn.Linear(3, 8), nn.BatchNorm1d(8)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))

    def rows(self, points):
        return self.norm(self.encoder(points).flatten(0, 1)).unflatten(0, points.shape[:2])

    def forward(self, points):
        return self.head(self.rows(points).amax(1))


class Pointwise(Plain):
    pointwise = True

    def local_features(self, points):
        return self.rows(points), points

    def classify_pooled(self, pooled):
        return self.head(pooled)


class Hierarchical(Pointwise):
    pointwise = False

    def rows(self, points):
        return super().rows(points[:, ::2] - points.mean(1, keepdim=True))

    def local_features(self, points):
        return self.rows(points), points[:, ::2]


KINDS = pytest.mark.parametrize("kind", [Plain, Pointwise, Hierarchical])


def batch(device="cpu", size=64):
    return torch.randn(4, size, 3, device=device), torch.tensor([0, 1, 2, 1], device=device)


def state_and_gradients(model):
    return dict(model.state_dict()), [parameter.grad for parameter in model.parameters()]


@KINDS
@pytest.mark.parametrize("distill", [True, False])
def test_scoring_touches_neither_statistics_nor_gradients(kind, distill, device):
    points, labels = batch(device)
    step = DesenAT(kind().to(device), scorer="online", distill=distill)
    twin = deepcopy(step)
    out = step(points, labels)
    assert all(parameter.grad is None for parameter in step.parameters())
    assert all(module.training for module in step.modules())
    out.loss.backward()

    if distill:
        twin.loss(twin.model(points), twin.model(out.adv_points), labels).backward()
    else:
        nn.functional.cross_entropy(twin.model(out.adv_points), labels).backward()
    torch.testing.assert_close(state_and_gradients(step), state_and_gradients(twin), atol=1e-4, rtol=1e-4)


@KINDS
def test_the_part_that_the_model_leans_on_is_dropped(kind):
    """Class 0 is "has a point far out on x", and one small cluster is."""
    model = kind()
    model.rows = lambda points: (points[:, ::2] if kind is Hierarchical else points)[..., :1]
    model.head = nn.Linear(1, 2)
    model.head.load_state_dict({"weight": torch.tensor([[4.0], [0.0]]), "bias": torch.tensor([-6.0, 0.0])})
    points = torch.rand(64, 256, 3)
    points[:, :8] = torch.tensor([3.0, 0, 0]) + 0.001 * points[:, :8]
    still = SpatialPerturb(shear=(0, 0), noise=(0, 0))
    step = DesenAT(model, filter=ShapleyFilter(keep=0.5), perturb=still, scorer="online")
    survives = step(points, torch.zeros(64, dtype=torch.long)).adv_points[..., 0].amax(1) > 2
    # Random regions would leave it in half the clouds.
    assert survives.float().mean() < 0.1


@KINDS
def test_autocast_keeps_every_gradient(kind, device):
    step = DesenAT(kind().to(device), scorer="online")
    with torch.autocast(device.type, torch.bfloat16):
        loss = step(*batch(device)).loss
    loss.backward()
    assert all(parameter.grad is not None for parameter in step.parameters())


@KINDS
@pytest.mark.slow
def test_a_step_compiles_as_one_graph(kind, device):
    torch.compiler.reset()
    step = DesenAT(kind().to(device), filter=ShapleyFilter(mode="repeat"), scorer="online")
    twin, inputs = deepcopy(step), batch(device)
    for module in (torch.compile(step, fullgraph=True, backend="aot_eager"), twin):
        torch.manual_seed(1)
        for _ in range(2):
            module(*inputs).loss.backward()
    assert all(module.training for module in step.modules())
    torch.testing.assert_close(state_and_gradients(step), state_and_gradients(twin), atol=1e-4, rtol=1e-4)


@KINDS
def test_a_step_never_waits_for_the_gpu(kind, cuda):
    step = DesenAT(kind().to(cuda), filter=ShapleyFilter(mode="repeat"), scorer="online")
    inputs = batch(cuda)
    step(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step(*inputs).loss
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def train_as_rank(rank, folder):
    dist.init_process_group("gloo", init_method=(folder / "group").as_uri(), rank=rank, world_size=2)
    torch.manual_seed(rank)
    gradients = []
    for kind in (Plain, Pointwise, Hierarchical):
        step = DistributedDataParallel(DesenAT(kind(), scorer="online"))
        for _ in range(2):
            step(*batch()).loss.backward()
        gradients += state_and_gradients(step)[1]
    torch.save(gradients, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_agree_on_the_gradients(tmp_path):
    # Spawned, not forked: a child cannot use autograd once its parent has on a GPU.
    script = (
        "import pathlib, runpy, sys;"
        "runpy.run_path(sys.argv[1])['train_as_rank'](int(sys.argv[2]), pathlib.Path(sys.argv[3]))"
    )
    ranks = [subprocess.Popen([sys.executable, "-c", script, __file__, rank, tmp_path]) for rank in "01"]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert any(gradient.any() for gradient in first)
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize("change", ["subclass", "hook"])
def test_a_changed_forward_is_never_skipped(change):
    class Silent(Hierarchical):
        def forward(self, points):
            return 0 * super().forward(points)

    step = DesenAT(Silent() if change == "subclass" else Hierarchical(), scorer="online")
    if change == "hook":
        step.model.register_forward_hook(lambda module, inputs, logits: 0 * logits)
    assert not step(*batch()).logits.any()


@KINDS
@pytest.mark.parametrize(
    "labels",
    [torch.tensor([[0], [1], [2], [1]], dtype=torch.uint8), torch.tensor([0, -100, 2, 1]), torch.eye(4, 3)],
    ids=["column", "ignored", "probabilities"],
)
@pytest.mark.parametrize("size", [1, 5, 100])
def test_every_form_of_label_and_any_size(kind, labels, size):
    assert DesenAT(kind(), scorer="online")(batch(size=size)[0], labels).loss.isfinite()


@pytest.mark.parametrize("soft", [False, True])
def test_a_channels_first_segmentation_model(soft):
    labels = torch.rand(2, 5, 64).softmax(1) if soft else torch.randint(5, (2, 64))
    step = DesenAT(nn.Conv1d(3, 5, 1), filter=ShapleyFilter(0.75, channels_first=True), scorer="online")
    assert step(torch.randn(2, 3, 64), labels).adv_logits.shape == (2, 5, 48)


def test_a_model_that_needs_every_point_gets_them_in_repeat_mode():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64 * 3, 3))
    assert DesenAT(model, filter=ShapleyFilter(mode="repeat"), scorer="online")(*batch()).loss.isfinite()


@KINDS
def test_a_generator_fixes_the_view(kind):
    step, inputs = DesenAT(kind(), scorer="online"), batch()
    first, second = (deepcopy(step)(*inputs, generator=torch.Generator().manual_seed(3)) for _ in range(2))
    assert torch.equal(first.adv_points, second.adv_points)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match='"online"'):
        DesenAT(Plain(), scorer="offline")
    with pytest.raises(ValueError, match="B = 4"):
        DesenAT(Plain(), scorer="online")(batch()[0], torch.tensor([0]))
