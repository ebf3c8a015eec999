"""The maximum over neighbours in plain torch, one neighbour at a time."""

import torch
from torch import Tensor

from desenat_kernels.clouds import exact_dtype


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    first, *others = neighbours[..., None].expand(-1, -1, -1, values.shape[2]).unbind(2)
    with torch.no_grad():
        winners, best = first, values.gather(1, first)
        for rows in others:
            value = values.gather(1, rows)
            wins = ~(value <= best) & ~best.isnan()
            winners, best = rows.where(wins, winners), value.where(wins, best)
    # The gradient sums many rows, which half precision does badly.
    return values.to(exact_dtype(values)).gather(1, winners).to(values.dtype)
