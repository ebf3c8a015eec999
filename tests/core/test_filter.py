import pytest
import torch

from desenat_aug import ShapleyFilter
from desenat_aug.functional import shapley_filter

backends = pytest.mark.parametrize("backend", ["auto", "torch", "triton"])


def numbered(batch, total, device="cpu"):
    """Clouds whose every channel holds the point's index."""
    return torch.arange(float(total), device=device)[None, :, None].repeat(batch, 1, 4)


@backends
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"keep": 0.5}, [1, 2, 4]),
        ({"keep": 0.5, "drop": "lowest"}, [0, 2, 3]),
        ({"keep": 0.01}, [4]),
        ({"keep": 1}, [0, 1, 2, 3, 4, 5]),
        ({"keep": 0.7, "mode": "repeat"}, [1, 2, 4, 5, 1, 2]),
        ({"keep": (0.7, 0.8), "mode": "repeat"}, [1, 2, 4, 5, 1, 2]),
    ],
)
def test_known_answers(device, backend, settings, expected):
    points, scores = numbered(1, 6, device), torch.tensor([[torch.nan, 1, 2, 3, 0, 2]], device=device)
    kept, indices = ShapleyFilter(backend=backend, **settings)(points, scores, return_indices=True)
    assert indices.tolist() == kept[..., 3].tolist() == [expected]
    assert torch.equal(points, numbered(1, 6, device))


@pytest.mark.parametrize(("keep", "total", "count"), [(0.29, 100, 29), (0.7, 10, 7), (0.999, 10, 9)])
def test_count_is_the_floor_of_the_decimal_product(keep, total, count):
    points, scores = numbered(1, total), torch.arange(total)[None]
    assert ShapleyFilter(keep)(points, scores).shape[1] == count
    assert ShapleyFilter(keep, mode="repeat")(points, scores).unique().numel() == count
    assert ShapleyFilter(keep)(points, scores, lengths=torch.tensor([total])).unique().numel() == count


@pytest.mark.parametrize("mode", ["shrink", "repeat"])
def test_one_ratio_a_batch_covers_the_range(mode):
    drop, counts = ShapleyFilter(mode=mode, drop="random"), []
    for _ in range(200):
        first, second = (cloud.unique().numel() for cloud in drop(numbered(2, 100)))
        assert first == second
        counts.append(first)
    assert 50 <= min(counts) <= 52
    assert 97 <= max(counts) <= 100


@pytest.mark.parametrize("mode", ["shrink", "repeat"])
@pytest.mark.parametrize("on_cpu", [False, True])
def test_generator_repeats_and_leaves_the_global_state(device, mode, on_cpu):
    drop, points = ShapleyFilter(mode=mode, temperature=1), numbered(2, 500, device)
    state = torch.get_rng_state()

    def two_draws():
        generator = torch.Generator("cpu" if on_cpu else device).manual_seed(3)
        return [drop(points, points[..., 0], generator=generator).tolist() for _ in range(2)]

    first, second = two_draws()
    assert first != second
    assert two_draws() == [first, second]
    assert torch.equal(state, torch.get_rng_state())


@backends
@pytest.mark.parametrize("mode", ["shrink", "repeat"])
@pytest.mark.parametrize("settings", [{}, {"temperature": 2}, {"drop": "random"}])
def test_padding_is_never_chosen(device, backend, mode, settings):
    points, lengths = numbered(3, 20, device), torch.tensor([20, 9, 1], dtype=torch.int32, device=device)
    kept = ShapleyFilter(0.5, mode=mode, backend=backend, **settings)(
        points, -points[..., 0], lengths=lengths
    )
    assert kept.shape[1] == (10 if mode == "shrink" else 20)
    assert (kept[..., 0] < lengths[:, None]).all()
    assert [cloud.unique().numel() for cloud in kept] == [10, 4, 1]


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_temperature_follows_the_gumbel_max_law(scale):
    # Standardised, the scores are −1 and 1, so the higher goes with probability softmax([−1, 1] / T).
    scores = torch.tensor([[5.0, 7.0]]).expand(20000, -1) * scale
    kept = ShapleyFilter(0.5, temperature=2)(numbered(20000, 2), scores)
    assert (kept == 0).float().mean().item() == pytest.approx(torch.tensor(1.0).sigmoid().item(), abs=0.01)


