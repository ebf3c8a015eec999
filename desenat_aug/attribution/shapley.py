"""Shapley values of points: the arguments, and the loop over a few clouds at a time."""

import sys
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Literal

import torch
from torch import Tensor

from desenat_aug.attribution.estimators import MOST_EXACT_PLAYERS, exact_values, sampled_values
from desenat_aug.attribution.games import Game, ModelGame, PooledGame, can_pool, is_pointwise, pools_exactly
from desenat_aug.attribution.payoffs import Payoff, PayoffRule
from desenat_aug.attribution.regions import nearest, renumber_regions, split_regions
from desenat_aug.calling import Inputs, call_model, check_inputs, map_inputs
from desenat_aug.inference import check_repeatable, eval_mode
from desenat_kernels import checks
from desenat_kernels.clouds import exact_dtype


@torch.no_grad()
def shapley_values(
    model: Callable[..., Any],
    points: Tensor,
    labels: Tensor,
    *,
    regions: int | Tensor | None = 32,
    permutations: int | Literal["exact"] = 2,
    payoff: PayoffRule = "probability",
    removal: Literal["drop", "repeat"] = "drop",
    turn: bool = True,
    shortcut: Literal["auto", "always", "never"] = "auto",
    empty_payoff: float | None = None,
    point_labels: bool = False,
    inputs: Inputs = None,
    batch_size: int = 64,
    channels_first: bool = False,
    generator: torch.Generator | None = None,
    progress: bool = False,
) -> Tensor:
    """Score each point by what it adds to the model's payoff for the true class.

    Regions of a cloud are the players, and a region's value is shared equally among its points. A cloud's
    values add up to the payoff of the whole cloud less that of no points.

    A fixed player that never changes the payoff gets 0. Interchangeable players get equal values with
    `permutations="exact"`, and otherwise only on average.

    Args:
        model: maps points to `(B, C)` logits. A module is put in eval mode, and afterwards back.
        points: `(B, N, 3+F)`, on the model's device.
        labels: `(B,)` or `(B, 1)` class indices, or `(B, C)` probabilities.
        regions: how many regions of equal size to cut, a `(B, N)` tensor of region numbers, or `None` to
            make every point a player.
        permutations: how many orders of the regions to sample, in pairs of an order and its reverse.
            `"exact"` enumerates a game of up to 16 players.
        payoff: the true class's `"probability"` or `"logit"`, or a function from the model's outputs and
            the labels, both of any shape, to one number a cloud.
        removal: `"drop"` takes absent points out. `"repeat"` fills up to N with the present ones.
        turn: with a count of regions, cut along other axes for each further pair of permutations, which
            gives finer scores than any one partition.
        shortcut: run only the head on each coalition, for a model with `local_features` and
            `classify_pooled`. `"auto"` does so where that is exact, `"always"` also where it approximates.
        empty_payoff: what no points are worth. By default 1/C as a probability, and otherwise 0.
        point_labels: the labels are `(B, N)` and the logits `(B, C, N)`. The payoff is then its mean over the
            points present, without those whose label is outside 0 to C - 1. A payoff function gets the
            labels of the points present, which may be `(B, N, ...)`.
        inputs: what the model takes after the points, such as `(B,)` categories: a tensor, a tuple, or a
            mapping of keyword arguments. Each tensor has a row for each cloud.
        batch_size: clouds in one call of the model. It bounds the memory used.
        channels_first: `points` and the model's input are `(B, 3+F, N)`.
        generator: the source of the permutations.
        progress: count finished clouds on standard error.

    Returns:
        `(B, N)` values, float32 (float64 for such points), without gradients.

    Example:
        >>> largest_x = lambda points: points[..., :1].amax(1)
        >>> points = torch.tensor([[[1.0, 0, 0], [2, 0, 0], [3, 0, 0]]])
        >>> shapley_values(largest_x, points, torch.tensor([0]), permutations="exact", payoff="logit")
        tensor([[0.3333, 0.8333, 1.8333]])
    """
    clouds = checks.check_points(points, channels_first=channels_first)
    labels = _check_labels(labels, clouds, payoff, point_labels)
    check_inputs(inputs, len(clouds))
    checks.check_choice("removal", removal, ("drop", "repeat"))
    checks.check_choice("shortcut", shortcut, ("auto", "always", "never"))
    checks.check_count("batch_size", batch_size)
    if permutations != "exact":
        checks.check_count('permutations, unless "exact",', permutations)
    plain = not point_labels and inputs is None
    if shortcut == "always" and not (plain and can_pool(model)):
        raise ValueError(
            'shortcut="always" needs one label a cloud, and a model with local_features and classify_pooled '
            "that takes points alone"
        )
    count = _count_players(regions, clouds, batch_size)
    if permutations == "exact" and count > MOST_EXACT_PLAYERS:
        raise ValueError(f'permutations="exact" takes at most {MOST_EXACT_PLAYERS} regions, got {count}')
    values = clouds.new_empty(clouds.shape[:2], dtype=exact_dtype(clouds))
    if len(clouds) == 0:
        return values
    pooling: Any = model
    rule = Payoff(payoff, empty_payoff, values.dtype, point_labels)

    def laid_out(some: Tensor) -> Tensor:
        return some.transpose(1, 2).contiguous() if channels_first else some

    def run(some: Tensor, some_inputs: Inputs) -> Any:
        return call_model(model, laid_out(some), some_inputs)

    with eval_mode(model):
        first = slice(batch_size)
        check_repeatable(model, laid_out(clouds[first]).clone(), map_inputs(inputs, itemgetter(first)))
        pooled = shortcut == "always" or (
            shortcut == "auto" and plain and pools_exactly(model, laid_out(clouds[:1, :16]))
        )
        for start in range(0, len(clouds), batch_size):
            rows = slice(start, start + batch_size)
            some = clouds[rows]
            if not some[..., :3].isfinite().all():
                raise ValueError("points must have finite coordinates, got NaN or infinity")
            game: Game
            if pooled:
                features, positions = pooling.local_features(laid_out(some).clone())
                homes = None if is_pointwise(model) else nearest(positions, some)
                game = PooledGame(pooling.classify_pooled, features, homes, labels[rows], rule)
            else:
                further, repeat = map_inputs(inputs, itemgetter(rows)), removal == "repeat"
                game = ModelGame(run, some.contiguous(), labels[rows], further, rule, repeat, batch_size)
            fixed: Tensor | None
            if isinstance(regions, Tensor):
                fixed = renumber_regions(regions[rows])
            elif count == some.shape[1]:
                fixed = torch.arange(count, device=some.device).expand(len(some), -1)
            else:
                fixed = None if turn and permutations != "exact" else split_regions(some, count)
            step = batch_size // len(some)
            if permutations == "exact":
                assert fixed is not None
                values[rows] = exact_values(game, fixed, count, step)
            else:
                values[rows] = sampled_values(game, some, fixed, count, permutations, step, generator)
            if progress:
                done, total = start + len(some), len(clouds)
                line = f"\rShapley values: {done} of {total} clouds"
                print(line, end="\n" * (done == total), file=sys.stderr, flush=True)
    return values


