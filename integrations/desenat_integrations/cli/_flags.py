"""Flags made from the declared options."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import MISSING, fields
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

from typer import Option

from desenat_integrations.options.declaring import Options

Command = Callable[..., None]


def option_flags(*kinds: type[Options], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each option. Its last, `**` parameter receives those that the user gave."""

    def add(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        added = [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[kind | None, Option(help=text)],
            )
            for declared in kinds
            for name, kind, text in _flags(declared)
            if name not in (*without, *signature(command).parameters)
        ]
        names = {parameter.name for parameter in added}

        @wraps(command)
        def run(*arguments: Any, **flags: Any) -> None:
            given = {name: value for name, value in flags.items() if value is not None or name not in names}
            # This refuses flags that contradict one another.
            for declared in kinds:
                declared.spelled_out(
                    {name: given[name] for name in names & {*given} & {*declared.arguments()}}
                )
            command(*arguments, **given)

        run.__signature__ = signature(command).replace(parameters=own + added)  # type: ignore[attr-defined]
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
