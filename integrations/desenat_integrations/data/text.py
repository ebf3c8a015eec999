"""Clouds as text: one point a line, as scanners, NumPy and spreadsheets write them."""

import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from desenat_integrations.data.clouds import Shape, check_layout
from desenat_integrations.data.columns import ADVICE, choose_columns, meanings, plain_name
from desenat_integrations.data.formats.records import check_declared, decode
from desenat_integrations.data.header import NUMBER, PADDING, column_names, counts_rows
from desenat_integrations.options.reading import ALL, XYZ, Columns, ScanOptions

# A spreadsheet's errors, such as #DIV/0! and #N/A, are faulty values rather than comments.
_COMMENT = re.compile(r"(?:#(?![A-Z/0]+[!?]|N/A)|//|^%).*", re.MULTILINE)
_CELL = re.compile(rf"[^{PADDING}]+")
_MISSING = re.compile(r"|#?n/?a|null|none", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_QUOTED_COMMA = re.compile(r'"[-+]?\d[\d.]*,\d[\d.,eE+-]*"')
_UNNAMED = re.compile(r"|Unnamed: \d+")
_SUMMARY = re.compile(r'[ \t,;|"]*(?:(?:grand )?totals?|sum|mean|average):?"? *[\t,;|]', re.IGNORECASE)
_EMPTY, _WORD = 1, 2
_EXAMPLE = 16
_FAULTY = "has a value that is missing or not a number"


def read_text(path: Path, options: ScanOptions, part: str | int | None = None) -> Shape:
    """The chosen columns of a file. Titles, a header, comments and blank lines are skipped."""
    text = decode(path.read_bytes()).replace("−", "-")
    lines = (_COMMENT.sub("", text) if any(mark in text for mark in ("#", "//", "%")) else text).split("\n")
    named = None if options.columns == ALL else options.columns
    named = named if part is None else (*(named or XYZ), part)
    first = _first_point(lines)
    # A point with no return may be a row number and nothing else.
    full = (line for line in lines[first:] if len(_CELL.findall(line)) > 1)
    delimiter = _delimiter(next(full, lines[first]))
    above = text.split("\n", first)[:first]
    positions = [i for i in range(first, len(lines)) if lines[i].strip(PADDING)]
    if numbered := _column_numbers(lines, positions, named):
        above = [(delimiter or " ").join(numbered)]
        del positions[0]
    positions = _without_counts(path, lines, positions)
    rows = [lines[i].strip(" ") for i in positions]
    # An empty margin is dropped, unless a header names it or the user has counted it.
    margin = None if any(isinstance(column, int) for column in named or ()) else delimiter
    while margin and all(row[0] == margin for row in rows + _tabular(above, margin)):
        rows, above = [row[1:] for row in rows], [line.removeprefix(margin) for line in above]
    table, faults = _parse(*_with_decimal_points(rows, delimiter), positions)
    check_layout(table.shape, table.dtype)
    _point_out_commented_rows(path, text, delimiter, table.shape[1])
    names = column_names(path, above, table, delimiter, named)
    # Row numbers, and named columns of words, are no channels.
    words = (faults[0] > 0) & ((faults == _WORD).any(axis=0) | faults.all(axis=0))
    unfit = [column for column, name in enumerate(names) if name and words[column]] + [0] * counts_rows(table)
    leading = min((column for column, name in enumerate(meanings(tuple(names))) if name in XYZ), default=0)
    unfit += [column for column in range(leading) if _UNNAMED.fullmatch(names[column])]
    chosen = choose_columns(tuple(names), options.columns, part, tuple(unfit))
    read = chosen.places if chosen.part is None else [*chosen.places, chosen.part]
    faulty = (faults[:, read] > (_EMPTY if options.drop_nan else 0)).any(axis=1)
    if faulty.any():
        row = int(faulty.argmax())
        raise ValueError(f"line {positions[row] + 1}, {rows[row][:80]!r}, {_FAULTY}")
    return Shape.of(table, chosen)


def _point_out_commented_rows(path: Path, text: str, delimiter: str | None, width: int) -> None:
    """A name such as #12, a colour such as #ff0000 or a spreadsheet's #NV hides its whole row."""
    for line in re.findall(r"^#\S.*", text, re.MULTILINE) if "#" in text else ():
        cells = line.split(delimiter)
        numbers = sum(bool(NUMBER.fullmatch(cell.strip(PADDING))) for cell in cells)
        if len(cells) == width and numbers >= 2 and _COMMENT.match(line):
            warnings.warn(f"{path}: took lines such as {line[:80]!r} for comments, not points", stacklevel=2)
            return


def _tabular(lines: list[str], delimiter: str) -> list[str]:
    return [line for line in lines if line.strip(PADDING).count(delimiter) >= 2]


def _first_point(lines: list[str]) -> int:
    last = next((line for line in reversed(lines) if _is_point(line)), None)
    if last is None:
        raise ValueError("it holds no points: expected UTF-8 text with x, y and z on each line")
    return next(i for i, line in enumerate(lines) if _is_point(line) and not _is_title(line, last))


def _is_point(line: str) -> bool:
    """Whether a line is meant as a point, even with faulty values. A count of points is not."""
    cells = _CELL.findall(line)
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(cells) >= 3 and all(NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell) for cell in cells):
        return True
    is_table_row = sum(map(line.count, ",;\t")) >= 2 and (cells == ["0"] or any("." in n for n in numbers))
    return len(numbers) >= 3 or (len(numbers) == 2 and len(cells) <= 3) or is_table_row


