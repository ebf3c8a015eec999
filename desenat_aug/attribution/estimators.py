"""From the worth of coalitions to the Shapley values of points, for a few clouds."""

from math import comb

import torch
from torch import Generator, Tensor

from desenat_aug.attribution.games import Game
from desenat_aug.attribution.regions import share_equally, split_regions

MOST_EXACT_PLAYERS = 16


def exact_values(game: Game, regions: Tensor, count: int, step: int) -> Tensor:
    """Enumerate every coalition of `(B, N)` regions, `step` of them and their complements at a time."""
    codes = torch.arange(2**count, device=regions.device)
    # The first half of the codes has the second half, backwards, as its complements.
    halves = codes[: len(codes) // 2].split(step)
    cuts = [game.cuts((some[:, None] >> regions[:, None]) & 1, 2, 2) for some in halves]
    sides = torch.cat(cuts, 1)[..., 1]
    worth = torch.cat([sides[..., 1], sides[..., 0].flip(1)], dim=1)
    members = (codes >> torch.arange(count, device=codes.device)[:, None]) & 1
    weights = worth.new_tensor([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])
    weights = weights[members.sum(0)]
    values = [((worth[:, codes | 1 << player] - worth) * weights).sum(1) for player in range(count)]
    return share_equally(torch.stack(values, dim=1), regions)


def sampled_values(
    game: Game,
    clouds: Tensor,
    regions: Tensor | None,
    count: int,
    permutations: int,
    step: int,
    generator: Generator | None,
) -> Tensor:
    """Average over permutations, `step` pairs at a time. Without `regions`, each pair has its own."""
    pairs, odd = divmod(permutations, 2)
    orders, frames = _draw_pairs(clouds, pairs + odd, count, generator)
    passes = [(slice(start, min(start + step, pairs)), 2) for start in range(0, pairs, step)]
    total = torch.zeros(())
    for some, sides in passes + [(slice(pairs, None), 1)] * odd:
        if regions is None:
            partitions = _rotated_regions(clouds, frames[:, some], count)
        else:
            partitions = regions[:, None].expand(-1, orders[:, some].shape[1], -1)
        gains = marginal_gains(game, orders[:, some].gather(2, partitions), orders[:, some], sides)
        total = total + share_equally(gains, partitions).sum(1)
    return total / permutations


def _draw_pairs(clouds: Tensor, pairs: int, count: int, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Draw, for each pair of permutations, the regions' ranks `(B, T, R)` and a frame `(B, T, 3, 3)`.

    One draw, cloud after cloud and by default on the CPU, so neither batch size nor device changes a seed's
    result. The first frame is the cloud's own.
    """
    batch, device = len(clouds), "cpu" if generator is None else generator.device
    draws = torch.rand(batch, pairs, count + 9, generator=generator, device=device, dtype=torch.float32).cpu()
    frames = torch.linalg.qr(draws[..., count:].unflatten(2, (3, 3)) - 0.5).Q
    frames[:, 0] = torch.eye(3)
    return draws[..., :count].argsort(dim=2).to(clouds.device), frames.to(clouds.device)


def _rotated_regions(clouds: Tensor, frames: Tensor, count: int) -> Tensor:
    """Split each cloud along the axes of each of its frames, to `(B, T, N)`."""
    # Not a matrix product, which autocast and TF32 would round.
    rotated = (clouds[:, None, :, :3, None] * frames[:, :, None]).sum(3)
    return split_regions(rotated.flatten(0, 1), count).unflatten(0, frames.shape[:2])


def marginal_gains(game: Game, ranks: Tensor, order: Tensor, sides: int) -> Tensor:
    """What each region adds, `(B, T, R)`, at its rank in `order` and, with two sides, in the reverse too.

    `ranks` gives the same ranks by point.
    """
    steps = game.cuts(ranks, order.shape[2], sides).diff()
    gains = steps[:, :, 0] - steps[:, :, 1] if sides == 2 else steps[:, :, 0]
    return gains.gather(2, order)
