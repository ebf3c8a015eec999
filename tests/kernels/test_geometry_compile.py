import pytest
import torch

from desenat_kernels import ball_query, farthest_point_sample, knn
from tests.kernels.ahead_of_time import assert_compiles

pytest.importorskip("triton")

from desenat_kernels.geometry import triton_kernels


@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.slow
def test_ops_pass_opcheck(device, backend):
    points = torch.rand(2, 5, 3, device=device)
    ops = torch.ops.desenat
    torch.library.opcheck(ops.farthest_point_sample.default, (points, 7, backend))
    torch.library.opcheck(ops.ball_query.default, (points, points[:, :2], 0.5, 7, backend))
    torch.library.opcheck(ops.knn.default, (points, points[:, :2], 2, backend))
    torch.library.opcheck(ops.canonical_order.default, (points,))


@pytest.mark.parametrize("backend", ["auto", "torch", "triton"])
@pytest.mark.slow
def test_one_graph_serves_every_size(device, backend):
    def search(points):
        centres = points[:, :4]
        return (
            farthest_point_sample(points, 4, backend=backend),
            ball_query(points, centres, 0.5, 3, order_independent=True, backend=backend),
            knn(points, centres, 2, backend=backend),
        )

    torch.compiler.reset()
    compiled = torch.compile(search, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (20, 33, 16):
        points = torch.rand(2, size, 3, device=device)
        with torch.compiler.set_stance("default" if size == 20 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(points), search(points))


@pytest.mark.slow
def test_kernels_compile_for_gpus_without_spills():
    types = dict.fromkeys(("planes", "centres", "queries", "scratch"), "*fp32")
    types |= dict.fromkeys(("size", "count", "k", "channels"), "i32")
    types |= {"chosen": "*i64", "found": "*i64", "limit": "fp32"}
    launches = [
        ("_sample_resident", triton_kernels.resident_settings(1024)),
        ("_sample_resident", triton_kernels.resident_settings(8192)),
        ("_sample_streamed", triton_kernels.STREAMED_SETTINGS),
        ("_ball_query", triton_kernels.BALL_SETTINGS),
        ("_knn", triton_kernels.knn_settings(20)),
    ]
    variants = [
        (name, types, {key: value for key, value in settings.items() if key.isupper()}, settings["num_warps"])
        for name, settings in launches
    ]
    assert_compiles(triton_kernels.__name__, variants)


def test_a_new_size_compiles_no_kernel(cuda):
    import triton

    def search(size):
        points = torch.rand(2, size, 3, device=cuda)
        return farthest_point_sample(points, size), ball_query(points, points, 0.2, 8), knn(points, points, 8)

    search(1024)
    compiled = []
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.jit_post_compile_hook = lambda **details: compiled.append(details["repr"])
        for size in (1, 17, 512, 777):
            search(size)
    assert compiled == []


def test_the_result_is_on_the_second_gpu(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    points = torch.rand(2, 100, 3)
    found = knn(points.to("cuda:1"), points.to("cuda:1"), 4)
    assert found.device == torch.device("cuda:1")
    assert torch.equal(found.cpu(), knn(points, points, 4))


def test_more_than_2_to_the_31_elements(cuda):
    if torch.cuda.mem_get_info()[0] < 32e9:
        pytest.skip("needs 32 GB of GPU memory")
    points = torch.rand(2**31 // (3 * 1024) + 2, 1024, 3, device=cuda)
    for search in (
        lambda clouds: farthest_point_sample(clouds, 4),
        lambda clouds: ball_query(clouds, clouds[:, :2], 0.3, 4),
        lambda clouds: knn(clouds, clouds[:, :2], 4),
    ):
        assert torch.equal(search(points)[-1:], search(points[-1:]))
