import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from desenat_kernels import mask_points
from desenat_kernels.masking import triton_kernels
from desenat_kernels.masking.op import gaussian_noise, mask_op, noise_op
from tests.kernels.ahead_of_time import assert_compiles

backends = pytest.mark.parametrize("backend", ["auto", "torch", "triton"])
AWKWARD = [0.0, -0.0, 1.0, -1.0, 1e-40, -1e-40, 0.5, 3e38, math.inf, -math.inf]


def by_sorting(scores, size, count, length, keep_highest):
    def rank(index):
        nan, value = math.isnan(scores[index]), 0 if math.isnan(scores[index]) else scores[index]
        return (-nan, -value, index) if keep_highest else (nan, value, index)

    kept = sorted(sorted(range(length), key=rank)[: min(count, length, size)])
    return [kept[slot % len(kept)] for slot in range(size)]


@backends
@given(
    data=st.data(),
    total=st.integers(1, 40),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.float16]),
    keep_highest=st.booleans(),
    values=st.sampled_from([AWKWARD, [*AWKWARD, math.nan, -math.nan], [i / 7 for i in range(-99, 99)]]),
    kind=st.sampled_from(["plain", "one count", "counts", "padded"]),
)
@pytest.mark.slow
def test_selects_as_a_stable_sort_does(device, backend, data, total, dtype, keep_highest, values, kind):
    rows = st.lists(st.lists(st.sampled_from(values), min_size=total, max_size=total), min_size=2, max_size=2)
    scores = torch.tensor(data.draw(rows), dtype=torch.float64).to(device, dtype)
    size, *drawn = (data.draw(st.integers(1, total)) for _ in range(5))
    counts = {"plain": [size] * 2, "one count": [drawn[0]] * 2}.get(kind, drawn[:2])
    lengths = drawn[2:] if kind == "padded" else [total] * 2
    points = torch.randn(2, total, 4, device=device)
    kept, indices = mask_points(
        points,
        scores,
        size,
        counts=None if kind == "plain" else torch.tensor(counts, device=device),
        lengths=torch.tensor(lengths, device=device) if kind == "padded" else None,
        keep_highest=keep_highest,
        backend=backend,
    )
    clouds = zip(scores.tolist(), counts, lengths, strict=True)
    assert indices.tolist() == [
        by_sorting(row, size, count, length, keep_highest) for row, count, length in clouds
    ]
    assert torch.equal(
        kept, torch.stack([cloud[chosen] for cloud, chosen in zip(points, indices, strict=True)])
    )


@backends
@pytest.mark.parametrize("total", [1024, 9001])
@pytest.mark.parametrize("levels", [5, 2**20])
def test_large_clouds_with_and_without_ties(device, backend, total, levels):
    scores = torch.randint(levels, (2, total), device=device).float() - 2
    size = total * 2 // 3
    _, indices = mask_points(torch.randn(2, total, 3, device=device), scores, size, backend=backend)
    assert indices.tolist() == [by_sorting(row, size, size, total, False) for row in scores.tolist()]


@pytest.mark.parametrize("levels", [1, 5, 2**20])
@pytest.mark.slow
def test_clouds_that_several_programs_share(device, levels):
    total = triton_kernels.MOST_POINTS_A_PROGRAM + 77
    scores = torch.randint(levels, (1, total), device=device).float() - 2
    points, matrix, noise = (torch.randn(1, rows, 3, device=device) for rows in (total, 3, 9000))
    kept, indices = mask_points(points, scores, 9000, matrix=matrix, noise=noise, backend="triton")
    assert indices.tolist() == [by_sorting(scores[0].tolist(), 9000, 9000, total, False)]
    assert_close(kept, points[:, indices[0]] @ matrix + noise)


@pytest.fixture
def small_parts(monkeypatch):
    """Split clouds as large ones are, into up to four parts of one or more blocks."""
    for name, value in {"MOST_POINTS_A_PROGRAM": 0, "PARTS": 4, "PART_BLOCK": 256}.items():
        monkeypatch.setattr(triton_kernels, name, value)


