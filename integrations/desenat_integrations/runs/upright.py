"""`--up auto`: which axis points up in a user's scans."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from desenat_integrations._support.text import printable
from desenat_integrations.data.clouds import rotate_upright
from desenat_integrations.data.preparation import Prepared
from desenat_integrations.options.reading import ROTATIONS
from desenat_integrations.runs.weights import load_model

VOTER = "pretrained:modelnet40-scans"
# An axis is ruled out if its evidence trails the best by this much.
_DECISIVE = 1.5
# Few files are in a camera's frame, and many objects look much the same on their heads.
_PRIOR = {"y": 0.0, "z": 0.0, "-y": -1.5}


def judge_up(scans: Sequence[Prepared], name: str) -> list[str]:
    """Take the formats' convention, or else a vote, and say on stderr what is assumed of `name`.

    Returns the axes that the evidence allows, the assumed one first. `scans` are prepared `AS_PRETRAINED`.
    """
    clouds = [scan.cloud[:, :3] for scan in scans if scan.shape.up is None]
    if not scans:
        return ["y"]
    if clouds:
        possible = possible_axes(upright_log_odds(voter(), torch.stack(clouds)))
        why = f"by a model's vote on {len(clouds)} scan{'s' * (len(clouds) > 1)}"
        why = why if len(possible) == 1 else f"on weak evidence ({' or '.join(possible)})"
    else:
        possible, why = [scans[0].up], "as the format's convention is"
    print(f"assuming that {possible[0]} is up in {printable(name)}, {why}; --up sets it", file=sys.stderr)
    return possible


@cache
def voter() -> Any:
    # Building a model draws its first weights, which must not shift the user's random numbers.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return load_model(VOTER)


@torch.no_grad()
def upright_log_odds(model: Any, clouds: Tensor) -> Tensor:
    """`(B, 3)`: the log-odds that each of the axes of `ROTATIONS` is up in each cloud."""
    views = torch.cat([rotate_upright(clouds, up) for up in ROTATIONS])
    return model.upright_log_odds(views).view(len(ROTATIONS), -1).T


def possible_axes(log_odds: Tensor) -> list[str]:
    """The axes that these scans do not rule out: y if it is one, and then the likeliest."""
    # By the root of their number, as scans of one scene tend to share their errors.
    evidence = log_odds.mean(0) * len(log_odds) ** 0.5 + log_odds.new_tensor([*map(_PRIOR.get, ROTATIONS)])
    ranked = sorted(zip(evidence.tolist(), ROTATIONS, strict=True), reverse=True)
    possible = [axis for value, axis in ranked if value > ranked[0][0] - _DECISIVE]
    return sorted(possible, key=lambda axis: axis != "y")
