"""Which real sizes a model takes into account."""

from typing import Any

# A radius this many times beyond those of training is in another unit, or of no known class.
_FAR = 2.5


def is_usual(radius: Any, least: float, most: float) -> Any:
    """For a number or a tensor, and a model that trained on radii from `least` to `most`."""
    return (radius >= least / _FAR) & (radius <= most * _FAR)
