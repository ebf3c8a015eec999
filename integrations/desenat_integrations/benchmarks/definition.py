"""What a saved report keeps of its benchmark."""

from dataclasses import dataclass

from desenat_integrations._support.names import check_name
from desenat_integrations.tasks import TASKS


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A `Benchmark`'s attributes as plain data. A saved report holds it, and so opens without importing code.

    `corruptions` maps each name to its description, and `appending` lists those that append points.
    """

    title: str
    task: str
    corruptions: dict[str, str]
    appending: list[str]
    groups: dict[str, list[str]]
    baseline_name: str
    baseline: dict[str, float]
    official_shapes: int | None
    training_rule: str

    def __post_init__(self) -> None:
        check_name("task", self.task, TASKS)
        for name in (name for members in self.groups.values() for name in members):
            check_name(f"corruption in {self.title}'s groups:", name, self.corruptions)
        if self.baseline and self.baseline.keys() != {"clean", *self.corruptions}:
            raise ValueError(f"{self.title}'s baseline needs a score for 'clean' and for each corruption")
