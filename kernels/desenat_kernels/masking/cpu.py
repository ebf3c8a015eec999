"""Selection on a CPU: a partition finds the cut in linear time, where the reference sorts."""

import numpy as np
import torch
from torch import Tensor

from desenat_kernels.clouds import exact_dtype
from desenat_kernels.masking import reference


@torch.library.custom_op("desenat::survivors_cpu", mutates_args=(), device_types="cpu")
def survivors(scores: Tensor, size: int, counts: Tensor | None, keep_highest: bool) -> Tensor:
    """`reference.survivors` of unpadded clouds."""
    batch, total = scores.shape
    count = size if counts is None else min(max(int(counts[0]), 1), size)
    if scores.isnan().any() or (counts is not None and (counts != counts[0]).any()):
        return reference.survivors(scores, size, counts, None, keep_highest)
    values = scores.detach().to(exact_dtype(scores)).numpy()
    if keep_highest:
        values = -values
    cut = np.partition(values, count - 1, axis=1)[:, count - 1, None]
    stays = values <= cut
    surplus = np.count_nonzero(stays, axis=1, keepdims=True) - count
    if surplus.any():
        # Among the scores at the cut, the last ones go.
        tied = values == cut
        seen = tied.cumsum(axis=1, dtype=np.int32)
        stays &= ~tied | (seen <= seen[:, -1:] - surplus)
    indices = np.flatnonzero(stays).reshape(batch, count) - total * np.arange(batch)[:, None]
    return torch.from_numpy(indices if count == size else indices.take(np.arange(size) % count, axis=1))


@survivors.register_fake
def _(scores: Tensor, size: int, counts: Tensor | None, keep_highest: bool) -> Tensor:
    return scores.new_empty((scores.shape[0], size), dtype=torch.int64)
