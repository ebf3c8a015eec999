"""Scores from a model as it trains, for at most about one more forward pass.

Nothing here takes a gradient or waits for the device, so it compiles and replays as part of the step.
"""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from desenat_aug.attribution.estimators import marginal_gains
from desenat_aug.attribution.games import PooledGame, can_pool, is_pointwise
from desenat_aug.attribution.payoffs import Payoff, mean_over_points, of_class
from desenat_aug.attribution.regions import nearest
from desenat_aug.functional import shapley_filter
from desenat_aug.inference import Model, at_sources, check_logits, check_per_point, eval_mode
from desenat_aug.sampling import Sampler
from desenat_kernels import farthest_point_sample

_REGIONS = 32
# Features that the clean pass made anyway leave time for more pairs of permutations.
_PAIRS_WITH_SHARED_FEATURES = 3
# Features of single points are dear, and a few of a region's points have much the same maxima as all.
_POINTWISE_STEP = 4
_NEAR_THE_TOP = 0.5


def can_share_features(model: nn.Module) -> bool:
    """Whether the clean pass may be made in two steps, so that its local features serve the scores too.

    Not where that would skip a subclass's own `forward`, or build a feature for every point. Nor where a
    layer's own `train()` might change, between that pass and its backward, the weights that it used.
    """
    if any(type(module).train is not nn.Module.train for module in model.modules()):
        return False
    promisers: list[Any] = [kind for kind in type(model).__mro__ if "local_features" in vars(kind)]
    promised = getattr(promisers[0], "forward", None) if promisers else None
    return can_pool(model) and not is_pointwise(model) and getattr(model.forward, "__func__", 0) is promised


@torch.no_grad()
def online_scores(
    model: Any,
    points: Tensor,
    labels: Tensor,
    *,
    local: tuple[Tensor, Tensor] | None = None,
    call: Model | None = None,
    repeat: bool = False,
    channels_first: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    """`(B, N)` scores, of which only the order within a cloud has a meaning.

    `local` is `model.local_features(points)`, where the caller has it. `repeat`: the model needs N points.
    `call` gives the logits of a model that takes or returns more.
    """
    xyz = (points.mT if channels_first else points)[..., :3]
    count = _REGIONS if xyz.shape[1] >= _REGIONS else xyz.shape[1]
    pairs = 1 if local is None else _PAIRS_WITH_SHARED_FEATURES
    # Cells around farthest points cost less than median cuts, and a hierarchy has features on each.
    centres = xyz.gather(1, farthest_point_sample(xyz, count)[..., None].expand(-1, -1, 3))
    regions = nearest(xyz, centres)
    orders = Sampler(xyz, generator).uniform(len(xyz), pairs, count).argsort(dim=2)
    with eval_mode(model):
        if call is not None or not can_pool(model) or count == 1:
            keys = orders[:, 0].gather(1, regions).float()
            call = model if call is None else call
            return _weigh_halves(call, points, labels, keys, repeat, channels_first)
        if local is None:
            step = _POINTWISE_STEP if is_pointwise(model) else 1
            some = points[..., ::step] if channels_first else points[:, ::step]
            local = model.local_features(some.clone())
        features, positions = local
        payoff = Payoff(_probability, 0.0, torch.float32)
        homes = nearest(positions, centres)
        game = PooledGame(model.classify_pooled, features, homes, labels, payoff)
        return marginal_gains(game, orders, orders, 2).sum(1).gather(1, regions)


def _weigh_halves(
    model: Model, points: Tensor, labels: Tensor, keys: Tensor, repeat: bool, channels_first: bool
) -> Tensor:
    """Halve each cloud by random `keys`, and give the higher ones to the half that the model leans on.

    A classifier sees one half only, since one that samples a fixed number of centres pays in full for each.
    """

    def weigh(some_keys: Tensor) -> tuple[Tensor, Tensor]:
        mode: Literal["repeat", "shrink"] = "repeat" if repeat else "shrink"
        half, kept = shapley_filter(points, some_keys, 0.5, mode=mode, channels_first=channels_first)
        logits = model(half)
        if isinstance(logits, Tensor) and logits.dim() == 3:
            present = at_sources("labels", labels, kept, keys.shape[1])
            check_per_point("logits", logits, *kept.shape)
            return mean_over_points(logits.float().softmax(1), present, 0.0), logits
        return _probability(logits, labels), logits

    worth, logits = weigh(keys)
    # The low half is enough if the true class stays near the top, or if it beats the other at segmenting.
    enough = weigh(-keys)[0] if logits.dim() == 3 else _NEAR_THE_TOP * logits.float().softmax(1).amax(1)
    return keys.where((worth <= enough)[:, None], -keys)


def _probability(logits: Any, labels: Tensor) -> Tensor:
    """Of the true class."""
    check_logits(logits, len(labels))
    if not labels.is_floating_point():
        # An ignored label may be any number. A wrong one is for the loss to report.
        labels = labels.long().clamp(0, logits.shape[1] - 1).reshape(len(logits))
    return of_class(logits.float().softmax(1), labels)