def _check_labels(labels: Tensor, clouds: Tensor, payoff: PayoffRule, point_labels: bool) -> Tensor:
    checks.check_tensor("labels", labels)
    checks.check_same_device("labels", labels, "points", clouds)
    leading = clouds.shape[: 1 + point_labels]
    if labels.shape[: len(leading)] != leading:
        raise ValueError(f"labels must start with the points' {tuple(leading)}, got {tuple(labels.shape)}")
    if callable(payoff):
        return labels
    checks.check_choice("payoff, unless a function,", payoff, ("probability", "logit"))
    if labels.is_floating_point() and labels.dim() == 2 and not point_labels:
        return labels
    checks.check_integer("labels", labels)
    if point_labels:
        if labels.dim() != 2:
            raise ValueError(f"labels must be (B, N) class indices, got {tuple(labels.shape)}")
        return labels.long()
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"labels must be (B,) or (B, 1) class indices, got {tuple(labels.shape)}; "
            "for a label at each point, pass point_labels=True"
        )
    return labels.flatten().long()


def _count_players(regions: int | Tensor | None, clouds: Tensor, batch_size: int) -> int:
    if regions is None:
        return clouds.shape[1]
    if not isinstance(regions, Tensor):
        checks.check_count("regions, unless a tensor or None,", regions)
        return min(int(regions), clouds.shape[1])
    checks.check_integer("regions", regions)
    checks.check_same_device("regions", regions, "points", clouds)
    if regions.shape != clouds.shape[:2]:
        raise ValueError(f"regions must be (B, N) = {tuple(clouds.shape[:2])}, got {tuple(regions.shape)}")
    # A cloud with fewer regions than another gets empty ones, which are null players.
    parts = regions.split(batch_size) if len(regions) else ()
    return 1 + max((int(renumber_regions(part).max()) for part in parts), default=0)
