"""Pointcept's flat batches: `coord` `(P, 3)`, `feat` `(P, C)`, and `offset` `(B,)`, the end of each scene.

Pointcept is not imported. These are tested on models with its interface, as its own need CUDA extensions.
"""

from desenat_integrations.adapters.pointcept.model import PointceptModel
from desenat_integrations.adapters.pointcept.view import PointceptView

__all__ = ["PointceptModel", "PointceptView"]
