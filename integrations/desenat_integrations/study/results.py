"""One small JSON file for each run and evaluation: all that the tables need."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from desenat_integrations._support.files import read_json, undamaged, write_json
from desenat_integrations.evaluation.conditions import ORIGINS
from desenat_integrations.tasks import TASKS, Task


@dataclass(frozen=True, kw_only=True)
class Result:
    """docs/formats.md describes each entry. `request` is everything that decides the figures."""

    row: str
    position: int
    request: dict[str, dict[str, Any]]
    test_time: list[str]
    test: str
    notes: list[str]
    clean: float | None
    moa: float | None
    official_mce: float | None
    accuracy: dict[str, list[float]]
    seconds: dict[str, float]
    hardware: str
    jobs: int
    versions: dict[str, str]
    saliency: dict[str, float] = field(default_factory=dict)
    track: str = "undeclared"
    class_means: dict[str, float] = field(default_factory=dict)

    @property
    def generated(self) -> bool:
        return ORIGINS["generated"] in self.test

    @property
    def task(self) -> Task:
        # A result holds only figures, so one of a task that is not known here gets the default words.
        return TASKS.get(self.settings["task"], Task())

    @property
    def settings(self) -> dict[str, Any]:
        return self.request["settings"]

    def save(self, path: Path) -> None:
        write_json(path, "result", asdict(self))


def read_result(path: Path) -> Result:
    stored = read_json(path, "result")
    with undamaged(path):
        return Result(**stored)


def read_results(folder: Path) -> list[Result]:
    """Every result in a folder, in the order of the study's file."""
    paths = sorted(folder.glob("[!.]*.json"))
    if not paths:
        raise FileNotFoundError(f"{folder} holds no results")
    return sorted(map(read_result, paths), key=lambda result: (result.position, len(result.test_time)))
