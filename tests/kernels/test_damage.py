"""The engines against the reference, value for value. tests/core/test_damage.py says what the values mean."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from desenat_aug import RandomDamage
from desenat_kernels.damage import KINDS, damage_points
from desenat_kernels.damage.op import damage_op
from desenat_kernels.damage.triton_kernels import BLOCK, WARPS
from tests.kernels.ahead_of_time import assert_compiles

N = BLOCK.value + 9


def assert_matches_reference(points, backend, chance, seed=0, **settings):
    options = RandomDamage(chance, **{"kinds": KINDS} | settings)._options(points.shape[2])
    seeds = torch.randint(2**32, points.shape[:1], generator=torch.Generator().manual_seed(seed))
    damaged, sources, _ = damage_points(points, seeds.to(points.device), options, backend=backend)
    expected, expected_sources, _ = damage_points(points.cpu(), seeds, options, backend="torch")
    assert torch.equal(sources.cpu(), expected_sources)
    # On a GPU the strengths are float32, whatever the points are.
    assert_close(damaged.cpu(), expected, atol=2e-5, rtol=1e-5)


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 400), st.integers(7, 8)),
    st.sampled_from([0.2, 0.5, 1.0]),
    st.sampled_from("xyz"),
    st.booleans(),
    st.sampled_from([None, slice(3, 6), slice(4, 7)]),
    st.integers(0, 999),
)
def test_numba(shape, chance, up, normalized, normals, seed):
    # In float64, where no rounding swaps two points of a sweep.
    points = torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) / 3 + 2
    assert_matches_reference(points, "auto", chance, seed, up=up, normalized=normalized, normals=normals)


def test_numba_in_float32_on_strided_points_with_repeats():
    assert_matches_reference(torch.rand(30, 3, 40).repeat(1, 1, 2).mT, "auto", 0.5)


def test_numba_at_the_greatest_strengths():
    kinds = {"shear": 0.7, "rotate": 180, "holes": 1, "thin": 1, "clumps": 1, "scatter": 1, "one_sided": 0}
    assert_matches_reference(torch.rand(60, 64, 3, dtype=torch.float64), "auto", 0.8, kinds=kinds)


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("shape", "dtype", "chance", "settings"),
    [
        ((5, 70, 3), torch.float32, 0.5, {}),
        ((1, 1, 3), torch.float32, 1.0, {"up": "x"}),
        (
            (2, N, 8),
            torch.float64,
            1.0,
            {"up": "z", "normalized": False, "normals": slice(4, 7)},
        ),
    ],
)
@pytest.mark.slow
def test_triton(device, shape, dtype, chance, settings):
    points = (torch.randn(shape, dtype=dtype) / 3 + 0.5).to(device)
    assert_matches_reference(points, "triton", chance, **settings)


@pytest.mark.parametrize("shape", [(256, 1024, 6), (2, 120_000, 6)])
def test_triton_at_full_size(cuda, shape):
    # Without the kinds in which a last bit decides a point's place: among so many points, one would.
    kinds = set(KINDS) - {"sweep", "holes", "one_sided"}
    assert_matches_reference(torch.rand(shape).to(cuda), "triton", 0.7, kinds=kinds, normals=slice(3, 6))


def test_tritons_depth_buffer_at_full_size(cuda):
    points = torch.rand(4, 120_000, 3, dtype=torch.float64).to(cuda)
    assert_matches_reference(points, "triton", 1.0, kinds={"one_sided": 0.125, "holes": 0.5})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["auto", "torch", "triton"])
def test_points_that_are_not_finite_give_sources_within_the_cloud(device, backend):
    points = torch.rand(1, 80, 3, device=device)
    points[0, 3], points[0, 9, 1] = torch.nan, torch.inf
    damage = RandomDamage(1.0, kinds=["sweep", "holes", "one_sided"], backend=backend)
    damaged, sources = damage(points, return_indices=True)
    assert_close(damaged[0], points[0, sources[0]], equal_nan=True)


def test_triton_does_not_fall_back_for_a_gradient(device):
    with pytest.raises(ValueError, match="gives the points no gradient"):
        RandomDamage(backend="triton")(torch.rand(2, 9, 3, device=device, requires_grad=True))


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("damage", [RandomDamage(0.5), RandomDamage.preset("scans")])
def test_the_op_is_registered_rightly(device, backend, damage):
    inputs = torch.rand(2, 3, 9, device=device).mT, torch.arange(2, device=device)
    torch.library.opcheck(damage_op, (*inputs, backend, *damage._options(3)))


@pytest.mark.slow
def test_compiles_ahead_of_time():
    types = dict.fromkeys(["batch", "total", "side"], "i32")
    types |= dict.fromkeys(["chances", "strengths"], ["fp32"] * len(KINDS))
    first = ["*fp32", "*i64", "*fp32", "*fp32", "*i32", "*i32", "*fp32"]
    second = ["*fp32", "*i64", "*fp32", "*i64", "*i32", "*fp32", "*i64"]
    # These constants leave no line of either kernel out.
    constants = {"CHANNELS": 8, "NORMALS": 4}
    variants = [
        ("prepare", types | {"tensors": first}, constants | {"UP": 1, "NORMALIZED": False}, WARPS),
        ("fill", types | {"tensors": second}, constants, WARPS),
    ]
    assert_compiles("desenat_kernels.damage.triton_kernels", variants)
