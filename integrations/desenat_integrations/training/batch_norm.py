"""BatchNorm's statistics after a run too short for them to converge."""

from collections.abc import Iterable

import torch

from desenat_integrations.training.methods import Batch, Method
from desenat_kernels.internals import AnyBatchNorm

# At the usual momentum, 0.9 ** steps of the statistics are still their first values, 0 and 1.
STEPS_TO_CONVERGE = 100


@torch.no_grad()
def measure_statistics(method: Method, batches: Iterable[Batch]) -> None:
    """Replace the running statistics by their mean over `batches`, in all the views that the method makes.

    Not torch's `update_bn`, which would also reset the layers that a model keeps frozen.
    """
    momenta = {
        norm: norm.momentum
        for norm in method.model.modules()
        if isinstance(norm, AnyBatchNorm) and norm.training and norm.track_running_stats
    }
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    for batch in batches:
        method(batch)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
