"""The worth of parts of a few clouds: from the model itself, or from its features before a max-pool.

Both games answer one question. Given `(B, T, N)` ranks from 0 to R - 1, which are T orders of each cloud's
regions, what are the points before each of the R - 1 cuts worth, and (with two `sides`) the points after it?
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from desenat_aug._inference import Model
from desenat_aug.attribution.payoffs import Payoff
from desenat_aug.attribution.regions import region_sums


class Game:
    def __init__(self, outputs: Any, labels: Tensor, payoff: Payoff) -> None:
        payoff.check_labels(outputs, labels)
        self.labels, self.payoff = labels, payoff
        self.whole = payoff(outputs, labels)
        self.empty = payoff.of_nothing(outputs)

    def cuts(self, ranks: Tensor, count: int, sides: int) -> Tensor:
        """Return `(B, T, sides, count - 1)`."""
        raise NotImplementedError


class ModelGame(Game):
    """Runs the model on every coalition. Coalitions of one size share calls, whichever cloud they are of."""

    def __init__(
        self,
        model: Model,
        clouds: Tensor,
        labels: Tensor,
        payoff: Payoff,
        repeat: bool,
        point_labels: bool,
        batch_size: int,
    ) -> None:
        super().__init__(model(clouds.clone()), labels, payoff)
        self.model, self.clouds = model, clouds
        self.repeat, self.point_labels, self.batch_size = repeat, point_labels, batch_size

    def cuts(self, ranks: Tensor, count: int, sides: int) -> Tensor:
        size = ranks.shape[2]
        before = region_sums(torch.ones_like(ranks), ranks, count).cumsum(2)[..., :-1]
        sizes = torch.stack([before, size - before][:sides], dim=2)
        lengths, order = ((sizes > 0) * size if self.repeat else sizes).flatten().sort(stable=True)
        coalitions = torch.cartesian_prod(*(torch.arange(n, device=ranks.device) for n in sizes.shape))[order]
        worth = self.whole.new_full(order.shape, self.empty)
        # The one wait for the device; the calls below queue up behind one another.
        distinct, repeats = torch.stack(lengths.unique_consecutive(return_counts=True)).tolist()
        for length, group, places in zip(
            distinct, coalitions.split(repeats), order.split(repeats), strict=True
        ):
            if length == 0:
                continue
            for rows, place in zip(group.split(self.batch_size), places.split(self.batch_size), strict=True):
                cloud, walk, side, cut = rows.unbind(1)
                present = (ranks[cloud, walk] > cut[:, None]) == side[:, None].bool()
                worth[place] = self._worth(cloud, present, length)
        return worth.view_as(sizes)

    def _worth(self, cloud: Tensor, present: Tensor, length: int) -> Tensor:
        seen = present.cumsum(1)
        wanted = torch.arange(length, device=seen.device) % seen[:, -1:]
        kept = cloud[:, None], torch.searchsorted(seen, wanted, right=True)
        return self.payoff(self.model(self.clouds[kept]), self.labels[kept if self.point_labels else cloud])


class PooledGame(Game):
    """Runs only the head on a coalition, with the largest of the `(B, M, D)` features that lie on its points.

    `homes`, `(B, M)`, says on which point each lies; with `None`, each has its own.
    """

    def __init__(self, head: Model, features: Tensor, homes: Tensor | None, labels: Tensor, payoff: Payoff) -> None:
        super().__init__(head(features.amax(1)), labels, payoff)
        self.head, self.features, self.homes = head, features.contiguous(), homes

    def cuts(self, ranks: Tensor, count: int, sides: int) -> Tensor:
        batch, walks, _ = ranks.shape
        if self.homes is not None:
            ranks = ranks.gather(2, self.homes[:, None].expand(-1, walks, -1))
        rows = self.features.flatten(0, 1)
        slots = ranks + count * torch.arange(batch, device=ranks.device)[:, None, None]
        largest = rows.new_full((walks, batch * count, rows.shape[1]), -torch.inf)
        for walk in range(walks):
            largest[walk].scatter_reduce_(0, slots[:, walk].reshape(-1, 1).expand_as(rows), rows, "amax")
        largest = largest.unflatten(1, (batch, count)).transpose(0, 1)
        # The far side is taken backwards, so that both are running maxima.
        pooled = torch.stack([largest[:, :, :-1], largest[:, :, 1:].flip(2)][:sides], dim=2)
        pooled = _running_maxima(pooled)
        vacant = pooled[..., :1] == -torch.inf
        labels = self.labels.repeat_interleave(walks * sides * (count - 1), dim=0)
        worth = self.payoff(self.head(pooled.nan_to_num_(neginf=0).flatten(0, 3)), labels)
        worth = worth.view(pooled.shape[:4]).masked_fill(vacant[..., 0], self.empty)
        return torch.cat([worth[:, :, :1], worth[:, :, 1:].flip(3)], dim=2)


def _running_maxima(rows: Tensor) -> Tensor:
    """Along the last axis but one, which may be overwritten. On a CPU the loop is far quicker than `cummax`."""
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
    if not (
        isinstance(promised, Tensor) and isinstance(answered, Tensor) and promised.shape == answered.shape
    ):
        return False
    return torch.allclose(promised, answered, rtol=1e-4, atol=1e-5)


def is_pointwise(model: Any) -> bool:
    """Whether row i of the model's local features depends on point i alone."""
    return getattr(model, "pointwise", False)


def can_pool(model: Any) -> bool:
    """Whether the model's answer is `classify_pooled(local_features(points)[0].amax(1))`."""
    return hasattr(model, "local_features") and hasattr(model, "classify_pooled")
