"""One-to-one matchings at least total distance: exact on the CPU, or nearly so on any device."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from desenat_integrations._support.clouds import coordinates
from desenat_integrations._support.cpu import has_shortcuts
from desenat_integrations._support.extras import train_extra
from desenat_kernels.backend import numba_or_torch
from desenat_kernels.clouds import gather_points

Matching = Literal["exact", "approximate"]

_BLOCK = 32
_ROUNDS_PER_DOUBLING = 2


def align(clouds: Tensor, others: Tensor, chosen: Tensor, matching: Matching) -> Tensor:
    """Reorder `others` so that row i matches row i of `clouds`, at least for the `(B, 1)` `chosen` pairs."""
    xyz, other_xyz = coordinates(clouds.detach()), coordinates(others.detach())
    if matching == "exact":
        return gather_points(others, exact_matching(xyz, other_xyz, chosen))
    return gather_points(others, approximate_matching(xyz, other_xyz))


def exact_matching(xyz: Tensor, others: Tensor, chosen: Tensor) -> Tensor:
    """`(B, N)` indices into `others`, from SciPy. A pair that is not chosen is skipped."""
    with train_extra():
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

    first, second = xyz.cpu().numpy(), others.cpu().numpy()
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise ValueError("points must be finite to be matched, got NaN or infinity")
    matches = np.tile(np.arange(xyz.shape[1], dtype=np.int64), (len(xyz), 1))

    def solve(pair: int) -> None:
        matches[pair] = linear_sum_assignment(cdist(first[pair], second[pair]))[1]

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(solve, np.flatnonzero(chosen.cpu().numpy())))
    return torch.from_numpy(matches).to(xyz.device)


def approximate_matching(xyz: Tensor, others: Tensor) -> Tensor:
    """`(B, N)` indices into `others`, by rounds of exchanges between matched pairs.

    An exchange pays where two pairs' segments come close. So each round sorts the pairs by their midpoints
    along a new direction, and looks for exchanges only within runs of `_BLOCK` pairs.
    """

    def in_numba() -> Tensor:
        from desenat_integrations.augmentations import _matching_cpu

        return _exchange(xyz, others, _matching_cpu.argsort_rows, _matching_cpu.best_offers)

    in_torch = partial(_exchange, xyz, others, torch.argsort, _best_offers)
    return numba_or_torch(in_numba, in_torch) if has_shortcuts(xyz) else in_torch()


def _exchange(
    xyz: Tensor,
    others: Tensor,
    argsort_rows: Callable[[Tensor], Tensor],
    best_offers: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    batch, count, _ = xyz.shape
    blocks = math.ceil(count / _BLOCK)
    size = count // blocks
    slots = torch.arange(size, device=xyz.device)
    matches = torch.arange(count, device=xyz.device).repeat(batch, 1)
    # As (3, B, N) planes, the sums over xyz below read memory in order.
    planes, other_planes = xyz.movedim(2, 0).contiguous(), others.movedim(2, 0).contiguous()
    for direction in _directions(_ROUNDS_PER_DOUBLING * (count.bit_length() + 1), xyz)[..., None, None]:
        matched = other_planes.gather(2, matches.expand(3, -1, -1))
        # The last few pairs of an uneven count sit this round out.
        order = argsort_rows(((planes + matched) * direction).sum(0))[:, : blocks * size]
        members = order.expand(3, -1, -1)
        best = best_offers(
            planes.gather(2, members).view(3, batch, blocks, size),
            matched.gather(2, members).view(3, batch, blocks, size),
        )
        # Two pairs swap where each is the other's best offer.
        exchange = torch.where(best.gather(-1, best) == slots, best, slots)
        exchanged = matches.gather(1, order).view(batch, blocks, size).gather(2, exchange)
        matches.scatter_(1, order, exchanged.flatten(1))
    return matches


def _best_offers(planes: Tensor, matched: Tensor) -> Tensor:
    """Within each block, the pair with which each pair would best swap matches."""
    # Not cdist: on CUDA it is either slow or a matrix product, which may run in reduced precision.
    distances = (planes[..., :, None] - matched[..., None, :]).square_().sum(0).sqrt_()
    extra = distances - distances.diagonal(dim1=-2, dim2=-1)[..., None]
    return (extra + extra.mT).argmin(dim=-1)


def _directions(count: int, like: Tensor) -> Tensor:
    """Unit vectors over a hemisphere, each far from the one before (the plastic number's sequence)."""
    steps = torch.arange(count, device=like.device, dtype=like.dtype)
    height, turn = (steps * 0.7548777).frac(), steps * (0.5698403 * math.tau)
    radius = (1 - height.square()).sqrt()
    return torch.stack([radius * turn.cos(), radius * turn.sin(), height], dim=1)
