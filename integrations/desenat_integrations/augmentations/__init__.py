"""Our mix, and the augmentations that it is compared with, as batched modules for any training loop."""

from desenat_integrations.augmentations.mixes import PointCutMix, PointMixup, RegionMix, RSMix
from desenat_integrations.augmentations.wolf import PointWOLF, WOLFMix

__all__ = ["PointCutMix", "PointMixup", "PointWOLF", "RSMix", "RegionMix", "WOLFMix"]
