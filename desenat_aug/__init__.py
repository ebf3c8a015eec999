"""DesenAT: drop the points that a model leans on, warp the rest, and distil the clean view into them."""

from desenat_aug import functional
from desenat_aug.attribution import shapley_values
from desenat_aug.damage import RandomDamage
from desenat_aug.filter import ShapleyFilter
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.perturb import SpatialPerturb
from desenat_aug.wrapper import DesenAT, DesenATOutput, DesenATPlus

__version__ = "0.2.0"
__all__ = [
    "DesenAT",
    "DesenATOutput",
    "DesenATPlus",
    "GraphSelfDistillLoss",
    "RandomDamage",
    "ShapleyFilter",
    "SpatialPerturb",
    "functional",
    "shapley_values",
]
