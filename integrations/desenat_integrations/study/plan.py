"""Reading a study's TOML file."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from desenat_integrations._support.names import check_name
from desenat_integrations.options.declaring import check_type
from desenat_integrations.options.reading import Reading
from desenat_integrations.runs import Settings
from desenat_integrations.tasks import Task, find_task
from desenat_integrations.training.recipes import read_toml, resolve_settings
from desenat_integrations.workflows.evaluating import Variant
from desenat_kernels.checks import check_count

_SECTIONS = ("settings", "grid", "models", "rows", "evaluations")
_AXES = {"models": str, "seeds": int}
# Every row is evaluated on the same sets, so all must read the data alike.
_READING = {"data", "task", *Reading.arguments()} - {"subset"}


@dataclass(frozen=True, init=False, kw_only=True)
class Evaluation(Variant):
    """A `Variant` under the name that its results have."""

    name: str


@dataclass(frozen=True)
class Trial:
    """One row's run for one model and seed. `position` is its place in the tables."""

    row: str
    position: int
    settings: Settings
    evaluations: list[Evaluation]

    @property
    def name(self) -> str:
        return f"{file_name(self.settings.model)}.{self.row}.seed{self.settings.seed}"


@dataclass(frozen=True)
class Study:
    """`split` is the one that is evaluated, and `test_subset` limits its shapes."""

    split: str
    test_subset: int | None
    benchmark_seed: int
    trials: list[Trial]


def file_name(model: str) -> str:
    return re.sub(r"\W", "-", model)


def read_study(path: Path, *, data: str | None = None, only: Collection[str] = (), **settings: Any) -> Study:
    """Read and check a whole study. `data` and `settings` replace the file's; `only` keeps some rows."""
    content = read_toml(path)
    try:
        given = {"data": data or None, **settings}
        return _study(content, {key: value for key, value in given.items() if value is not None}, only)
    except (ValueError, ImportError) as error:
        raise ValueError(f"{path}: {error}") from error


def _study(content: dict[str, Any], given: dict[str, Any], only: Collection[str]) -> Study:
    _check_table("the study", content, ("split", "test_subset", "benchmark_seed", *_SECTIONS))
    for section in _SECTIONS:
        check_type(section, content.setdefault(section, {}), dict)
    split, subset = content.get("split", "test"), content.get("test_subset")
    seed = content.get("benchmark_seed", 0)
    check_name("split", split, ("test", "val"))
    check_type("benchmark_seed", seed, int)
    if subset is not None:
        check_count("test_subset", subset)

    shared_keys = [key for key in Settings.arguments() if key not in ("model", "method", "seed", "split")]
    own_keys = [key for key in shared_keys if key not in _READING]
    _check_table("[settings]", content["settings"], shared_keys)
    shared = content["settings"] | ({"split": "fit"} if split == "val" else {}) | given
    task = find_task(shared.get("task", Settings.task))
    _check_table("[grid]", content["grid"], ("methods", *_AXES))
    grid = {"models": [Settings(data="", task=task.name).model], "seeds": [Settings.seed]} | content["grid"]
    rows = {name: {} for name in _listed("methods", grid.get("methods", []), str)} | content["rows"]
    for name, row in rows.items():
        _check_table(f"[rows.{_checked(name)}]", row, ("method", *_AXES, *own_keys))
    axes = {
        name: {axis: _listed(axis, row.get(axis, grid[axis]), kind) for axis, kind in _AXES.items()}
        for name, row in rows.items()
    }
    models = list(dict.fromkeys(model for axis in axes.values() for model in axis["models"]))
    for model, table in content["models"].items():
        check_name("model of this study", model, models)
        _check_table(f"[models.{model}]", table, own_keys)
    evaluations = _evaluations(content["evaluations"], list(rows), task)
    for name in only:
        check_name("row", name, rows)

    trials = []
    for position, (model, name) in enumerate((model, name) for model in models for name in rows):
        if ":" not in model:
            task.check_backbone(model)
        own = {"method": name} | {key: value for key, value in rows[name].items() if key not in _AXES}
        tests = [evaluation for evaluation, its_rows in evaluations if name in its_rows]
        if not tests:
            raise ValueError(f"no evaluation scores the row {name!r}")
        for run_seed in axes[name]["seeds"] if model in axes[name]["models"] else ():
            try:
                settings = resolve_settings(
                    shared, content["models"].get(model, {}), own, {"model": model, "seed": run_seed}
                )
            except ValueError as error:
                raise ValueError(f"row {name!r}: {error}") from error
            if not only or name in only:
                trials.append(Trial(name, position, settings, tests))
    if not trials:
        raise ValueError("it has no runs: list `methods` under [grid], or add a [rows.NAME]")
    return Study(split, subset, seed, trials)


def _evaluations(
    tables: Mapping[str, Any], rows: list[str], task: Task
) -> list[tuple[Evaluation, list[str]]]:
    """Each evaluation, with the rows that it applies to."""
    found: list[tuple[Evaluation, list[str]]] = []
    for name, table in (tables or {file_name(name): {"benchmark": name} for name in task.benchmarks}).items():
        _check_table(f"[evaluations.{_checked(name)}]", table, (*Variant.arguments(), "rows"))
        arguments = {"benchmark": name} | table
        its_rows = _listed("rows", arguments.pop("rows", rows), str)
        for row in its_rows:
            check_name("row", row, rows)
        evaluation = Evaluation(name=name, **arguments)
        evaluation.check_task(task, "the study")
        for other, other_rows in found:
            if replace(other, name=name) == evaluation and set(other_rows) & set(its_rows):
                raise ValueError(f"the evaluations {other.name!r} and {name!r} give a row the same test")
        found.append((evaluation, its_rows))
    return found


def _check_table(where: str, table: Any, keys: Collection[str]) -> None:
    check_type(where, table, dict)
    for key in table:
        check_name(f"key in {where}:", key, keys)


def _checked(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name!r} becomes part of a file's name, so it takes letters, digits, _ and - only")
    return name


def _listed(name: str, values: Any, kind: type) -> list[Any]:
    check_type(name, values, list)
    for value in values:
        check_type(f"each of {name}", value, kind)
    if len(set(values)) < len(values):
        raise ValueError(f"{name} lists a value twice: {values}")
    return values
