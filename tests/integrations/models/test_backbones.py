import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bench.plain_geometry import PlainSSG
from desenat_aug import DesenAT, ShapleyFilter
from desenat_integrations.models import MODELS, create_model

TRANSFORMS = {"input_transform": True, "feature_transform": True}
every_backbone = pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in MODELS), ("pointnet", TRANSFORMS)],
    ids=[*MODELS, "pointnet_with_transforms"],
)


def clouds(batch, size, channels=3):
    return torch.rand(batch, size, channels) - 0.5


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


def calibrated(model, channels=3):
    """In eval mode, with real statistics: with BatchNorm's initial ones the logits barely see the points."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.momentum = 1.0
    with torch.no_grad():
        model(clouds(4, 24, channels) * torch.rand(4, 1, channels).add(0.5))
    return model.eval()


@pytest.mark.parametrize(
    ("name", "options", "millions"),
    [
        ("pointnet2_tiny", {}, 0.087),
        ("pointnet", {}, 0.82),
        ("pointnet", TRANSFORMS, 3.48),
        ("pointnet2_ssg", {}, 1.47),
        ("pointnet2_msg", {}, 1.74),
        ("pointmeta_s", {}, 1.4),
        ("apes_global", {}, 4.49),
        ("apes_local", {}, 4.49),
        ("dgcnn", {}, 1.81),
    ],
)
def test_size_is_the_published_one(name, options, millions):
    size = sum(parameter.numel() for parameter in create_model(name, **options).parameters())
    assert size / 1e6 == pytest.approx(millions, rel=0.05 if name == "pointmeta_s" else 0.02)


@torch.no_grad()
def test_pointnet2_ssg_is_the_network_on_plain_operations():
    model, plain = calibrated(create_model("pointnet2_ssg")), PlainSSG().eval()
    for ours, theirs in zip(model.state_dict().values(), plain.state_dict().values(), strict=True):
        theirs.copy_(ours.view_as(theirs))
    points = clouds(2, 600)
    torch.testing.assert_close(model(points), plain(points), rtol=1e-3, atol=1e-3)


@every_backbone
def test_a_desenat_step_reaches_every_parameter(name, options):
    model = create_model(name, 5, in_channels=4, **options)
    DesenAT(model)(clouds(3, 40, 4) / 4, torch.tensor([0, 1, 4]), torch.rand(3, 40)).loss.backward()
    for key, parameter in model.named_parameters():
        assert parameter.grad.isfinite().all(), key
        assert parameter.grad.any(), key


@every_backbone
@torch.no_grad()
def test_any_batch_and_any_number_of_points(name, options):
    model = create_model(name, 7, **options)
    for training in (True, False):
        for batch, size in [(2, 5), (1, 1), (1, 9), (2, 3)]:
            logits = model.train(training)(clouds(batch, size))
            assert logits.shape == (batch, 7)
            assert logits.isfinite().all()
    assert model(clouds(0, 5)).shape == (0, 7)


@every_backbone
def test_eval_mode_is_deterministic_with_or_without_gradients(name, options):
    model, twice = calibrated(create_model(name, **options)), clouds(1, 40).expand(2, -1, -1)
    logits = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        with torch.no_grad():
            logits.append(model(twice))
    assert torch.equal(*logits)
    torch.testing.assert_close(logits[0][0], logits[0][1], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(model(twice), logits[0], rtol=1e-3, atol=1e-3)


@every_backbone
def test_every_floating_dtype_runs(device, name, options):
    model, points = create_model(name, **options).to(device), clouds(2, 6).to(device)
    for dtype in (torch.bfloat16, torch.float16, torch.float64):
        with torch.no_grad():
            assert model.eval()(points.to(dtype)).dtype == torch.float32
            logits = copy.deepcopy(model).to(dtype)(points.to(dtype))
        assert logits.dtype == dtype
        assert logits.isfinite().all()
    with torch.autocast(device.type, dtype=torch.bfloat16):
        logits = model.train()(points)
    logits.float().square().sum().backward()
    assert logits.dtype == torch.bfloat16
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@every_backbone
@torch.no_grad()
def test_order_independence_applies_to_weights_trained_without_it(name, options):
    plain = calibrated(create_model(name, in_channels=4, **options), channels=4)
    model = create_model(name, in_channels=4, order_independent=True, **options).eval()
    model.load_state_dict(plain.state_dict())
    # On a grid, ties in distance and points that differ only in their last channel are common.
    points = clouds(1, 70, 4).mul(4).round() / 16
    shuffled = points[:, torch.randperm(70)]
    torch.testing.assert_close(model(points), model(shuffled), rtol=0, atol=0 if name != "pointnet" else 1e-5)
    if name not in ("pointnet", "edgemax_s", "edgemax_m"):
        assert not torch.allclose(plain(points), plain(shuffled), atol=1e-4)


@every_backbone
@torch.no_grad()
def test_local_features_are_what_the_global_pool_sees(name, options):
    model, points = calibrated(create_model(name, **options)), clouds(2, 40)
    features, positions = model.local_features(points)
    assert positions.shape == (*features.shape[:2], 3)
    assert (positions[:, :, None] == points[:, None]).all(dim=3).any(dim=2).all()
    pools_once = name not in ("dgcnn", "apes_global", "apes_local")
    assert hasattr(model, "classify_pooled") == pools_once
    if pools_once:
        logits = model.classify_pooled(features.amax(dim=1))
        torch.testing.assert_close(logits, model(points), rtol=1e-3, atol=1e-3)
    assert model.pointwise == (name == "pointnet" and not options)
    if model.pointwise:
        torch.testing.assert_close(
            model.local_features(points[:, 9:])[0], features[:, 9:], rtol=1e-4, atol=1e-4
        )


@every_backbone
@pytest.mark.slow
def test_compiles_as_one_graph(name, options):
    model = without_dropout(create_model(name, order_independent=True, **options)).double()
    points = clouds(3, 12).double()
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, backend="eager", fullgraph=True)(points), model(points))


@pytest.mark.slow
def test_compiled_gradients_match_and_new_sizes_reuse_the_graph(device):
    model = without_dropout(create_model("pointnet2_tiny")).to(device).double()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)

    def gradients(run, points):
        loss = F.cross_entropy(run(points), torch.arange(4, device=device))
        return torch.autograd.grad(loss, list(model.parameters()))

    for step, size in enumerate((200, 150, 131, 260)):
        points = clouds(4, size).double().to(device)
        torch._dynamo.mark_dynamic(points, 1)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            torch.testing.assert_close(gradients(compiled, points), gradients(model, points))


@torch.no_grad()
@pytest.mark.slow
def test_an_exported_program_follows_its_input():
    model, points = calibrated(create_model("pointnet2_tiny")), clouds(2, 40)
    exported = torch.export.export(model, (clouds(2, 40),)).module()
    torch.testing.assert_close(exported(points), model(points), rtol=1e-3, atol=1e-3)


@every_backbone
@torch.no_grad()
def test_a_gpu_gives_the_logits_of_a_cpu(cuda, name, options):
    model, points = calibrated(create_model(name, **options)).double(), clouds(2, 200).double()
    expected = model(points)
    torch.testing.assert_close(model.to(cuda)(points.to(cuda)).cpu(), expected, rtol=1e-5, atol=1e-5)


@every_backbone
@torch.no_grad()
def test_replays_from_a_cuda_graph(cuda, name, options):
    model = calibrated(create_model(name, order_independent=True, **options)).to(cuda)
    points = clouds(2, 600).to(cuda)
    model(points)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(points)
    points.copy_(clouds(2, 600))
    graph.replay()
    torch.testing.assert_close(logits, model(points), rtol=1e-3, atol=1e-3)


def test_an_epoch_whose_last_batch_is_one_cloud_finishes():
    model = create_model("pointnet2_tiny", 5)
    step = DesenAT(model, filter=ShapleyFilter(drop="random"))
    for points, labels in zip(clouds(5, 50).split(2), torch.arange(5).split(2), strict=True):
        step(points, labels).loss.backward()
    assert all(value.isfinite().all() for value in model.state_dict().values())
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 3, 1024), "channels_first"),
        ((2, 6, 1024), "channels_first"),
        ((2, 0, 3), "at least one point"),
        ((2, 50, 6), r"in_channels=3, got \(2, 50, 6\)"),
    ],
)
def test_wrong_shapes_are_refused_at_entry(shape, message):
    with pytest.raises(ValueError, match=message):
        create_model("pointnet2_tiny")(torch.zeros(shape))
