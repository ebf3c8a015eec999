"""Random damage of many kinds, as one fused transform."""

import math
from collections.abc import Collection, Mapping
from typing import Literal, overload

import torch
from torch import Tensor, nn

from desenat_aug import _checks
from desenat_aug.sampling import Sampler
from desenat_kernels.backend import Backend, check_backend
from desenat_kernels.checks import check_choice, check_number, check_points, check_tensor
from desenat_kernels.damage import KINDS, DamageOptions, damage_points

CHANCE = 0.2
# Each kind's default strength, and its bounds.
_STRENGTHS = {
    "stretch": (1.8, 1, math.inf),
    "rotate": (28.0, 0, 180),
    "shear": (0.25, 0, 0.7),  # a stronger one could flatten a cloud, or mirror it
    "jitter": (0.055, 0, math.inf),
    "sweep": (0.5, 0, math.inf),
    "holes": (0.55, 0, 1),
    "thin": (0.8, 0, 1),
    "clumps": (0.35, 0, 1),
    "scatter": (0.06, 0, 1),
    "yaw": (180.0, 0, 180),
    "one_sided": (0.15, 0, math.inf),
}
DEFAULT_KINDS = tuple(kind for kind in KINDS if kind not in ("yaw", "one_sided"))
_AXES = ("x", "y", "z")


