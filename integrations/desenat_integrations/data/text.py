"""Clouds as text: one point a line, as scanners, NumPy and spreadsheets write them."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

_AXES = ("x", "y", "z")
_COMMENTS = ("#", "//")
_PADDING = " \t,;|\"'\xa0"
_NUMBER = re.compile(r"[-+−]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_CELL = re.compile(rf"[^{_PADDING}]+")
_AXIS = re.compile(r"(?:.*[\W_])?([xyz])(?:\W.*|_.*)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
# From this many rows on, a first column that counts them is no coincidence.
_COUNTED_ROWS = 16


def read_text_cloud(path: Path) -> np.ndarray:
    """The points `(N, 3+F)` of a file, xyz first. Titles, a header, comments and blank lines are passed over."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    first = next((i for i, line in enumerate(lines) if _holds_numbers(line)), None)
    if first is None:
        raise ValueError("it holds no points: expected UTF-8 text with x, y and z on each line")
    delimiter = _delimiter(lines[first])
    if _is_column_numbers(lines, first):
        first += 1
    numbers = [
        i
        for i in range(first, len(lines))
        if (line := lines[i].lstrip(_PADDING)) and not line.startswith(_COMMENTS)
    ]
    rows = "\n".join([lines[i].strip(f" {delimiter or ''}") for i in numbers]).replace("−", "-")
    if delimiter != "," and "," in rows:
        _check_decimal_commas(rows)
        rows = rows.replace(",", ".")
    points = _parse(rows.split("\n"), numbers, delimiter)
    header = next((line for line in reversed(lines[:first]) if line.strip(_PADDING)), "")
    return _xyz_first(
        points, [name.strip(_PADDING) for name in header.strip(f"{_PADDING}#/").split(delimiter)]
    )


def _holds_numbers(line: str) -> bool:
    """Whether a line is meant as a point, even one with a faulty value. A lone count of points is not."""
    cells = _CELL.findall(line.partition("#")[0])
    numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
    return numbers >= 2 and 2 * numbers > len(cells) and not line.lstrip().startswith(_COMMENTS)


def _delimiter(line: str) -> str | None:
    """The separator of a line of numbers; `None` is any white space."""
    line = line.partition("#")[0].strip()
    for mark in ";|":
        if mark in line:
            return mark
    # In "0,5 1,5 2,5" the commas are decimal, and in "0.5, 1.5, 2.5" they separate.
    spaced = line.split()
    if "," in line and (len(spaced) < 3 or any(cell[0] == "," or cell[-1] == "," for cell in spaced)):
        return ","
    # One tab a column keeps an empty cell from shifting the others, unless tabs only align them.
    return "\t" if "\t" in line and len(line.split("\t")) == len(spaced) else None


def _is_column_numbers(lines: list[str], first: int) -> bool:
    """Whether the first line of numbers is the header "0,1,2" that pandas gives to unnamed columns."""
    cells = _CELL.findall(lines[first])
    following = "".join(islice(lines, first + 1, first + 2))
    if cells != [str(i) for i in range(len(cells))] or "." not in following:
        return False
    if len(_CELL.findall(following)) == len(cells) + 1:
        return True
    raise ValueError(
        f"line {first + 1}, {lines[first]!r}, could be a header or a point: name the columns x, y, z, or write 0.0"
    )


def _check_decimal_commas(rows: str) -> None:
    with_commas = re.findall(r"\d[\d.]*,[\d.,]*", rows)
    if with_commas and ("." in rows or all(_THOUSANDS.fullmatch(value) for value in with_commas)):
        raise ValueError(
            f"the comma in {with_commas[0]!r} could be a decimal mark or group thousands: "
            "save the file with decimal points and no grouping"
        )


def _parse(rows: list[str], numbers: list[int], delimiter: str | None) -> np.ndarray:
    def table(some: list[str]) -> np.ndarray:
        return np.loadtxt(some, delimiter=delimiter, quotechar='"', ndmin=2)

    try:
        return table(rows)
    except ValueError:
        # NumPy counts only the rows that it was given, so find the line that the user would see.
        for row, number in zip(rows, numbers, strict=True):
            where = f"line {number + 1}, {row[:80]!r},"
            try:
                columns = table([row]).shape[1]
            except ValueError:
                raise ValueError(f"{where} has a value that is missing or not a number") from None
            if columns != (expected := table(rows[:1]).shape[1]):
                raise ValueError(
                    f"{where} has {columns} values, but line {numbers[0] + 1} has {expected}"
                ) from None
        raise


def _xyz_first(points: np.ndarray, names: list[str]) -> np.ndarray:
    """Drop a column of row numbers, and move the columns that the header calls x, y and z to the front."""
    rows, columns = points.shape
    labels = [name.lower() for name in names]
    if not set(_AXES) <= set(labels):
        labels = [match[1] if (match := _AXIS.fullmatch(label)) else label for label in labels]
    named = set(_AXES) <= set(labels)
    if columns > 3 and points[0, 0] in (0, 1) and (np.diff(points[:, 0]) == 1).all():
        is_labelled = len(labels) == columns
        if labels[0] not in _AXES if named and is_labelled else named or rows >= _COUNTED_ROWS:
            points, labels, columns = points[:, 1:], labels[is_labelled:], columns - 1
    if not named:
        return points
    xyz = [labels.index(axis) for axis in _AXES]
    if len(labels) != columns and (xyz != [0, 1, 2] or len(labels) > columns):
        raise ValueError(f"its header names {len(labels)} columns, {names}, but its rows have {columns}")
    return points[:, xyz + [column for column in range(columns) if column not in xyz]]
