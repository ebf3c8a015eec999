"""Stored files: written whole or not at all, and marked with their format and version."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from desenat_integrations._support.migrations import migrate, version_of

PathLike = str | os.PathLike[str]

# Far more than any of our files has, and far less than Python can copy or print.
_MOST_LEVELS = 64
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(rf"(?:\.[^.,=\n]++){{{4 * _MOST_LEVELS}}}")
_TOO_DEEP = f"it nests lists or tables more than {_MOST_LEVELS} deep: flatten them"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path` to write to; it becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        # A failed write names no file.
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, f"{error.strerror}, so this could not be saved", str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


@contextmanager
def undamaged(path: Path) -> Iterator[None]:
    """Name `path` if what was read from it proves to lack an entry, or to hold one of the wrong kind."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from error


def parse_json(text: str | bytes) -> Any:
    return _shallow(json.loads, text)


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    return _shallow(tomllib.loads, text)


def _shallow(parse: Callable[[Any], Any], text: str | bytes) -> Any:
    try:
        level = [content := parse(text)]
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    for _ in range(_MOST_LEVELS + 1):
        groups = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not groups:
            return content
        level = [item for group in groups for item in group]
    raise ValueError(_TOO_DEEP)


def check_format(path: Path, header: object, kind: str) -> int:
    """Check the `format` entry of a stored file, and return its `version`."""
    if not isinstance(header, Mapping) or header.get("format") != f"desenat-{kind}":
        raise ValueError(f"{path} is not a desenat {kind} file")
    if (version := str(header.get("version"))) not in map(str, range(1, version_of(kind) + 1)):
        raise ValueError(
            f"{path} has {kind} format {version}, and this release reads up to {version_of(kind)}: "
            "upgrade desenat-aug"
        )
    return int(version)


def format_entries(kind: str) -> dict[str, Any]:
    return {"format": f"desenat-{kind}", "version": version_of(kind)}


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({**format_entries(kind), **content}, indent=1) + "\n")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """What any release's `write_json` wrote, in today's form, and without its `format` and `version`."""
    try:
        content = parse_json(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    version = check_format(path, content, kind)
    with undamaged(path):
        return migrate(
            kind, version, {key: content[key] for key in content if key not in ("format", "version")}
        )
