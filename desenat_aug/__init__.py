"""DesenAT: drop the points that a model leans on, warp the rest, and distil the clean view into them."""

from desenat_aug.attribution import shapley_values

__all__ = ["shapley_values"]
