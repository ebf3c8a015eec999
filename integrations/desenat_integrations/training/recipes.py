"""From presets, TOML files and flags to complete settings."""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from desenat_integrations._support.files import parse_toml
from desenat_integrations._support.names import check_name
from desenat_integrations.runs.settings import Default, Settings, check_type
from desenat_integrations.training.initial import with_initial_model
from desenat_integrations.training.methods import METHODS, find_method
from desenat_integrations.training.methods.adversarial import SCORES
from desenat_integrations.training.methods.base import PART_METHODS
from desenat_kernels.checks import check_count

PRESETS: dict[str, dict[str, Any]] = {
    "quick": {},
    "strong": {
        "epochs": 40,
        "batch_size": 64,
        "optimizer": "muon",
        "lr": 1e-2,
        "schedule": "linear",
        "weight_decay": 0.1,
        "label_smoothing": 0.2,
    },
    "paper": {"epochs": 250, "lr": 1e-3, "schedule": "cosine", "clip": 1.0, "label_smoothing": 0.2},
    "paper_apes": {"epochs": 200, "lr": 1e-4, "schedule": "cosine", "weight_decay": 1.0, "batch_size": 8},
}
# Papers on ShapeNetPart read 2,048 points, and train on its training and validation shapes together.
TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "classes": {"model": Settings.model, "split": Settings.split},
    "parts": {"model": Default("edgemax_s"), "split": "trainval", "num_points": 2048},
}
_PAPER_DESENAT_EPOCHS = 600
_TABLES = ("options", "model_options")
KEYS = ("preset", *(field.name for field in fields(Settings)))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error


def resolve_settings(*layers: Mapping[str, Any], out: Path | None = None) -> Settings:
    """Complete settings from layers of keys. A later layer overrides an earlier one, and all a `preset`.

    `out` is the run's folder, which may hold the only copy of its initial run.
    """
    given: dict[str, Any] = {table: {} for table in _TABLES}
    for layer in layers:
        for key, value in layer.items():
            check_name("setting", key, KEYS)
            if key in _TABLES:
                check_type(key, value, dict)
                value = given[key] | value
            given[key] = value
    if "data" not in given:
        raise ValueError("no data: give --data, or `data` in the TOML file")
    preset = given.pop("preset", "quick")
    check_name("preset", preset, PRESETS)
    task = given.get("task", Settings.task)
    check_name("task", task, TASK_DEFAULTS)
    settings = complete(Settings(**TASK_DEFAULTS[task] | PRESETS[preset] | given), out)
    if preset == "paper" and "epochs" not in given and settings.method.startswith("desenat"):
        # Completed first, so that the baseline keeps the shorter length.
        return replace(settings, epochs=_PAPER_DESENAT_EPOCHS)
    return settings


def complete(settings: Settings, out: Path | None = None) -> Settings:
    """Fill in the method's options, so that a run records them all, and refuse those that it would ignore."""
    defaults = find_method(settings.method).defaults
    if settings.task == "parts" and find_method(settings.method) not in PART_METHODS:
        able = ", ".join(name for name in sorted(METHODS) if METHODS[name] in PART_METHODS)
        raise ValueError(f"the method {settings.method} cannot train parts. These can (--method): {able}")
    if settings.task != "parts" and settings.method == "damage_iou":
        raise ValueError("the method damage_iou trains only parts (--task parts). For classes, use damage")
    for name, value in settings.options.items():
        if not defaults:
            raise ValueError(f"the method {settings.method} takes no options, got {name!r}")
        check_name(f"{settings.method} option", name, defaults)
        if isinstance(defaults[name], bool) or isinstance(value, bool):
            check_type(name, value, type(defaults[name]) if defaults[name] is not None else float)
    options = {name: _like(value, defaults[name]) for name, value in (defaults | settings.options).items()}
    reason, idle = _idle_options(options)
    for name in idle:
        if name in settings.options:
            raise ValueError(f"the option {name!r} has no effect with {reason}")
        options.pop(name, None)
    if settings.stream and "scores" in options:
        others = ", ".join(name for name in sorted(METHODS) if "scores" not in METHODS[name].defaults)
        raise ValueError(
            f"{settings.method} keeps a score for every point in memory, so it cannot stream. Train it on a "
            f"subset (--subset), or stream a method that stores no scores (--method): {others}"
        )
    if "baseline_epochs" in options:
        if options["baseline_epochs"] is None:
            options["baseline_epochs"] = settings.epochs
        check_count("baseline_epochs", options["baseline_epochs"])
    return with_initial_model(replace(settings, options=options), out)


def _like(value: Any, default: Any) -> Any:
    """One spelling for a value, whether it came from TOML, JSON or Python."""
    if isinstance(value, list | tuple):
        return tuple(_like(item, default[0] if isinstance(default, tuple) else 0.0) for item in value)
    return float(value) if type(value) is int and isinstance(default, float | tuple) else value


def _idle_options(options: Mapping[str, Any]) -> tuple[str, list[str]]:
    if options.get("drop") == "random":
        return 'drop="random"', [*SCORES, "gumbel"]
    source = options.get("scores", "shapley")
    check_name("source of scores", source, ("shapley", "random_regions"))
    if source == "random_regions":
        return 'scores="random_regions"', [name for name in SCORES if name not in ("scores", "regions")]
    return "", []


def baseline_settings(settings: Settings) -> Settings | None:
    """The standard run whose Shapley values `settings` need, if they need any."""
    if settings.options.get("scores") != "shapley":
        return None
    return replace(settings, method="standard", options={}, epochs=settings.options["baseline_epochs"])
