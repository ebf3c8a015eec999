"""The Triton searches against the plain-torch backend on the same GPU."""

from functools import partial

import pytest
import torch

from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_kernels import ball_query, farthest_point_sample, knn

SEARCHES = {
    "512 farthest points": lambda points, features: partial(farthest_point_sample, points, 512),
    "ball query, 512 centres, k 32": lambda points, features: partial(
        ball_query, points, points[:, :512], 0.2, 32
    ),
    "kNN, k 20": lambda points, features: partial(knn, points, points, 20),
    "kNN of 64 channels, k 20": lambda points, features: partial(knn, features, features, 20),
}


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_search(cuda, timed_on_gpu, search, backend):
    function = SEARCHES[search](synthetic_shapes(32).points.to(cuda), torch.randn(32, 1024, 64, device=cuda))
    variant = "ours" if backend == "triton" else "plain torch"
    timed_on_gpu(
        partial(function, backend=backend), case=f"GPU 32×1024, {search}", variant=variant, replay=False
    )