@pytest.mark.parametrize(
    ("dtype", "keep_highest", "total", "size", "counts", "lengths"),
    [
        (torch.float32, False, 1300, 1300, [1299, 1], [1300, 1300]),
        (torch.float32, True, 1300, 700, [40, 700], [1025, 3]),
        (torch.float64, False, 600, 590, [330, 590], [512, 600]),
        (torch.bfloat16, True, 257, 257, [100, 257], [257, 257]),
    ],
)
@pytest.mark.usefixtures("small_parts")
@pytest.mark.slow
def test_parts_with_awkward_scores_and_padding(device, dtype, keep_highest, total, size, counts, lengths):
    # Neighbours of 1 differ in their last bytes alone.
    near = 1 + torch.finfo(dtype).eps * torch.arange(300, dtype=torch.float64)
    values = torch.cat([near, torch.tensor([*AWKWARD, math.nan, -math.nan] * 20, dtype=torch.float64)])
    scores = values[torch.randint(len(values), (2, total))].to(device, dtype)
    points = torch.randn(2, total, 4, device=device)
    given = {"counts": torch.tensor(counts, device=device), "lengths": torch.tensor(lengths, device=device)}
    kept, indices = mask_points(points, scores, size, keep_highest=keep_highest, backend="triton", **given)
    clouds = zip(scores.tolist(), counts, lengths, strict=True)
    assert indices.tolist() == [by_sorting(row, size, *rest, keep_highest) for row, *rest in clouds]
    assert torch.equal(kept, points.gather(1, indices[..., None].expand(-1, -1, 4)))


