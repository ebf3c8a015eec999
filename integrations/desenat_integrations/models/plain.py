"""Whether a shortcut may stand in for a module.

A shortcut reads weights without calling their module. That would skip a hook, an adapter such as LoRA, a
parametrisation or an unusual BatchNorm, so each of those makes it give way.
"""

from typing import Any

from torch import nn

from desenat_kernels.internals import is_watched


def is_plain(module: Any, kind: type[nn.Module]) -> bool:
    """Whether `module` is exactly a `kind`, as built, that nothing watches."""
    if type(module) is not kind or is_watched(module):
        return False
    if kind is nn.Linear:
        return type(module.weight) is nn.Parameter
    if kind is nn.BatchNorm1d:
        tracks = bool(module.track_running_stats) and module.running_mean is not None
        return (
            tracks and module.momentum is not None and module.weight is not None and module.bias is not None
        )
    return True


def is_rowwise(module: nn.Module) -> bool:
    """Whether running `module` on a few clouds at a time changes nothing, and goes unseen."""
    kind = type(module)
    known = kind in (nn.Linear, nn.BatchNorm1d, nn.Sequential, nn.LeakyReLU)
    return (
        not module.training and (known or kind.__module__.startswith(__package__)) and is_plain(module, kind)
    )
