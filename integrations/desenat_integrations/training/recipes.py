"""From presets, TOML files and flags to complete settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from desenat_integrations._support.files import parse_toml
from desenat_integrations._support.names import check_name
from desenat_integrations.options.declaring import check_type
from desenat_integrations.options.reading import AUTO, Reading
from desenat_integrations.runs import Run, Settings
from desenat_integrations.runs.folder import begun_run
from desenat_integrations.tasks import find_task
from desenat_integrations.training.defaults import fitted_to_data
from desenat_integrations.training.initial import inherited_settings
from desenat_integrations.training.methods import METHODS, find_method
from desenat_integrations.training.methods.adversarial import SCORES
from desenat_integrations.training.methods.base import trains
from desenat_kernels.checks import check_count

_TABLES = ("options", "model_options")
# How a dataset's points are chosen. A run goes on as it began, and one with a baseline does as that did.
_CHOICE_OF_POINTS = [
    "up",
    *(each.name for each in Reading.declared() if each.name not in Reading.essential()),
]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error


def merged_settings(*layers: Mapping[str, Any]) -> Settings:
    """What layers of keys give, of which a later one overrides an earlier one."""
    given: dict[str, Any] = {table: {} for table in _TABLES}
    for layer in layers:
        Settings.spelled_out(layer)
        for table in _TABLES:
            check_type(table, layer.get(table, {}), dict)
        tables = {table: given[table] | layer.get(table, {}) for table in _TABLES}
        given = Settings.spelled_out({**given, **layer, **tables}, strict=False)
    return Settings(**given)


def resolve_settings(
    *layers: Mapping[str, Any], out: Path | None = None, baseline: Run | None = None
) -> Settings:
    """Complete the `merged_settings` of the layers.

    What no layer gives comes from the run that has begun in `out`, the `baseline` or the initial run, as far
    as those bear on it, and then from the preset, the data and the defaults.
    """
    begun, given = begun_run(out), merged_settings(*layers).given
    inherited, completed = inherited_settings(Settings(**given), out)
    for earlier, names in ((baseline, []), (begun, [*inherited])):
        if earlier is not None:
            inherited |= {name: getattr(earlier.settings, name) for name in (*names, *_CHOICE_OF_POINTS)}
            inherited["size"] = bool(inherited["size"])
    given = {
        name: value for name, value in given.items() if value is not None and (name, value) != ("up", AUTO)
    }
    if given.get("normalize") is False:
        inherited.pop("size", None)
    if "up" in given:
        given.setdefault("conventions", ())
    given = {"up": AUTO} | ((begun and begun.defaults) or {}) | inherited | given | completed
    given |= fitted_to_data(Settings(**given))
    return Settings(**given | {"options": _complete_options(Settings(**given))})


def _complete_options(settings: Settings) -> dict[str, Any]:
    """Fill in the method's options, so that a run records them all, and refuse those that it would ignore."""
    defaults = find_method(settings.method).defaults
    if not trains(find_method(settings.method), task := find_task(settings.task).name):
        able = ", ".join(name for name in sorted(METHODS) if trains(METHODS[name], task))
        raise ValueError(f"the method {settings.method} cannot train {task}. These can (--method): {able}")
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
            # The paper trains its baseline for less long than its method.
            usual = Settings(**settings.given | {"method": "standard"})
            options["baseline_epochs"] = usual.epochs
        check_count("baseline_epochs", options["baseline_epochs"])
    return options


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
    standard = {"method": "standard", "options": {}, "epochs": settings.options["baseline_epochs"]}
    return Settings(**settings.given | standard)
