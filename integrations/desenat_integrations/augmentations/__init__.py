"""Our mix, and the augmentations that it is compared with, as batched modules for any training loop."""

from desenat_integrations.augmentations.matched import PointCutMix, PointMixup
from desenat_integrations.augmentations.regions import RegionMix
from desenat_integrations.augmentations.rsmix import RSMix
from desenat_integrations.augmentations.wolf import PointWOLF, WOLFMix

__all__ = ["PointCutMix", "PointMixup", "PointWOLF", "RSMix", "RegionMix", "WOLFMix"]
