"""What a model was tested on, and how: the facts that every form of a report states."""

from dataclasses import dataclass

from desenat_integrations._support.names import check_name
from desenat_integrations.corruptions.layouts import CLEAN

# A test set is a corruption and a severity.
SetName = tuple[str, int]

TITLES = {"pointcloud_c": "PointCloud-C", "modelnet40_c": "ModelNet40-C"}
PROTOCOLS = ("official", "paper")
OFFICIAL_SHAPES = 2468
_ORIGINS = {"official": "official files", "generated": "generated sets", "unofficial": "unofficial files"}


@dataclass(frozen=True)
class Conditions:
    """Two reports can be compared shape by shape when their conditions are equal.

    Attributes:
        benchmark: `"pointcloud_c"` or `"modelnet40_c"`.
        origin: `"official"`; `"generated"` by this package; or `"unofficial"`, for other files in an
            official layout.
        seed: of generated sets, and None for others.
        protocol: `"official"` or `"paper"`.
        shapes: in each set.
        num_points: in each cloud of the clean set; None if there is no clean set.
        fingerprint: a digest of the first set and the labels.
    """

    benchmark: str
    origin: str
    seed: int | None
    protocol: str
    shapes: int
    num_points: int | None
    fingerprint: str

    def __post_init__(self) -> None:
        check_name("benchmark", self.benchmark, TITLES)
        check_name("origin", self.origin, _ORIGINS)
        check_name("protocol", self.protocol, PROTOCOLS)

    @property
    def source(self) -> str:
        return _ORIGINS[self.origin] + ("" if self.seed is None else f" (seed {self.seed})")

    @property
    def size(self) -> str:
        return f"{self.shapes:,} shapes" + (f" of {self.num_points:,} points" if self.num_points else "")

    def __str__(self) -> str:
        return f"{TITLES[self.benchmark]}, {self.source}, {self.protocol} protocol, {self.size}"


def describe_set(name: SetName) -> str:
    return "clean" if name == CLEAN else f"{name[0]} at severity {name[1]}"