class RandomDamage(nn.Module):
    """Move, reorder, thin and clutter clouds. Each kind of damage hits each cloud on its own, by chance.

    Points come back shuffled, and as many as they were: repeats of the survivors fill the row, and added
    points take its end. At least one point in 16 survives removal. In eval mode the input is returned.

    | Kind | Strength | A cloud that it hits |
    |---|---|---|
    | `stretch` | 1.8 | has each axis multiplied or divided by up to this, and is fitted to the unit ball |
    | `rotate` | 28 | rotates by up to this many degrees about each axis |
    | `shear` | 0.25 | is sheared as by `SpatialPerturb`, with entries up to this (at most 0.7) |
    | `jitter` | 0.055 | gets Gaussian noise, with a σ of up to this length |
    | `sweep` | 0.5 | is listed by range from a place up to this far from its centre on each axis |
    | `holes` | 0.55 | loses each of 16 random cells, with a chance of up to this |
    | `thin` | 0.8 | loses up to this share of its points |
    | `clumps` | 0.35 | gives up to this share of its row to 1 to 6 clumps of the batch's points |
    | `scatter` | 0.06 | gives up to this share of its row to the batch's points, rotated and spread out |
    | `yaw` | 180 | rotates by up to this many degrees about the up axis |
    | `one_sided` | 0.15 | is seen from one direction, and loses what lies this far behind the surface |

    `one_sided` looks from far away, through a depth buffer of N/8 pixels, so a few hidden points show
    through gaps and a surface at a grazing angle is thinned. Every backend gives the same damage from the
    same draws, up to rounding.

    Args:
        chance: how often each kind hits a cloud, or a mapping from kinds to that. Unnamed kinds take 0.2.
        kinds: the kinds to use, as names, or as a mapping from names to strengths. None gives all but `yaw`
            and `one_sided`.
        up: the axis of `yaw`.
        normalized: the clouds are centred in the unit ball. With False they may lie anywhere, in any unit:
            each one's own mean and radius stand for the ball's, and lengths are in that unit.
        normals: three channels, such as `slice(3, 6)`, that stay unit normals of the moved surface.
        channels_first: take and return `(B, 3+F, N)`.
        backend: `"auto"` is Triton on a GPU and numba on a CPU, where they are installed, and otherwise
            torch. It is torch for points that need a gradient.

    Shape:
        `(B, N, 3+F)`, or one `(N, 3+F)` cloud, to the same. Other channels are carried along. With
        `return_indices=True`, also `(B, N)` or `(N,)`: each point's index in its input cloud, or -1 if added.

    >>> points = torch.rand(2, 64, 3) - 0.5
    >>> damaged, source = RandomDamage(1.0, kinds={"thin": 0.5})(points, return_indices=True)
    >>> torch.equal(damaged[0], points[0, source[0]])
    True
    """

    def __init__(
        self,
        chance: float | Mapping[str, float] = CHANCE,
        *,
        kinds: Collection[str] | Mapping[str, float] | None = None,
        up: Literal["x", "y", "z"] = "y",
        normalized: bool = True,
        normals: slice | None = None,
        channels_first: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        check_choice("up", up, _AXES)
        check_choice("normalized", normalized, (True, False))
        check_backend(backend)
        if normals is not None:
            _checks.check_normals(normals)
        self.kinds = _check_kinds(DEFAULT_KINDS if kinds is None else kinds)
        self.chance = _check_chance(chance, self.kinds)
        self.up = up
        self.normalized = normalized
        self.normals = normals
        self.channels_first = channels_first
        self.backend: Backend = backend

    @overload
    def forward(
        self, points: Tensor, *, return_indices: Literal[False] = ..., generator: torch.Generator | None = ...
    ) -> Tensor: ...

    @overload
    def forward(
        self, points: Tensor, *, return_indices: Literal[True], generator: torch.Generator | None = ...
    ) -> tuple[Tensor, Tensor]: ...

    def forward(
        self, points: Tensor, *, return_indices: bool = False, generator: torch.Generator | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        check_tensor("points", points)
        single = points.dim() == 2
        clouds = check_points(points[None] if single else points, channels_first=self.channels_first)
        batch, total, channels = clouds.shape
        options = self._options(channels)
        if self.training:
            seeds = Sampler(points, generator).integers(0, 2**31 - 1, batch)
            damaged, sources = damage_points(clouds, seeds, options, backend=self.backend)
            damaged = damaged.mT.contiguous() if self.channels_first else damaged
            points = damaged[0] if single else damaged
        else:
            sources = torch.arange(total, device=points.device).repeat(batch, 1)
        return (points, sources[0] if single else sources) if return_indices else points

    def _options(self, channels: int) -> DamageOptions:
        chances = self.chance if isinstance(self.chance, dict) else dict.fromkeys(self.kinds, self.chance)
        return DamageOptions(
            [float(chances.get(kind, CHANCE)) if kind in self.kinds else 0.0 for kind in KINDS],
            [float(self.kinds.get(kind, _STRENGTHS[kind][0])) for kind in KINDS],
            _AXES.index(self.up),
            0 if self.normals is None else _checks.check_normals(self.normals, channels),
            bool(self.normalized),
        )

    def extra_repr(self) -> str:
        return f"chance={self.chance}, kinds={self.kinds}"


def _check_kinds(kinds: Collection[str] | Mapping[str, float]) -> dict[str, float]:
    if isinstance(kinds, str) or not isinstance(kinds, Collection):
        raise ValueError(
            'kinds must be a list of names, such as ["jitter", "thin"], '
            f"or a mapping from names to strengths, got {kinds!r}"
        )
    strengths = {}
    for kind in kinds:
        check_choice("each of kinds", kind, KINDS)
        default, low, high = _STRENGTHS[kind]
        strength = kinds[kind] if isinstance(kinds, Mapping) else default
        if isinstance(strength, bool):  # `yaw = true` in TOML would be one degree
            raise ValueError(f"the strength of {kind} must be a number, such as {default}, got {strength}")
        check_number(f"the strength of {kind}", strength, low, high)
        strengths[kind] = float(strength)
    return strengths


def _check_chance(chance: float | Mapping[str, float], kinds: Collection[str]) -> float | dict[str, float]:
    if not isinstance(chance, Mapping):
        check_number("chance", chance, 0, 1)
        return float(chance)
    for kind, value in chance.items():
        check_choice("each kind in chance", kind, KINDS)
        if kind not in kinds:
            raise ValueError(f"chance names {kind!r}, which is not in use: add it to kinds")
        check_number(f"the chance of {kind}", value, 0, 1)
    return {kind: float(value) for kind, value in chance.items()}