def _is_title(line: str, point: str) -> bool:
    """Whether a line with numbers, such as "Scan 1 2024", starts with a word and is unlike `point`."""

    def starts_with_word(text: str) -> bool:
        cell = _CELL.findall(text)[0]
        return cell[0].isalpha() and not (NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell))

    if not starts_with_word(line) or starts_with_word(point):
        return False
    delimiter = _delimiter(point)
    cells = [cell.strip(PADDING) for cell in line.rstrip(PADDING).split(delimiter)]
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
    width = len(point.rstrip(PADDING).split(delimiter))
    if delimiter or "." in line:
        return len(cells) != width and numbers < 3
    return len(cells) != width or numbers < 3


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


def _column_numbers(lines: list[str], positions: list[int], named: Columns | None) -> list[str]:
    """Names in place of the header "0,1,2" that pandas gives to unnamed columns, if the file has it."""
    if len(positions) < 2 or {*XYZ} <= {*plain_name(" ".join(lines[: positions[0]])).split()}:
        return []
    first, second = lines[positions[0]], lines[positions[1]]
    cells = _CELL.findall(first)
    has_index = len(_CELL.findall(second)) == len(cells) + 1
    # Counted from 1, they are a likely first point of a small example.
    start = int(cells[0] == "1" and len(positions) > _EXAMPLE)
    if cells != [str(start + i) for i in range(max(len(cells), 2))]:
        return []
    if not (has_index or named):
        raise ValueError(
            f"line {positions[0] + 1}, {first!r}, could be a header or a point. "
            f"If it is a point, write {start}.0; if a header, {ADVICE}"
        )
    return [*['""'] * has_index, *XYZ, *cells[3:]]


def _without_counts(path: Path, lines: list[str], positions: list[int]) -> list[int]:
    """Leave out a spreadsheet's totals, and check the count of points. PTS has one above each scan."""
    while len(positions) > 1 and _SUMMARY.match(lines[positions[-1]]):
        positions = positions[:-1]
    above = (line.strip(PADDING) for line in lines[: positions[0]])
    before = next((line for line in above if line.isdecimal()), None)
    if before is None:
        return positions
    if path.suffix.lower() == ".pts":
        counts = {i for i in positions if lines[i].strip().isdecimal()}
        declared = int(before) + sum(int(lines[i]) for i in counts)
        positions = [i for i in positions if i not in counts]
        check_declared(path, len(positions), declared, "points")
    elif int(before) > len(positions):
        # Here the number may as well be a title.
        warnings.warn(f"{path} may be cut short: it has {len(positions)} points under {before}", stacklevel=2)
    return positions


def _with_decimal_points(rows: list[str], delimiter: str | None) -> tuple[list[str], str | None]:
    text = "\n".join(rows)
    if delimiter == "," and '"' in text and _QUOTED_COMMA.search(text):
        rows, delimiter = ["\t".join(cells) for cells in _cells(rows, delimiter)], "\t"
        text = "\n".join(rows)
    if delimiter == "," or "," not in text:
        return rows, delimiter
    values = re.findall(r"(?<![\d.])\d[\d.]*,[\d.,]*", text)
    if values and (re.search(r"\d\.\d", text) or all(_THOUSANDS.fullmatch(value) for value in values)):
        raise ValueError(
            f"the comma in {values[0]!r} could be a decimal mark or group thousands: "
            "save the file with decimal points and no grouping"
        )
    return text.replace(",", ".").split("\n"), delimiter


def _cells(rows: list[str], delimiter: str | None) -> Iterator[list[str]]:
    for row in rows:
        if '"' in row:
            row = row if delimiter else " ".join(row.split())
            yield next(csv.reader([row], delimiter=delimiter or " ", skipinitialspace=True))
        else:
            yield row.split(delimiter)


def _parse(rows: list[str], delimiter: str | None, positions: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Every value, and each cell's fault: 0, `_EMPTY` or `_WORD`. A faulty cell holds NaN."""
    trimmed = [row.rstrip(delimiter) for row in rows]
    with suppress(ValueError):
        table = np.loadtxt(trimmed, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
        # An open quotation mark joins lines.
        if len(table) == len(rows):
            return table, np.zeros(table.shape, np.uint8)
    width = min(len(next(_cells(rows, delimiter))), max(map(len, _cells(trimmed, delimiter))))
    for row, position, cells in zip(rows, positions, _cells(rows, delimiter), strict=True):
        if len(cells) < width or any(map(str.strip, cells[width:])):
            count = f"has {len(cells)} values, but line {positions[0] + 1} has {width}"
            raise ValueError(f"line {position + 1}, {row[:80]!r}, {count if all(cells[:width]) else _FAULTY}")
    table, faults = np.full((len(rows), width), np.nan), np.zeros((len(rows), width), np.uint8)
    for index, cells in enumerate(_cells(rows, delimiter)):
        for column, cell in enumerate(cells[:width]):
            try:
                # Python would read 1_2 as 12.
                table[index, column] = float(cell.replace("_", "?"))
            except ValueError:
                faults[index, column] = _EMPTY if _MISSING.fullmatch(cell.strip()) else _WORD
    return table, faults
