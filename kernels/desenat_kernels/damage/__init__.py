from desenat_kernels.damage.op import damage_points
from desenat_kernels.damage.spec import KINDS, DamageOptions

__all__ = ["KINDS", "DamageOptions", "damage_points"]