@backends
@pytest.mark.parametrize("channels", [3, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_warps_and_gives_gradients(device, backend, channels, dtype):
    exact = torch.promote_types(dtype, torch.float32)
    points = torch.randn(3, channels, 50, device=device).to(dtype).mT.requires_grad_()
    matrix, noise = (torch.randn(3, n, 3, device=device, dtype=exact, requires_grad=True) for n in (3, 50))
    scores = torch.rand(50, device=device).expand(3, -1)
    counts = torch.tensor([30, 50, 27], device=device)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        ours, indices = mask_points(
            points, scores, 50, counts=counts, matrix=matrix, noise=noise, backend=backend
        )
    kept = points.double()[torch.arange(3, device=device)[:, None], indices]
    expected = torch.cat([kept[..., :3] @ matrix.double() + noise, kept[..., 3:]], dim=2).to(dtype)
    assert_close(ours, expected)
    upstream = torch.randn_like(expected)
    gradients = [torch.autograd.grad(out, (points, matrix, noise), upstream) for out in (ours, expected)]
    assert_close(*gradients, **({"atol": 0.03, "rtol": 0.02} if dtype == torch.bfloat16 else {}))


@pytest.mark.parametrize("wrong", ["counts", "lengths", "matrix", "noise"])
def test_a_cpu_refuses_too_few_values_rather_than_read_past_them(wrong):
    given = {"counts": torch.tensor([4] * 3), "lengths": torch.tensor([8] * 3)}
    given |= {"matrix": torch.rand(3, 3, 3), "noise": torch.rand(3, 5, 3)}
    with pytest.raises(RuntimeError, match="size"):
        mask_points(torch.rand(3, 9, 3), torch.rand(3, 9), 5, **given | {wrong: given[wrong][:2]})


@pytest.mark.parametrize("size", [1, 333, 1000])
def test_a_seed_gives_the_same_noise_in_each_engine(monkeypatch, size):
    seeds, levels = torch.tensor([0, 1, 2**31, 2**32 - 1]), torch.tensor([1.0, 0.03, 2, 0])
    ours = gaussian_noise(seeds, levels, size)
    monkeypatch.setenv("DESENAT_BACKEND", "torch")
    assert ours.shape == (4, size, 3)
    assert_close(ours, gaussian_noise(seeds, levels, size))
    torch.library.opcheck(noise_op, (seeds, levels, size))


def test_the_noise_is_normal_and_independent_even_of_neighbouring_seeds():
    noise = gaussian_noise(torch.arange(200), torch.ones(200), 2000).flatten(1).double()
    assert stats.kstest(noise.flatten(), "norm").pvalue > 0.01
    assert (noise.abs() > 4).sum().item() == pytest.approx(2 * stats.norm.sf(4) * noise.numel(), abs=27)
    # Between clouds, between neighbours in a row, and between the two numbers of a pair.
    for first, second in ((noise[1:], noise[:-1]), (noise[:, 1:], noise[:, :-1]), noise.chunk(2, 1)):
        for power in (1, 2):
            correlation = torch.stack([first.flatten(), second.flatten()]).pow(power).corrcoef()[0, 1]
            assert correlation.abs() < 4 / first.numel() ** 0.5


def test_alignment_and_size_do_not_reuse_the_wrong_kernel(device):
    storage = torch.randn(4000, device=device)
    for offset, total in [(0, 64), (1, 64), (0, 63), (0, 1), (0, 64)]:
        points = storage[offset : offset + 6 * total].view(2, total, 3)
        scores = storage[offset : offset + 2 * total].view(2, total)
        ours, theirs = (mask_points(points, scores, total // 2 + 1, backend=b) for b in ("triton", "torch"))
        assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.slow
def test_opcheck(device):
    points, matrix, noise = (torch.randn(2, n, 3, device=device, requires_grad=True) for n in (9, 3, 5))
    scores, counts = torch.rand(2, 9, device=device), torch.tensor([3, 4], device=device)
    torch.library.opcheck(mask_op, (points, scores, 5, counts, counts + 2, False, matrix, noise, "triton"))
    torch.library.opcheck(mask_op, (points, scores, 5, None, None, True, None, None, "triton"))
    torch.library.opcheck(mask_op, (points, scores, 5, counts, None, False, matrix, noise, "auto"))


@pytest.mark.slow
def test_compiles_ahead_of_time():
    types = {"counts": "*i64", "lengths": "*i64", "indices": "*i64", "total": "i32", "size": "i32"}
    variants = []
    for total, real, absent in [
        (1024, "*fp32", ("counts", "lengths")),
        (9001, "*bf16", ()),
        (9, "*fp64", ()),
    ]:
        block, copy_block, warps = triton_kernels.blocks(total)
        constants = {"CHANNELS": 3 if absent else 6, "KEEP_HIGHEST": not absent, "ONE_BLOCK": total <= block}
        constants |= {"BLOCK": block, "COPY_BLOCK": copy_block} | dict.fromkeys(absent)
        reals = dict.fromkeys(["points", "scores", "matrix", "noise", "out"], real)
        variants.append(("mask", types | reals, constants, warps))
        if total > 9:
            copied = {"CHANNELS": constants["CHANNELS"], "COPY_BLOCK": triton_kernels.GATHER_BLOCK}
            variants.append(("gather", types | reals, copied | dict.fromkeys(absent), 4))
    types |= {"histograms": "*i32"} | dict.fromkeys(["known", "parts", "span"], "i32")
    for real, digits, absent in [("*fp32", 4, ("counts", "lengths")), ("*fp64", 8, ())]:
        constants = {"KEEP_HIGHEST": not absent, "DIGITS": digits, "PARTS": triton_kernels.PARTS}
        constants |= {"BLOCK": triton_kernels.PART_BLOCK} | dict.fromkeys(absent)
        for name in ("count_digits", "compact"):
            variants.append((name, types | {"scores": real}, constants, triton_kernels.PART_WARPS))
    assert_compiles(triton_kernels.__name__, variants)


def test_more_than_2_to_the_31_elements(cuda):
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    points = torch.randn(2**17 + 1, 1024, 16, device=cuda, dtype=torch.float16)
    scores = torch.rand(points.shape[:2], device=cuda)
    kept, _ = mask_points(points, scores, 1024, counts=torch.full((len(points),), 700, device=cuda))
    alone, _ = mask_points(points[-1:], scores[-1:], 700, backend="torch")
    assert torch.equal(kept[-1:, :700], alone)


def test_second_gpu(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    points = torch.randn(2, 99, 3, device="cuda:1")
    assert_close(
        mask_points(points, points[..., 0], 9), mask_points(points, points[..., 0], 9, backend="torch")
    )
