"""What the formats share: rows of numbers and lists, and the check of a declared count."""

import io
import re
import struct
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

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


class Field(NamedTuple):
    """A record's number, or with a `size_code` its list. Codes are those of struct and NumPy, as in "<f"."""

    name: str
    code: str
    size_code: str = ""


Values = dict[str, Any]  # an array, or `Lists`, for each field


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


def text_records(rows: Sequence[str], fields: Sequence[Field]) -> Values:
    """Each field of rows in which a list is its length and then its items. Further values are ignored."""
    if not any(field.size_code for field in fields):
        return dict(zip((field.name for field in fields), text_table(rows, len(fields)).T, strict=False))
    if len(fields) == 1 and rows:
        with suppress(ValueError):
            table = np.loadtxt(rows, comments=None, ndmin=2)
            if (size := table[0, 0]) in range(table.shape[1]) and (table[:, 0] == size).all():
                return {fields[0].name: Lists(table[:, 0].astype(int), table[:, 1 : 1 + int(size)].ravel())}

    def take(row: str, values: Iterable[float], _code: str, size: float) -> list[float]:
        if len(taken := list(islice(values, int(size) if 0 <= size < len(row) else 0))) != size:
            raise ValueError(f"the line {row[:80]!r} has fewer values than it declares")
        return taken

    return _walk((partial(take, row, iter(_numbers(row))) for row in rows), fields)


def binary_records(stream: io.BytesIO, count: int, fields: Sequence[Field]) -> Values:
    """The next `count` records, read at once if each of their lists is as long as in the first."""
    start, body = stream.tell(), stream.getvalue()

    def skip(size: int) -> int:
        at = stream.tell()
        if not 0 <= size <= len(body) - at:
            raise ValueError(f"it is cut short or damaged, in its {count:,} records of {fields[0].name!r}")
        stream.seek(at + size)
        return at

    def take(code: str, size: float) -> tuple:
        at = skip(int(size) * struct.calcsize(code))
        return struct.unpack_from(f"{code[0]}{int(size)}{code[1]}", body, at)

    if not any(field.size_code for field in fields):
        record = np.dtype([(name, code) for name, code, _ in fields])
        records = np.frombuffer(body, record, count, skip(count * record.itemsize))
        return {field.name: records[field.name] for field in fields}
    first = _walk(repeat(take, min(count, 1)), fields)
    end, layout = start + count * (stream.tell() - start), list[tuple]()
    for name, code, size_code in fields:
        layout += [(f" {name}", size_code)] if size_code else []
        layout.append((name, code, first[name].items.shape if size_code else ()))
    if end <= len(body):
        records = np.frombuffer(body, layout, count, start)
        sizes = {name: records[f" {name}"].astype(np.int64) for name, _, size_code in fields if size_code}
        if all((each == each[:1]).all() for each in sizes.values()):
            stream.seek(end)
            lists = {name: Lists(each, records[name].ravel()) for name, each in sizes.items()}
            return {field.name: records[field.name] for field in fields} | lists
    stream.seek(start)
    return _walk(repeat(take, count), fields)


def _walk(records: Iterable[Callable[[str, float], Sequence]], fields: Sequence[Field]) -> Values:
    """Read record by record. Each is a function that takes its next so many values of a code."""
    lists: list[tuple[list, list]] = [([], []) for _ in fields]
    for take in records:
        for (_, code, size_code), (sizes, items) in zip(fields, lists, strict=True):
            sizes += take(size_code, 1) if size_code else ()
            items += take(code, sizes[-1] if size_code else 1)
    return {
        name: Lists(np.array(sizes, np.int64), np.array(items)) if size_code else np.array(items)
        for (name, _, size_code), (sizes, items) in zip(fields, lists, strict=True)
    }


def _numbers(row: str) -> list[float]:
    try:
        return [float(value) for value in row.replace("_", "?").split()]
    except ValueError:
        raise ValueError(f"the line {row[:80]!r} has a value that is not a number") from None
