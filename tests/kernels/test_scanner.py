"""The engines against the reference, value for value. tests/core/test_scanner.py says what they mean."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from desenat_aug import RandomDamage
from desenat_kernels.backend import dispatch
from desenat_kernels.damage import KINDS
from desenat_kernels.scanner.spec import SCANNER_KINDS
from desenat_kernels.scanner.triton_kernels import BLOCK, WARPS
from tests.kernels.ahead_of_time import assert_compiles

scan = partial(dispatch, "desenat_kernels.scanner", "scan")
EVERYTHING = {"up": "z", "normals": slice(4, 7), "mirror": True, "frame": True}


def arguments(points, chance, seed=0, **settings):
    damage = RandomDamage(chance, **{"kinds": SCANNER_KINDS} | settings)
    generator, (batch, total, channels) = torch.Generator().manual_seed(seed), points.shape
    sources = torch.randint(-1, total, (batch, total), generator=generator)
    seeds = torch.randint(2**32, (batch,), generator=generator)
    return points, sources, seeds, damage._options(channels).of(slice(len(KINDS), None))


def assert_matches_reference(points, backend, chance, seed=0, device="cpu", **settings):
    *tensors, options = arguments(points, chance, seed, **settings)
    found = scan(backend, *(tensor.to(device) for tensor in tensors), options)
    expected = scan("torch", *tensors, options)
    # On a GPU the strengths are float32, whatever the points are.
    assert_close(found, expected, atol=2e-5, rtol=1e-5, check_device=False)


def shells(batch, total, channels, dtype=torch.float64):
    """Hollow, as surfaces are, and away from the origin. The first cloud is mostly padding."""
    points = torch.randn(batch, total, channels, dtype=dtype, generator=torch.Generator().manual_seed(total))
    points[..., :3] = 3 * points[..., :3] / points[..., :3].norm(dim=2, keepdim=True) + 2
    points[0] = points[0, torch.arange(total) % (1 + total // 3)]
    return points


@given(
    st.integers(1, 9),
    st.integers(2, 600),
    st.sampled_from([0.3, 0.6, 1.0]),
    st.sampled_from("xyz"),
    st.booleans(),
    st.sampled_from([None, slice(4, 7)]),
    st.integers(0, 999),
)
def test_numba(batch, total, chance, up, frame, normals, seed):
    # In float64, where no rounding moves a point to another pixel.
    settings = {"up": up, "frame": frame, "mirror": seed % 2 == 0, "normals": normals}
    assert_matches_reference(shells(batch, total, 8), "auto", chance, seed, **settings)


def test_numba_at_the_greatest_strengths():
    kinds = {"ground": 0.5, "wall": 0.5, "neighbour": 1, "views": 8, "rings": 500, "cut": 1, "sparse": 2}
    assert_matches_reference(shells(60, 300, 3), "auto", 0.6, kinds=kinds)


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("shape", "dtype", "chance", "settings"),
    [
        ((3, 70, 3), torch.float32, 0.5, {}),
        ((1, 1, 3), torch.float32, 0.5, {}),
        ((8, BLOCK.value + 9, 8), torch.float64, 0.5, EVERYTHING),
    ],
)
@pytest.mark.slow
def test_triton(device, shape, dtype, chance, settings):
    assert_matches_reference(shells(*shape, dtype), "triton", chance, device=device, **settings)


@pytest.mark.parametrize("shape", [(256, 1024, 8), (4, 120_000, 8)])
def test_triton_at_full_size(cuda, shape):
    assert_matches_reference(shells(*shape), "triton", 0.5, device=cuda, **EVERYTHING)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", ["auto", "torch", pytest.param("triton", marks=pytest.mark.simulated)])
@pytest.mark.slow
def test_a_point_that_is_not_finite_stays_inside_its_buffers(device, backend):
    points = torch.rand(2, 80, 3, device=device)
    points[0, 3], points[0, 9, 1] = torch.nan, torch.inf
    damage = RandomDamage(1.0, kinds=["views", "rings", "cut", "sparse"], backend=backend)
    scanned, sources = damage(points, return_indices=True)
    assert 0 <= sources.min() <= sources.max() < 80
    assert scanned[1].isfinite().all()


@pytest.mark.slow
def test_compiles_ahead_of_time():
    types = dict.fromkeys(["batch", "total", "cells"], "i32")
    types |= dict.fromkeys(["chances", "strengths"], ["fp32"] * len(SCANNER_KINDS))
    inputs, outputs = ["*fp32", "*i64", "*i64", "*i32", "*fp32"], ["*fp32", "*i64", "*fp32"]
    constants = {"CHANNELS": 8, "UP": 1, "NORMALS": 4, "MIRROR": True, "FRAME": True}
    variants = [
        ("measure", types | {"tensors": ["*fp32", "*i32", "*fp32", "*i64"]}, {"CHANNELS": 8}, WARPS),
        ("scan_clouds", types | {"tensors": [*inputs, "*i64", "*fp32", "*i32", *outputs]}, constants, WARPS),
    ]
    assert_compiles("desenat_kernels.scanner.triton_kernels", variants)
