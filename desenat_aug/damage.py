"""Random damage of many kinds, as one fused transform."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from desenat_aug import _checks
from desenat_aug.sampling import Sampler
from desenat_kernels.backend import Backend, check_backend
from desenat_kernels.checks import check_choice, check_number, check_points, check_tensor
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.damage import KINDS, DamageOptions, damage_points
from desenat_kernels.scanner.spec import MAX_VIEWS, MIN_RINGS, SCANNER_KINDS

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
    "ground": (0.5, 0, 0.5),
    "wall": (0.4, 0, 0.5),
    "neighbour": (0.7, 0, 1),
    "views": (4.0, 1, MAX_VIEWS),
    "rings": (32.0, MIN_RINGS, math.inf),
    "cut": (0.45, 0, 1),
    "sparse": (32.0, 2, math.inf),
    "noise": (0.03, 0, math.inf),
}
DEFAULT_KINDS = tuple(kind for kind in KINDS if kind not in ("yaw", "one_sided"))
_AXES = ("x", "y", "z")
# The preset "scans": each kind's chance, and the strengths that are not the default.
_SCAN_CHANCES = {
    **{"stretch": 0.7, "yaw": 1.0, "rotate": 0.25, "holes": 0.3, "scatter": 0.1},
    **{"ground": 0.25, "wall": 0.06, "neighbour": 0.15},
    **{"views": 0.65, "rings": 0.35, "cut": 0.35, "sparse": 0.15, "noise": 0.6},
}
_SCAN_STRENGTHS = {"stretch": 1.3, "rotate": 10, "holes": 0.4, "scatter": 0.01}


class Damaged(NamedTuple):
    points: Tensor
    sources: Tensor  # (B, N): each point's index in its input cloud, or -1 if it was added
    scales: Tensor  # (B,): what `frame` multiplied each cloud by, so its radius was 1 / scale before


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

    The kinds below simulate a scanner, after those above. They count a repeated point once, measure lengths
    in radii of the cloud, and put added points anywhere in the row.

    | Kind | Strength | A cloud that it hits |
    |---|---|---|
    | `ground` | 0.5 | stands on a patch of ground, with up to this many points for each of its own |
    | `wall` | 0.4 | stands before a patch of wall, likewise |
    | `neighbour` | 0.7 | stands beside the edge of another cloud of the batch, up to this dense |
    | `views` | 4 | keeps what up to this many depth cameras see, from level to overhead |
    | `rings` | 32 | is seen by one low LiDAR instead, in 3 to this many rings |
    | `cut` | 0.45 | loses up to this share of its extent behind a plane |
    | `sparse` | 32 | keeps fewer points, down to this many |
    | `noise` | 0.03 | gets noise, mostly in range, with a σ of up to this |

    `views` and `rings` also put points between neighbouring ones, as a near scan is denser than its cloud;
    these have the source of the one that they start from. With `cut`, they spare a cloud that would keep
    fewer than 16 points.

    Args:
        chance: how often each kind hits a cloud, or a mapping from kinds to that. Unnamed kinds take 0.2.
        kinds: the kinds to use, as names, or as a mapping from names to strengths. None gives the first nine.
        up: the axis of `yaw` and of the scanner.
        mirror: mirror half the clouds, left to right. It would merge a left hand with a right one.
        frame: end by framing each cloud as a real scan is: the mean of its distinct points goes to the
            origin, and the farthest to a distance of 1.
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
        mirror: bool = False,
        frame: bool = False,
        normalized: bool = True,
        normals: slice | None = None,
        channels_first: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        check_choice("up", up, _AXES)
        for name, value in (("mirror", mirror), ("frame", frame), ("normalized", normalized)):
            check_choice(name, value, (True, False))
        check_backend(backend)
        if normals is not None:
            _checks.check_normals(normals)
        self.kinds = _check_kinds(DEFAULT_KINDS if kinds is None else kinds)
        self.chance = _check_chance(chance, self.kinds)
        self.up = up
        self.mirror = mirror
        self.frame = frame
        self.normalized = normalized
        self.normals = normals
        self.channels_first = channels_first
        self.backend: Backend = backend

    @classmethod
    def preset(
        cls, name: str, *, chance: Mapping[str, float] | None = None, **options: Any
    ) -> "RandomDamage":
        """`"scans"` makes what real scanners do, at any heading, and frames the result.

        `chance` changes the chances of some of its kinds, and `options` are the other arguments.

        >>> scans = RandomDamage.preset("scans", up="z")(torch.rand(2, 64, 3) - 0.5)
        >>> scans.norm(dim=2).amax(1).round(decimals=4)
        tensor([1., 1.])
        """
        check_choice("preset", name, ("scans",))
        if not isinstance(chance, Mapping | None):
            raise ValueError(f'a preset\'s chance must name kinds, as in {{"ground": 0.5}}, got {chance!r}')
        chances = {**_SCAN_CHANCES, **(chance or {})}
        strengths = _check_kinds([kind for kind in chances if kind in _STRENGTHS]) | _SCAN_STRENGTHS
        return cls(chances, kinds=strengths, **{"frame": True, **options})

    def forward(
        self, points: Tensor, *, return_indices: bool = False, generator: torch.Generator | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        points, sources, _ = self.with_details(points, generator=generator)
        return (points, sources) if return_indices else points

    def with_details(self, points: Tensor, *, generator: torch.Generator | None = None) -> Damaged:
        """The damaged `points`, their `sources`, and the `scales` by which `frame` multiplied the clouds."""
        check_tensor("points", points)
        single = points.dim() == 2
        clouds = check_points(points[None] if single else points, channels_first=self.channels_first)
        batch, total, channels = clouds.shape
        options = self._options(channels)
        if self.training:
            seeds = Sampler(points, generator).integers(0, 2**31 - 1, batch)
            damaged, sources, scales = damage_points(clouds, seeds, options, backend=self.backend)
            damaged = damaged.mT.contiguous() if self.channels_first else damaged
            points = damaged[0] if single else damaged
        else:
            sources = torch.arange(total, device=points.device).repeat(batch, 1)
            scales = clouds.new_ones(batch, dtype=exact_dtype(clouds))
        return Damaged(points, sources[0], scales[0]) if single else Damaged(points, sources, scales)

    def _options(self, channels: int) -> DamageOptions:
        normals = 0 if self.normals is None else _checks.check_normals(self.normals, channels)
        scans = self.mirror or self.frame or any(kind in self.kinds for kind in SCANNER_KINDS)
        kinds = KINDS + SCANNER_KINDS if scans else KINDS
        given = self.chance if isinstance(self.chance, dict) else dict.fromkeys(self.kinds, self.chance)
        chances = [float(given.get(kind, CHANCE)) if kind in self.kinds else 0.0 for kind in kinds]
        strengths = [float(self.kinds.get(kind, _STRENGTHS[kind][0])) for kind in kinds]
        flags = bool(self.normalized), bool(self.mirror), bool(self.frame)
        return DamageOptions(chances, strengths, _AXES.index(self.up), normals, *flags)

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
        check_choice("each of kinds", kind, tuple(_STRENGTHS))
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
        check_choice("each kind in chance", kind, tuple(_STRENGTHS))
        if kind not in kinds:
            raise ValueError(f"chance names {kind!r}, which is not in use: add it to kinds")
        check_number(f"the chance of {kind}", value, 0, 1)
    return {kind: float(value) for kind, value in chance.items()}
