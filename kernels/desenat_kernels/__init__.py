"""Tensors in, tensors out: each op has a plain-torch reference and a Triton kernel."""

from desenat_kernels.distill import LossOptions, distill_loss
from desenat_kernels.geometry import ball_query, farthest_point_sample, knn
from desenat_kernels.masking import mask_points
from desenat_kernels.pooling import neighbour_max

__all__ = [
    "LossOptions",
    "ball_query",
    "distill_loss",
    "farthest_point_sample",
    "knn",
    "mask_points",
    "neighbour_max",
]
