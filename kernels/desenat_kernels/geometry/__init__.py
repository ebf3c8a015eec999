"""Sampling and neighbour search. Every backend returns the same int64 indices."""

from desenat_kernels.geometry.ops import ball_query, farthest_point_sample, knn

__all__ = ["ball_query", "farthest_point_sample", "knn"]