def test_temperature_with_equal_or_nan_scores():
    scores = torch.tensor([[0.1, torch.nan, 0.1, 0.1]]).expand(3000, -1)
    kept = ShapleyFilter(0.25, temperature=1)(numbered(3000, 4), scores)
    assert (kept[:, 0, 0].long().bincount() / 3000).tolist() == pytest.approx(
        [1 / 3, 0, 1 / 3, 1 / 3], abs=0.03
    )


@backends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_channels_first_dtype_and_gradient(device, backend, dtype):
    points = torch.randn(2, 5, 8, device=device).to(dtype).requires_grad_()
    scores = torch.arange(8, device=device).expand(2, -1)
    kept = ShapleyFilter(0.5, channels_first=True, backend=backend)(points, scores)
    assert kept.dtype == dtype
    assert torch.equal(kept, points[..., :4])
    kept.sum().backward()
    assert torch.equal(points.grad, (scores < 4)[:, None].expand(-1, 5, -1).to(dtype))


@backends
def test_empty_batch(device, backend):
    points = numbered(0, 8, device)
    assert ShapleyFilter(0.5, backend=backend)(points, points[..., 0]).shape == (0, 4, 4)


def test_eval_mode_returns_the_input():
    points = numbered(2, 5)
    kept, indices = ShapleyFilter().eval()(points, return_indices=True)
    assert kept is points
    assert indices.tolist() == [[0, 1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": 0}, r"keep must be a number in \(0, 1\], got 0"),
        ({"keep": (0.5, 1.5)}, "got 1.5"),
        ({"keep": (0.9, 0.5)}, "low <= high"),
        ({"keep": "half"}, "got 'half'"),
        ({"drop": "high"}, "drop must be one of"),
        ({"mode": "pad"}, "mode must be one of"),
        ({"temperature": -1}, "temperature"),
        ({"backend": "numba"}, "backend"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        ShapleyFilter(**settings)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"points": torch.zeros(2, 3, 1024)}, "transposed.*channels_first"),
        ({"points": torch.zeros(2, 6, 1024)}, "transposed.*channels_first"),
        ({"points": torch.zeros(2, 0, 3)}, "at least one point"),
        ({"points": torch.zeros(5, 3)}, r"\(B, N, 3\+F\), got \(5, 3\)"),
        ({"points": torch.zeros(2, 5, 2)}, "xyz first"),
        ({"points": torch.zeros(2, 5, 3, dtype=torch.long)}, "floating point"),
        ({"scores": None}, "needs scores"),
        ({"scores": torch.zeros(2, 4)}, r"\(B, N\) = \(2, 5\), got \(2, 4\)"),
        ({"scores": torch.zeros(2, 5, device="meta")}, "cpu and meta"),
        ({"lengths": torch.tensor([5, 6])}, "from 1 to N = 5"),
        ({"lengths": torch.tensor([0, 5])}, "from 1 to N = 5"),
        ({"lengths": torch.tensor([5])}, r"lengths must be \(B,\)"),
        ({"lengths": torch.tensor([5.0, 5.0])}, "must hold integers"),
    ],
)
def test_bad_input(changed, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ShapleyFilter()(**{"points": torch.zeros(2, 5, 3), "scores": torch.zeros(2, 5)} | changed)


def test_functional_refuses_what_it_cannot_apply():
    points, scores = torch.zeros(2, 4, 3), torch.zeros(2, 4)
    with pytest.raises(ValueError, match="keep must be a number"):
        shapley_filter(points, scores, torch.tensor(0.5))
    with pytest.raises(ValueError, match=r"noise must be \(2, 2, 3\)"):
        shapley_filter(points, scores, 0.5, matrix=torch.zeros(2, 3, 3), noise=points)
    with pytest.raises(ValueError, match="noise needs a matrix"):
        shapley_filter(points, scores, 1.0, noise=points)
