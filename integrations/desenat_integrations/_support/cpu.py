"""When the numba loops of the backbones and the augmentations apply."""

from importlib.util import find_spec

import torch
from torch import Tensor

from desenat_kernels.backend import forces_torch

_HAS_NUMBA = find_spec("numba") is not None


def has_shortcuts(x: Tensor) -> bool:
    """Whether `x` can take them. A compiler fuses plain torch by itself."""
    return (
        not torch.compiler.is_compiling()
        and _HAS_NUMBA
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and x.numel() > 0
        and not torch.is_autocast_enabled("cpu")
        and not forces_torch("auto")
    )
