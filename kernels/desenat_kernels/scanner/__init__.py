"""The second stage of the damage: a simulated scanner. `damage.op` runs it."""

from torch import Tensor

from desenat_kernels.backend import dispatch


def first_copies(clouds: Tensor) -> Tensor:
    """`(B, N)` bools on the CPU: whether no earlier point of its cloud has the same xyz."""
    return dispatch("desenat_kernels.scanner", "first_copies", "auto", clouds.cpu())
