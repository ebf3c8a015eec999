"""The conventional augmentation, which any method can have beside its own."""

from torch import Tensor

from desenat_integrations.augmentations.conventional import scale_and_shift


def augment(name: str, points: Tensor) -> Tensor:
    return scale_and_shift(points) if name == "scale_shift" else points
