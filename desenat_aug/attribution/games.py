"""The worth of parts of a few clouds: from the model itself, or from its features before a max-pool.

Both games answer one question. Given `(B, T, N)` ranks from 0 to R - 1, which are T orders of each cloud's
regions, what are the points below rank 0, 1, ..., R worth, and (with two `sides`) all the other points?
`cuts` gives that as `(B, T, sides, R + 1)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from desenat_aug.attribution.payoffs import Payoff
from desenat_aug.attribution.regions import region_sums
from desenat_aug.calling import Inputs, map_inputs
from desenat_aug.inference import Model


@dataclass
class ModelGame:
    """Runs the model on every coalition. Coalitions of one size share calls, whichever cloud they are of."""

    model: Callable[[Tensor, Inputs], Any]
    clouds: Tensor
    labels: Tensor
    inputs: Inputs
    payoff: Payoff
    repeat: bool
    batch_size: int

    def __post_init__(self) -> None:
        outputs = self.model(self.clouds.clone(), self.inputs)
        self.payoff.check_labels(outputs, self.labels)
        self.whole, self.empty = self.payoff(outputs, self.labels), self.payoff.of_nothing(outputs)

    def cuts(self, ranks: Tensor, count: int, sides: int) -> Tensor:
        size = ranks.shape[2]
        before = region_sums(torch.ones_like(ranks), ranks + 1, count + 1).cumsum(2)
        sizes = torch.stack([before, size - before][:sides], dim=2)
        worth = self.whole[:, None, None, None].where(sizes == size, self.empty).flatten()
        # No points and all points are known already: length 0 marks both.
        unknown = sizes % size
        lengths, order = ((unknown > 0) * size if self.repeat else unknown).flatten().sort(stable=True)
        coalitions = torch.cartesian_prod(*(torch.arange(n, device=ranks.device) for n in sizes.shape))
        # The one wait for the device; the calls below queue up behind one another.
        distinct, repeats = torch.stack(lengths.unique_consecutive(return_counts=True)).tolist()
        for length, places in zip(distinct, order.split(repeats), strict=True):
            for place in places.split(self.batch_size) if length else ():
                cloud, walk, side, cut = coalitions[place].unbind(1)
                present = (ranks[cloud, walk] >= cut[:, None]) == side[:, None].bool()
                worth[place] = self._worth(cloud, present, length)
        return worth.view_as(sizes)

    def _worth(self, cloud: Tensor, present: Tensor, length: int) -> Tensor:
        size = present.shape[1]
        seen, places = present.cumsum(1), torch.arange(size, device=present.device)
        # Present points go to columns 1, 2, ... in their order, and absent ones to column 0.
        kept = seen.new_empty(len(cloud), size + 1).scatter_(1, seen * present, places.expand_as(seen))[:, 1:]
        kept = kept.gather(1, places % seen[:, -1:]) if self.repeat else kept[:, :length]
        rows = (kept + size * cloud[:, None]).flatten()
        points = self.clouds.flatten(0, 1).index_select(0, rows).unflatten(0, kept.shape)
        labels = self.labels[cloud[:, None], kept] if self.payoff.per_point else self.labels[cloud]
        return self.payoff(self.model(points, map_inputs(self.inputs, itemgetter(cloud))), labels)


@dataclass
class PooledGame:
    """Runs only the head on a coalition, with the largest of the features that lie on its points.

    `homes`, `(B, M)`, says on which point each of the `(B, M, D)` features lies. With `None`, on its own.
    """

    head: Model
    features: Tensor
    homes: Tensor | None
    labels: Tensor
    payoff: Payoff

    def cuts(self, ranks: Tensor, count: int, sides: int) -> Tensor:
        walks = ranks.shape[1]
        if self.homes is not None:
            ranks = ranks.gather(2, self.homes[:, None].expand(-1, walks, -1))
        largest = _region_maxima(self.features, ranks, count)
        # The far side is taken backwards, so that both are running maxima.
        pooled = _running_maxima(torch.stack([largest, largest.flip(2)][:sides], dim=2))
        vacant = pooled[..., 0] == -torch.inf
        outputs = self.head(pooled.nan_to_num_(nan=torch.nan, neginf=0).flatten(0, 3))
        labels = self.labels.repeat_interleave(walks * sides * count, dim=0)
        self.payoff.check_labels(outputs, labels)
        empty = self.payoff.of_nothing(outputs)
        worth = self.payoff(outputs, labels).view_as(vacant).masked_fill(vacant, empty)
        worth = torch.nn.functional.pad(worth, (1, 0), value=empty)
        return torch.cat([worth[:, :, :1], worth[:, :, 1:].flip(3)], dim=2)


Game = ModelGame | PooledGame


def _region_maxima(features: Tensor, ranks: Tensor, count: int) -> Tensor:
    """The largest of `(B, M, D)` features at each of their `(B, T, M)` ranks, `(B, T, count, D)`."""
    batch, walks, _ = ranks.shape
    rows = features.flatten(0, 1).contiguous()
    slots = ranks + count * torch.arange(batch, device=ranks.device)[:, None, None]
    largest = rows.new_full((walks, batch * count, rows.shape[1]), -torch.inf)
    for walk in range(walks):
        largest[walk].scatter_reduce_(0, slots[:, walk].reshape(-1, 1).expand_as(rows), rows, "amax")
    return largest.unflatten(1, (batch, count)).transpose(0, 1)


def _running_maxima(rows: Tensor) -> Tensor:
    """Along the last axis but one, perhaps in place. On a CPU the loop is far quicker than `cummax`."""
    if not rows.is_cpu or torch.compiler.is_compiling():
        return rows.cummax(-2).values
    for before, row in pairwise(rows.unbind(-2)):
        row.clamp_(min=before)
    return rows


def pools_exactly(model: Any, sample: Tensor) -> bool:
    """Whether a model says that it max-pools features of single points, and answers so on a small sample.

    A subclass with its own `forward`, or a hook, inherits that promise without keeping it.
    """
    if not (can_pool(model) and is_pointwise(model)):
        return False
    promised = model.classify_pooled(model.local_features(sample.clone())[0].amax(1))
    answered = model(sample.clone())
    alike = isinstance(promised, Tensor) and isinstance(answered, Tensor) and promised.shape == answered.shape
    return alike and torch.allclose(promised, answered, rtol=1e-4, atol=1e-5)


def is_pointwise(model: Any) -> bool:
    """Whether row i of the model's local features depends on point i alone."""
    return getattr(model, "pointwise", False)


def can_pool(model: Any) -> bool:
    """Whether the model's answer is `classify_pooled(local_features(points)[0].amax(1))`."""
    return hasattr(model, "local_features") and hasattr(model, "classify_pooled")
