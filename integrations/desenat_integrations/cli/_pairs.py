"""Flags of the form KEY=VALUE."""

import tomllib
from typing import Any

from desenat_integrations._support.files import parse_toml

# As a word, "False" would be true.
_PYTHON = {"True": True, "False": False, "None": None}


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
