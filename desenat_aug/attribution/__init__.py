"""Which points a model leans on."""

from desenat_aug.attribution.shapley import shapley_values

__all__ = ["shapley_values"]
