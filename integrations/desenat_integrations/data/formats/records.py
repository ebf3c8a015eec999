"""What the formats share: rows of numbers and lists, and the check of a declared count."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

# How Microsoft's C library prints what is not finite. Taken for a comment, the # would leave a 1.
_WINDOWS_NAN = re.compile(r"1\.#(?:IND|INF|[QS]NAN)0*|nan\((?:ind|snan)\)")


class Table(NamedTuple):
    """A file's points or vertices as named `(N,)` columns, and a mesh's `(T, 3)` triangles."""

    columns: dict[str, np.ndarray]
    faces: np.ndarray | None = None
    withheld: np.ndarray | None = None


class Lists(NamedTuple):
    """A list for each record: their lengths, and their items end to end."""

    sizes: np.ndarray
    items: np.ndarray


def elements(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """A field `(N,)` or `(N, K)` as columns. Several are named `name_0`, `name_1` and so on."""
    columns = np.atleast_2d(values.T)
    return {name if len(columns) == 1 else f"{name}_{i}": column for i, column in enumerate(columns)}


def check_declared(path: Path, found: int, declared: int, what: str) -> None:
    if found < declared:
        raise ValueError(f"it is cut short: it has {found} of the {declared} {what} that it declares")
    if found > declared:
        warnings.warn(f"{path} declares {declared} {what}, but holds {found}", stacklevel=2)


def decode(content: bytes) -> str:
    """A file of numbers as text, with "\\n" between its lines."""
    # DOS ends a file with Ctrl-Z, and a C program may write its string's terminator.
    text = content.removesuffix(b"\x1a").removesuffix(b"\0").decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it has zero bytes, so it is damaged, or is not ASCII or UTF-8 text")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _WINDOWS_NAN.sub("nan", text) if ".#" in text or "nan(" in text else text


def text_lines(content: bytes) -> list[str]:
    """The lines that hold more than a comment."""
    lines = decode(content).split("\n")
    return [line for line in (line.partition("#")[0].strip() for line in lines) if line]


def text_table(rows: Sequence[str], least: int) -> np.ndarray:
    """The float64 values that every row has, which must be `least` or more."""
    if not rows:
        return np.empty((0, least))
    with suppress(ValueError):
        if (table := np.loadtxt(rows, comments=None, ndmin=2)).shape[1] >= least:
            return table
    values = [_numbers(row) for row in rows]
    width, shortest = min(zip(map(len, values), rows, strict=True))
    if width < least:
        raise ValueError(f"the line {shortest[:80]!r} has {width} values, and needs {least}")
    return np.array([row[:width] for row in values])


def text_records(rows: Sequence[str], is_list: Sequence[bool]) -> list[np.ndarray | Lists]:
    """Each property of rows in which a list is its length and then its items. Further values are ignored."""
    if not any(is_list):
        return list(text_table(rows, len(is_list)).T[: len(is_list)])
    if list(is_list) == [True] and rows:
        with suppress(ValueError):
            table = np.loadtxt(rows, comments=None, ndmin=2)
            if table[0, 0] in range(table.shape[1]) and (table[:, 0] == table[0, 0]).all():
                return [Lists(table[:, 0].astype(np.int64), table[:, 1 : 1 + int(table[0, 0])].ravel())]
    sizes: list[list[int]] = [[] for _ in is_list]
    items: list[list[float]] = [[] for _ in is_list]
    for row in rows:
        values, at = _numbers(row), 0
        for index, listed in enumerate(is_list):
            size = values[at] if listed and at < len(values) else 1.0
            at += listed
            if not (size.is_integer() and 0 <= size <= len(values) - at):
                raise ValueError(f"the line {row[:80]!r} has fewer values than it declares")
            sizes[index].append(int(size))
            items[index] += values[at : at + int(size)]
            at += int(size)
    return [
        Lists(np.array(size, np.int64), np.array(item)) if listed else np.array(item)
        for listed, size, item in zip(is_list, sizes, items, strict=True)
    ]


def _numbers(row: str) -> list[float]:
    try:
        return [float(value) for value in row.replace("_", "?").split()]
    except ValueError:
        raise ValueError(f"the line {row[:80]!r} has a value that is not a number") from None
