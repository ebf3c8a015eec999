"""Declaring an option, and checking its value. The command line imports this before torch."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral
from typing import Any, ClassVar, Self

from desenat_integrations._support.names import check_name


def option(
    default: Any,
    text: str,
    *,
    choices: Collection[str] = (),
    least: int | None = None,
    parse: Callable[[Any], Any] | None = None,
    incidental: bool = False,
) -> Any:
    """A field of `Options`.

    Args:
        text: its line in `--help`. Without one it has no flag.
        parse: gives a value one spelling, whether it came from a flag, TOML, JSON or Python.
        incidental: a run may be continued with another value. If the shapes differ, its fingerprint tells.
    """
    about = {"help": text, "choices": choices, "least": least, "parse": parse, "incidental": incidental}
    return field(default=default, metadata=about)


@dataclass(frozen=True, init=False)
class Options:
    """Immutable, checked values. `shorthands` are further arguments, which stand for values of the fields."""

    shorthands: ClassVar[dict[str, tuple[type, str]]] = {}

    def __init__(self, **given: Any) -> None:
        given = self.spelled_out(given, strict=False)
        for each in self.declared():
            usual = each.default if each.default_factory is MISSING else each.default_factory()
            if (value := given.get(each.name, usual)) is MISSING:
                raise ValueError(f"no {each.name}: give --{each.name}, or `{each.name}` in the TOML file")
            object.__setattr__(self, each.name, _checked(each, value))

    @classmethod
    def declared(cls) -> list[Field]:
        return [each for each in fields(cls) if each.compare]

    @classmethod
    def arguments(cls) -> list[str]:
        return [*(each.name for each in cls.declared()), *cls.shorthands]

    @classmethod
    def essential(cls) -> list[str]:
        return [each.name for each in cls.declared() if not each.metadata.get("incidental")]

    @classmethod
    def spelled_out(cls, given: Mapping[str, Any], *, strict: bool = True) -> dict[str, Any]:
        """`given` without shorthands. Unless `strict`, one overrides its field, as `replace` needs."""
        known = cls.arguments()
        for name, value in given.items():
            check_name("setting", name, known)
            if name in cls.shorthands and value is not None:
                check_type(name, value, cls.shorthands[name][0])
        return dict(given)

    @classmethod
    def take(cls, flags: dict[str, Any]) -> dict[str, Any]:
        """Remove this class's arguments from a command's `flags`, and return them."""
        return {name: flags.pop(name) for name in cls.arguments() if name in flags}

    @classmethod
    def of(cls, other: "Options", **changes: Any) -> Self:
        """The values that `other` has for this class's fields, with `changes`."""
        known = cls.arguments()
        return cls(**{name: value for name, value in vars(other).items() if name in known} | changes)

    def stored(self) -> dict[str, Any]:
        """The values as they read back from JSON, where tuples are lists."""
        try:
            return json.loads(json.dumps({each.name: getattr(self, each.name) for each in self.declared()}))
        except TypeError as error:
            raise ValueError(f"options must be numbers, text, booleans or lists of them: {error}") from error


def _checked(declared: Field, value: Any) -> Any:
    name, about = declared.name, declared.metadata
    if value is not None and about.get("parse"):
        value = about["parse"](value)
    if isinstance(value, Integral) and not isinstance(value, bool):
        value = int(value)
        if isinstance(0.0, declared.type):  # type: ignore[arg-type]
            value = float(value) if value.bit_length() < 1000 else math.inf
    check_type(name, value, declared.type)
    if value is not None and about.get("choices"):
        check_name(name, value, about["choices"])
    if value is not None and about.get("least") is not None and not about["least"] <= value < math.inf:
        kind = "an integer of" if about["least"] else "finite and"
        raise ValueError(f"{name} must be {kind} at least {about['least']}, got {value!r}")
    return value


def check_type(name: str, value: object, kind: Any) -> None:
    """`isinstance`, except that `true` is not a number."""
    if not isinstance(value, kind) or (isinstance(value, bool) and kind not in (bool, bool | None)):
        raise ValueError(f"{name} must be {getattr(kind, '__name__', kind)}, got {value!r}")
