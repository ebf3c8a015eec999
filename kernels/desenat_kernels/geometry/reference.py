"""The searches in plain torch, for any device. `ops` states what an engine takes."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

# Distances held at one time, so that memory does not grow as B·M·N.
_PAIRS = 1 << 22


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    nearest = torch.full_like(planes[:, 0], inf)
    latest = torch.zeros_like(chosen[:, :1])
    for step in range(chosen.shape[1]):
        chosen[:, step : step + 1] = latest
        distances = _squared_distances(planes, planes.gather(2, latest[:, None].expand(-1, 3, -1)))
        nearest = torch.minimum(nearest, distances[:, 0]).scatter_(1, latest, -1.0)
        latest = nearest.argmax(dim=1, keepdim=True)


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    size = planes.shape[2]
    indices = torch.arange(size, device=planes.device)
    for distances, rows in _blocks(planes, centres, found):
        hits = torch.where(distances < limit, indices, size).topk(rows.shape[2], largest=False).values
        first = torch.where(hits[..., :1] < size, hits[..., :1], distances.argmin(dim=2, keepdim=True))
        rows.copy_(torch.where(hits < size, hits, first))


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    for distances, rows in _blocks(planes, queries, found):
        # `topk` would break ties in no stated way.
        rows.copy_(distances.argsort(dim=2, stable=True)[..., : rows.shape[2]])


def _blocks(planes: Tensor, queries: Tensor, found: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the distances of a few queries at a time, with their rows of `found`."""
    batch, _, size = planes.shape
    step = max(1, _PAIRS // (batch * size))
    for block, rows in zip(queries.split(step, dim=2), found.split(step, dim=1), strict=True):
        yield _squared_distances(planes, block), rows


def _squared_distances(planes: Tensor, queries: Tensor) -> Tensor:
    """`(B, C, N)` and `(B, C, M)` to `(B, M, N)`. NaN counts as infinitely far."""
    total = planes.new_zeros((planes.shape[0], queries.shape[2], planes.shape[2]))
    for channel in range(planes.shape[1]):
        difference = planes[:, channel, None, :] - queries[:, channel, :, None]
        total += difference.mul_(difference)
    return total.nan_to_num_(nan=inf, posinf=inf)
