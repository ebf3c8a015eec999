"""When the numba loops of the backbones and the augmentations apply."""

import torch
from torch import Tensor

from desenat_kernels.backend import use_numba


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` can take them. A compiler fuses plain torch by itself."""
    return (
        use_numba("auto", x)
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
    )
