"""The maximum over neighbours in plain torch, one neighbour at a time."""

from torch import Tensor

from desenat_kernels.clouds import exact_dtype


def neighbour_max(values: Tensor, neighbours: Tensor) -> Tensor:
    # The gradient sums many rows, which half precision does badly.
    return values.to(exact_dtype(values)).gather(1, _winners(values.detach(), neighbours)).to(values.dtype)


def forward(values: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    winners = _winners(values, neighbours)
    return values.gather(1, winners), winners.int().contiguous()


def backward(upstream: Tensor, winners: Tensor, size: int) -> Tensor:
    exact = upstream.to(exact_dtype(upstream))
    gradient = exact.new_zeros(len(exact), size, exact.shape[2])
    return gradient.scatter_add(1, winners.long(), exact).to(upstream.dtype)


def _winners(values: Tensor, neighbours: Tensor) -> Tensor:
    first, *others = neighbours[..., None].expand(-1, -1, -1, values.shape[2]).unbind(2)
    winners, best = first, values.gather(1, first)
    for rows in others:
        value = values.gather(1, rows)
        wins = ~(value <= best) & ~best.isnan()
        winners, best = rows.where(wins, winners), value.where(wins, best)
    return winners
