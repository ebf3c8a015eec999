"""Flags: those that follow from the declared options, those of the form KEY=VALUE, and shared ones."""

import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import MISSING, fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from desenat_integrations._support.files import parse_toml
from desenat_integrations.options.declaring import Options

Command = Callable[..., None]
Runs = Annotated[list[Path], Argument(help="Run folders that have been evaluated, or saved reports.")]
Baseline = Annotated[Path | None, Option(help="The run or report to measure the others against.")]
Benchmark = Annotated[str | None, Option(help="Only the reports on this benchmark.")]
Mistakes = Annotated[Path | None, Option(help="Also list the wrong files here, as CSV.")]
FORMS = (
    "Its suffix chooses the form: .html for a page; .md, .tex, .csv or .json for tables; .pdf, .png or .svg "
    "for a figure. May be repeated."
)
# As a word, "False" would be true.
_PYTHON = {"True": True, "False": False, "None": None}


def option_flags(*kinds: type[Options], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each option. Its last, `**` parameter receives those that the user gave."""

    def add(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        added: dict[str, Parameter] = {}
        for name, kind, text in (each for declared in kinds for each in _flags(declared)):
            if name not in (*without, *signature(command).parameters, *added):
                annotation = Annotated[kind | None, Option(help=text)]  # type: ignore[valid-type]
                added[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

        @wraps(command)
        def run(*arguments: Any, **flags: Any) -> None:
            given = {name: value for name, value in flags.items() if value is not None or name not in added}
            # This refuses flags that contradict one another.
            for declared in kinds:
                declared.spelled_out(declared.take({name: given[name] for name in added.keys() & given}))
            command(*arguments, **given)

        run.__signature__ = signature(command).replace(parameters=[*own, *added.values()])  # type: ignore[attr-defined]
        return run

    return add


def _flags(declared: type[Options]) -> Iterator[tuple[str, type, str]]:
    for each in fields(declared):
        if text := each.metadata.get("help"):
            kinds = get_args(each.type) or (each.type,)
            if choices := each.metadata["choices"]:
                text += f" One of {', '.join(choices)}."
            if each.default not in (None, MISSING) and each.default is not False and "[default" not in text:
                text += f" [default: {each.default}]"
            yield each.name, {tuple: str, list: list[str]}.get(kinds[0], kinds[0]), text
    yield from ((name, kind, text) for name, (kind, text) in declared.shorthands.items())


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def split_pairs(flag: str, pairs: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise ValueError(f"{flag} takes KEY=VALUE, got {pair!r}")
        if key in found:
            raise ValueError(f"{flag} gives {key!r} twice")
        found[key] = value
    return found


def parse_pairs(flag: str, pairs: list[str] | None) -> dict[str, Any]:
    """Read each value as TOML (`0.5`, `true`, `[0.5, 1]`), as `False` or `None`, or as a word (`repeat`)."""
    return {key: _parse(f"{flag} {key}", value) for key, value in split_pairs(flag, pairs).items()}


def _parse(name: str, text: str) -> Any:
    try:
        return parse_toml(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return _PYTHON.get(text, text)
    except ValueError as error:
        raise ValueError(f"cannot read {name}: {error}") from error
