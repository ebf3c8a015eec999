"""Stored files: written whole or not at all, and marked with their format and version."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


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
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def check_format(path: Path, header: object, kind: str, version: int) -> None:
    """Check the `format` and `version` entries of a stored file."""
    if not isinstance(header, Mapping) or header.get("format") != f"desenat-{kind}":
        raise ValueError(f"{path} is not a desenat {kind} file")
    if str(header.get("version")) != str(version):
        raise ValueError(
            f"{path} has {kind} format {header.get('version')}, and this release reads {version}: "
            "upgrade desenat-aug"
        )


def write_json(path: Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    write_text(
        path, json.dumps({"format": f"desenat-{kind}", "version": version, **content}, indent=1) + "\n"
    )


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, without its `format` and `version`."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    check_format(path, content, kind, version)
    return {key: value for key, value in content.items() if key not in ("format", "version")}
