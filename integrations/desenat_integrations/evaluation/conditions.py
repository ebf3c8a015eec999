"""What a model was tested on, and how: the facts that every form of a report states."""

from dataclasses import dataclass, field, fields
from typing import Any

from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks.definition import Definition
from desenat_integrations.benchmarks.deployed import DEPLOYED
from desenat_integrations.benchmarks.registry import ALL_BENCHMARKS
from desenat_integrations.tasks import TASKS, Task

ORIGINS = {"official": "official files", "generated": "generated sets", "unofficial": "unofficial files"}


@dataclass(frozen=True)
class Conditions:
    """Two reports can be compared shape by shape when their conditions are equal.

    Attributes:
        benchmark: its name, such as `"pointcloud_c"`.
        origin: `"official"`; `"generated"` by this package; or `"unofficial"`, for other files in an
            official layout.
        seed: of generated sets, and None for others.
        protocol: `"official"`, `"deployed"`, `"paper"` or, for parts, `"paconv"`.
        shapes: in each set.
        num_points: in each cloud of the clean set; None if there is no clean set.
        fingerprint: a digest of the first set and the labels.
        generator: the version of generated sets, 1 unless given, and None for others.
        definition: of the benchmark. Default: that of our own benchmark of this name.
        subset_of: the shapes of the whole test set, if only some of them were scored.
    """

    benchmark: str
    origin: str
    seed: int | None
    protocol: str
    shapes: int
    num_points: int | None
    fingerprint: str
    generator: int | None = None
    definition: Definition = field(default=None, compare=False, repr=False)  # type: ignore[assignment]
    subset_of: int | None = None

    def __post_init__(self) -> None:
        check_name("origin", self.origin, ORIGINS)
        if self.generated and self.generator is None:
            object.__setattr__(self, "generator", 1)
        if self.definition is None:
            check_name("benchmark", self.benchmark, ALL_BENCHMARKS)
            object.__setattr__(self, "definition", ALL_BENCHMARKS[self.benchmark].definition())
        check_name("protocol", self.protocol, (*self.task.protocols, DEPLOYED))

    @property
    def task(self) -> Task:
        return TASKS[self.definition.task].given(None, self.protocol)

    @property
    def generated(self) -> bool:
        return self.origin == "generated"

    @property
    def source(self) -> str:
        version = "" if self.generator in (None, 1) else f", version {self.generator}"
        return ORIGINS[self.origin] + ("" if self.seed is None else f" (seed {self.seed}{version})")

    @property
    def size(self) -> str:
        count = f"{self.shapes:,}" + (f" of {self.subset_of:,}" if self.subset_of else "")
        return f"{count} shapes" + (f" of {self.num_points:,} points" if self.num_points else "")

    def compared(self) -> dict[str, Any]:
        """The attributes that must be equal in a comparison."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}

    def __str__(self) -> str:
        return f"{self.definition.title}, {self.source}, {self.task.protocol_title}, {self.size}"
