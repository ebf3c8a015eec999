"""What holds for every augmentation."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from desenat_integrations.augmentations import PointCutMix, PointMixup, PointWOLF, RegionMix, RSMix, WOLFMix

ON_DEVICE = {
    "mixup-approximate": partial(PointMixup, matching="approximate"),
    "cutmix_r-approximate": partial(PointCutMix, "random", matching="approximate"),
    "cutmix_k-approximate": partial(PointCutMix, "knn", matching="approximate"),
    "rsmix": RSMix,
    "region_mix": RegionMix,
    "pointwolf": PointWOLF,
    "wolfmix": WOLFMix,
}
ALL = {"mixup": PointMixup, "cutmix_r": PointCutMix, "cutmix_k": partial(PointCutMix, "knn"), **ON_DEVICE}

every = pytest.mark.parametrize("make", ALL.values(), ids=ALL)


def run(module, points, targets, seed=None):
    generator = None if seed is None else torch.Generator().manual_seed(seed)
    if isinstance(module, PointWOLF):
        return module(points, generator=generator), targets
    return module(points, targets, generator=generator)


@every
@given(
    batch=st.integers(0, 4),
    count=st.integers(1, 70),
    channels=st.integers(3, 6),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
)
def test_shapes_and_dtypes_stay_and_inputs_are_untouched(make, batch, count, channels, dtype):
    points, targets = torch.rand(batch, count, channels).to(dtype), torch.rand(batch, 5).softmax(1)
    before = points.clone(), targets.clone()
    mixed, soft = run(make(), points, targets)
    assert (mixed.shape, mixed.dtype, soft.dtype) == (points.shape, dtype, torch.float32)
    assert mixed.isfinite().all()
    torch.testing.assert_close(soft.sum(1), torch.ones(batch))
    torch.testing.assert_close((points, targets), before, rtol=0, atol=0)


@every
def test_a_generator_decides_everything(make):
    batch, state = (torch.rand(8, 40, 4), torch.eye(8)), torch.get_rng_state()
    first, again, other = (run(make(), *batch, seed) for seed in (1, 1, 2))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(first[0], other[0])
    assert torch.equal(state, torch.get_rng_state())


@every
def test_layout_and_autocast_change_nothing(make):
    points, targets = torch.rand(8, 40, 5), torch.eye(8)
    with torch.autocast("cpu"):
        mixed, soft = run(make(channels_first=True), points.mT, targets, seed=1)
    torch.testing.assert_close((mixed.mT, soft), run(make(), points, targets, seed=1))


@every
def test_eval_mode_returns_the_input(make):
    points, targets = torch.rand(4, 16, 3), torch.eye(4)
    mixed, soft = run(make().eval(), points, targets)
    assert mixed is points
    assert soft is targets


@every
def test_gradients_reach_the_points(make):
    points = torch.rand(4, 16, 3, requires_grad=True)
    run(make(), points, torch.eye(4))[0].square().sum().backward()
    assert points.grad.isfinite().all()
    assert points.grad.any()


@every
def test_transposed_points_are_refused(make):
    with pytest.raises(ValueError, match="channels_first=True"):
        run(make(), torch.rand(2, 3, 1024), torch.eye(2))


@pytest.mark.parametrize("targets", [torch.arange(4), torch.zeros(4, 1, dtype=torch.int64), torch.eye(3)])
def test_targets_must_be_probabilities(targets):
    with pytest.raises(ValueError, match=r"B = 4.*one_hot"):
        RSMix()(torch.rand(4, 16, 3), targets)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (PointMixup, "alpha", 0),
        (PointMixup, "matching", "emd"),
        (PointCutMix, "mode", "k"),
        (RSMix, "probability", 1.5),
        (PointWOLF, "anchors", 0),
        (PointWOLF, "scale", 0.5),
        (PointWOLF, "sigma", float("nan")),
        (PointWOLF, "rotate", (0, 10)),
    ],
)
def test_bad_settings_are_named(make, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        make(**{name: value})


@pytest.mark.parametrize("make", ON_DEVICE.values(), ids=ON_DEVICE)
def test_no_value_is_read_on_the_host(make):
    """Fake tensors have no values, so any wait for one, or any shape that depends on one, raises."""
    with FakeTensorMode():
        assert run(make(), torch.rand(4, 64, 3), torch.eye(4))[0].shape == (4, 64, 3)


@every
def test_a_cpu_generator_serves_any_device(make, device):
    points, targets = torch.rand(8, 64, 3), torch.eye(8)
    mixed, soft = run(make(), points.to(device), targets.to(device), seed=1)
    assert mixed.device.type == device.type
    torch.testing.assert_close(soft.cpu(), run(make(), points, targets, seed=1)[1])


@pytest.mark.parametrize("make", ON_DEVICE.values(), ids=ON_DEVICE)
def test_a_cuda_graph_draws_anew_at_each_replay(make, cuda):
    module, points, targets = make(), torch.rand(16, 128, 3, device=cuda), torch.eye(16, device=cuda)
    run(module, points, targets)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mixed, _ = run(module, points, targets)
    graph.replay()
    first = mixed.clone()
    graph.replay()
    assert not torch.equal(first, mixed)
