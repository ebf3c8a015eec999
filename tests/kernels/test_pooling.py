import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from desenat_kernels import neighbour_max
from desenat_kernels.geometry.distinct import distinct_points
from tests.kernels.ahead_of_time import assert_compiles

every_backend = pytest.mark.parametrize("backend", ["auto", "torch", "triton"])


def gathered_max(values, neighbours):
    return values[torch.arange(len(values))[:, None, None], neighbours].max(dim=2).values


def random_input(device, batch=2, size=9, count=5, k=3, channels=4, dtype=torch.float32):
    values = torch.randn(batch, size, channels).to(device, dtype).requires_grad_()
    return values, torch.randint(size, (batch, count, k)).to(device)


@every_backend
@given(
    st.tuples(*map(st.sampled_from, ([1, 3], [1, 7, 40], [1, 9, 35], [1, 2, 5], [1, 3, 64, 131]))),
    st.sampled_from([torch.float32, torch.float64, torch.float16, torch.bfloat16]),
)
@pytest.mark.slow
def test_values_and_gradients_are_those_of_a_gathered_copy(device, backend, sizes, dtype):
    values, neighbours = random_input(device, *sizes, dtype=dtype)
    exact = values.detach().double().cpu().requires_grad_()
    found, expected = (
        neighbour_max(values, neighbours, backend=backend),
        gathered_max(exact, neighbours.cpu()),
    )
    assert found.dtype == dtype
    assert torch.equal(found.double().cpu(), expected)
    # Small integers add up exactly in every dtype.
    upstream = torch.randint(-3, 4, found.shape)
    found.backward(upstream.to(found))
    expected.backward(upstream.double())
    assert torch.equal(values.grad.double().cpu(), exact.grad)


@every_backend
def test_the_first_listed_wins_a_tie_and_nan_beats_all(device, backend):
    nan, inf = torch.nan, torch.inf
    values = torch.tensor([[[1, nan, -inf, 0], [1, inf, -inf, nan], [1, 5, -inf, nan]]], device=device)
    found = neighbour_max(
        values.requires_grad_(), torch.tensor([[[2, 0, 1]]], device=device), backend=backend
    )
    assert_close(found.cpu(), torch.tensor([[[1, nan, -inf, nan]]]), equal_nan=True)
    found.sum().backward()
    assert values.grad.tolist() == [[[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 1]]]


@every_backend
def test_strided_narrow_and_empty_input(device, backend):
    values, neighbours = random_input(device, channels=9, k=6)
    values, neighbours = values.mT, neighbours[..., ::2].int()
    assert torch.equal(neighbour_max(values, neighbours, backend=backend), gathered_max(values, neighbours))
    assert neighbour_max(values[:0], neighbours[:0], backend=backend).shape == (0, 5, 9)
    assert neighbour_max(values, neighbours[:, :0], backend=backend).shape == (2, 0, 9)


@every_backend
def test_second_derivatives(device, backend):
    values, neighbours = random_input(device, 1, 3, 2, 2, 2, torch.float64)
    assert torch.autograd.gradgradcheck(
        lambda x: neighbour_max(x, neighbours, backend=backend).square(), values, nondet_tol=1e-12
    )


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("index", [-1, 3])
def test_a_neighbour_out_of_range_is_an_error(backend, index):
    with pytest.raises((IndexError, RuntimeError), match=r"from 0 to N - 1|out of bounds"):
        neighbour_max(torch.zeros(1, 3, 2), torch.tensor([[[0, index]]]), backend=backend)


@pytest.mark.parametrize("shape", [(2, 5), (3, 5, 2), (2, 5, 0)])
def test_wrong_shapes_are_named(shape):
    with pytest.raises(ValueError, match=r"neighbours \(B, M, K\)"):
        neighbour_max(torch.zeros(2, 4, 3), torch.zeros(shape, dtype=torch.int64))


@pytest.mark.slow
def test_ops_pass_opcheck(device):
    values, neighbours = random_input(device)
    ops = torch.ops.desenat
    for backend in ("auto", "torch", "triton"):
        torch.library.opcheck(ops.neighbour_max.default, (values, neighbours, backend))
        maxima, winners = ops.neighbour_max(values.detach(), neighbours, backend)
        torch.library.opcheck(ops.neighbour_max_backward.default, (maxima, winners, 9, backend))
    torch.library.opcheck(ops.distinct_points.default, (values.detach(),))


@pytest.mark.slow
def test_kernels_compile_for_gpus_without_spills():
    from desenat_kernels.pooling import triton_kernels

    variants = []
    for channels, real in ((32, "*fp32"), (128, "*bf16")):
        types = dict.fromkeys(("values", "maxima", "upstream"), real)
        types |= dict.fromkeys(("size", "count", "channels", "k"), "i32")
        types |= {"neighbours": "*i64", "winners": "*i32", "gradient": "*fp32"}
        tile = dict(zip(("ROWS", "WIDTH"), triton_kernels.tile(channels), strict=True))
        variants += [(name, types, tile, triton_kernels.WARPS) for name in ("_forward", "_backward")]
    assert_compiles(triton_kernels.__name__, variants)


@given(st.integers(1, 60), st.integers(1, 4), st.sampled_from([torch.float32, torch.float64]))
def test_distinct_points_are_a_sorted_set(device, size, channels, dtype):
    points = torch.tensor([-2.5, -1e-30, -0.0, 0.0, 3.0], dtype=dtype)[torch.randint(5, (3, size, channels))]
    order, counts = distinct_points(points.to(device))
    for cloud, indices, count in zip(points, order.cpu(), counts.cpu(), strict=True):
        assert list(map(tuple, cloud[indices[:count]].tolist())) == sorted(set(map(tuple, cloud.tolist())))
        assert not indices[count:].any()
