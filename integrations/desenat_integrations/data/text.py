"""Clouds as text: one point a line, as scanners, NumPy and spreadsheets write them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

_AXES = ("x", "y", "z")
_PADDING = " \t,;|\"'\xa0"
# A spreadsheet's errors, such as #DIV/0! and #N/A, are faulty values rather than comments.
_COMMENT = re.compile(r"(?:#(?![A-Z/0]+[!?]|N/A)|//).*")
_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_CELL = re.compile(rf"[^{_PADDING}]+")
_AXIS = re.compile(r"(?:.*[\W_])?([xyz])(?:[\W_].*)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
# From this many rows on, a first column that counts them is no coincidence.
_COUNTED_ROWS = 16


def read_text_cloud(path: Path) -> np.ndarray:
    """The points `(N, 3+F)` of a file, xyz first. Titles, a header, comments and blank lines are skipped."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-")
    lines = (_COMMENT.sub("", text) if "#" in text or "//" in text else text).split("\n")
    first = next((i for i, line in enumerate(lines) if _is_point(line)), None)
    if first is None:
        raise ValueError("it holds no points: expected UTF-8 text with x, y and z on each line")
    delimiter = _delimiter(lines[first])
    above = text.split("\n", first)[:first]
    names = _column_names(next((line for line in reversed(above) if line.strip(_PADDING)), ""), delimiter)
    positions = [i for i in range(first, len(lines)) if lines[i].strip(_PADDING)]
    if _is_column_numbers(lines, positions):
        del positions[0]
        names = list(_AXES)
    rows = [lines[i].strip(" ").rstrip(delimiter) for i in positions]
    while delimiter and all(row[0] == delimiter for row in rows):
        rows = [row[1:] for row in rows]
    if delimiter != "," and "," in text:
        rows = _with_decimal_points(rows)
    cells = rows[0].split(delimiter)
    words = [
        column
        for column, name in enumerate(names if len(names) == len(cells) else ())
        if name not in _AXES and not _NUMBER.fullmatch(cells[column].strip(_PADDING))
    ]
    points = np.delete(_parse(rows, positions, delimiter, words), words, axis=1)
    return _xyz_first(points, [name for column, name in enumerate(names) if column not in words])


def _is_point(line: str) -> bool:
    """Whether a line is meant as a point, even with faulty values. A title or a count of points is not."""
    cells = _CELL.findall(line)
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    is_table_row = sum(map(line.count, ",;\t")) >= 2 and any("." in number for number in numbers)
    return len(numbers) >= 3 or (len(numbers) == 2 and len(cells) <= 3) or is_table_row


def _delimiter(line: str) -> str | None:
    """The separator of a line of numbers; `None` is any white space."""
    for mark in ";|":
        if mark in line:
            return mark
    spaced = line.split()
    # In "0,5 1,5 2,5" the commas are decimal, and in "0.5, 1.5, 2.5" they separate.
    if "," in line and not (len(spaced) >= 3 and all(c.count(",") < 2 and c == c.strip(",") for c in spaced)):
        return ","
    # Splitting at each tab keeps an empty cell from shifting the others, but some files only align with tabs.
    tabbed = line.strip().split("\t")
    return "\t" if len(tabbed) >= 3 and all(tabbed) else None


def _column_names(header: str, delimiter: str | None) -> list[str]:
    """A header's names, with the likes of "X (mm)" and "pos_x" as "x"; none unless it has all three axes."""
    names = [name.strip(_PADDING) for name in header.lower().strip(f"{_PADDING}#/").split(delimiter)]
    if not set(_AXES) <= set(names):
        names = [match[1] if (match := _AXIS.fullmatch(name)) else name for name in names]
    return names if all(names.count(axis) == 1 for axis in _AXES) else []


def _is_column_numbers(lines: list[str], positions: list[int]) -> bool:
    """Whether the first line of numbers is the header "0,1,2" that pandas gives to unnamed columns."""
    if len(positions) < 2:
        return False
    first, second = lines[positions[0]], lines[positions[1]]
    cells = _CELL.findall(first)
    if cells != [str(i) for i in range(len(cells))] or "." not in second:
        return False
    if len(_CELL.findall(second)) == len(cells) + 1:
        return True
    raise ValueError(
        f"line {positions[0] + 1}, {first!r}, could be a header or a point: "
        "name the columns x, y, z, or write 0.0"
    )


def _with_decimal_points(rows: list[str]) -> list[str]:
    text = "\n".join(rows)
    values = re.findall(r"\d[\d.]*,[\d.,]*", text)
    if values and (re.search(r"\d\.\d", text) or all(_THOUSANDS.fullmatch(value) for value in values)):
        raise ValueError(
            f"the comma in {values[0]!r} could be a decimal mark or group thousands: "
            "save the file with decimal points and no grouping"
        )
    return text.replace(",", ".").split("\n")


def _parse(rows: list[str], positions: list[int], delimiter: str | None, unread: list[int]) -> np.ndarray:
    def table(some: list[str]) -> np.ndarray:
        zeros: Any = dict.fromkeys(unread, lambda _: 0.0)
        return np.loadtxt(some, delimiter=delimiter, comments=None, quotechar='"', converters=zeros, ndmin=2)

    try:
        return table(rows)
    except ValueError:
        # NumPy counts only the rows that it was given, so find the line that the user would see.
        expected = None
        for row, position in zip(rows, positions, strict=True):
            where = f"line {position + 1}, {row[:80]!r},"
            try:
                columns = table([row]).shape[1]
            except ValueError:
                raise ValueError(f"{where} has a value that is missing or not a number") from None
            if columns != (expected := expected or columns):
                raise ValueError(
                    f"{where} has {columns} values, but line {positions[0] + 1} has {expected}"
                ) from None
        raise


def _xyz_first(points: np.ndarray, names: list[str]) -> np.ndarray:
    """Drop a column of row numbers, and move the columns named x, y and z to the front."""
    if points.shape[1] > 3 and points[0, 0] in (0, 1) and (np.diff(points[:, 0]) == 1).all():
        if len(names) != points.shape[1]:
            points = points[:, 1:] if names or len(points) >= _COUNTED_ROWS else points
        elif names[0] not in _AXES:
            points, names = points[:, 1:], names[1:]
    columns = points.shape[1]
    if not names or (tuple(names[:3]) == _AXES and len(names) <= columns):
        return points
    if len(names) != columns:
        raise ValueError(f"its header names {len(names)} columns, {names}, but its rows have {columns}")
    xyz = [names.index(axis) for axis in _AXES]
    return points[:, xyz + [column for column in range(columns) if column not in xyz]]
