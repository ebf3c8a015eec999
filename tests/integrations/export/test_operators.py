"""The ONNX forms of the kernels, against the originals."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from desenat_integrations.workflows.export.writing import to_onnx
from desenat_kernels import ball_query, farthest_point_sample, knn, neighbour_max
from desenat_kernels.geometry.distinct import distinct_points
from desenat_kernels.geometry.order import canonical_order

SIZE = 24


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, points):
        return self.function(points)


def exported(function, channels):
    graph = to_onnx(Calling(function), {"points": torch.rand(2, 30, channels)})
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return lambda points: session.run(None, {"points": points.numpy()})


def first(points):
    return points.index_select(1, torch.arange(SIZE))


def searches(points):
    points = first(points)
    cloud, centres = points[..., :4], points[:, :7, 4:8]
    return (
        *(farthest_point_sample(cloud, count) for count in (1, 10, SIZE + 5)),
        *(ball_query(cloud, centres, radius, k) for radius, k in ((0.1, 3), (0.5, 4), (0.75, SIZE + 2))),
        *(knn(cloud, centres, k) for k in (1, 3, SIZE + 3)),
        knn(points, points, 2),
        knn(cloud[:, 1:], centres, 2),
        neighbour_max(points, knn(points, points, 5)),
        *distinct_points(cloud),
        canonical_order(cloud),
    )


@pytest.fixture(scope="module")
def in_onnx():
    return exported(searches, 12)


@given(st.integers(0, 2**31), st.integers(1, 3), st.sampled_from([0, 1, 2, 4, 64]))
def test_the_searches_give_the_same_indices_among_ties_and_repeats(in_onnx, seed, batch, steps):
    torch.manual_seed(seed)
    points = ((torch.rand(batch, SIZE, 12) - 0.5) * steps).round() / max(steps, 1)
    for found, expected in zip(in_onnx(points), searches(points), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_hash_reads_every_bit_of_any_float(in_onnx):
    points = torch.randn(40, SIZE, 12) * 10.0 ** torch.randint(-44, 18, (40, SIZE, 12))
    np.testing.assert_array_equal(in_onnx(points)[-1], canonical_order(points[..., :4]))
