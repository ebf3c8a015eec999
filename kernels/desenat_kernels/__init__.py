"""Tensors in, tensors out: each op has a plain-torch reference and a Triton kernel."""

from desenat_kernels.geometry import ball_query, farthest_point_sample, knn

__all__ = ["ball_query", "farthest_point_sample", "knn"]
