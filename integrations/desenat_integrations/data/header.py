"""The names of a text cloud's columns, from the lines above its points."""

import csv
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import ADVICE, XYZ, column_word, default_names, meanings, plain_name

PADDING = " \t,;|\"'\xa0"
NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)

# A comment's mark, and a label such as "Columns:".
_PREFIX = re.compile(r"^ *(?:[#%!/*]+ *)?(?:(?:columns?|fields?|format|header) *[:=] *)?", re.IGNORECASE)
# A name between spaces, with the unit that follows it.
_WORD = re.compile(r'"[^"]*"|[^\s"]+(?:\s+(?:\([^()]*\)|\[[^][]*\]))?')
_PROSE = {"of", "the", "by", "from", "with", "for", "in", "at", "on", "and", "is"}
_USUAL = {
    (".xyzrgb", 6): "x y z r g b",
    (".xyzn", 6): "x y z nx ny nz",
    (".pts", 4): "x y z intensity",
    (".pts", 7): "x y z intensity r g b",
}
# From this many rows on, a first column that counts them is no coincidence.
_COUNTED_ROWS = 16


def column_names(
    path: Path, above: list[str], table: np.ndarray, delimiter: str | None, columns: Sequence[object] | None
) -> list[str]:
    """A name for each column of `table`, or "". Unless `columns` are chosen, xyz is certain among them."""
    width = table.shape[1]
    readings = [(line, names) for line in reversed(above) for names in _readings(line, delimiter)]
    if columns and (wanted := {name.lower() for name in columns[:3] if isinstance(name, str)} - {*XYZ}):
        for _, names in readings:
            if len(names) == width and wanted <= {name.lower() for name in names}:
                return names
    try:
        quiet = bool(columns and not {*columns[:3]} & {*XYZ})
        return _understood(path, readings, table, delimiter, quiet)
    except ValueError:
        # Numbers need no header. Names that it cannot vouch for are left out.
        if not columns:
            raise
        return next((names for _, names in readings if len(names) == width), [""] * width)


def counts_rows(table: np.ndarray) -> bool:
    """Whether the first column is 0, 1, 2, ... or 1, 2, 3, ..."""
    return table.shape[1] > 3 and table[0, 0] in (0, 1) and bool((np.diff(table[:, 0]) == 1).all())


def _readings(line: str, delimiter: str | None) -> list[list[str]]:
    """The ways to split a line into names. A header need not use the separator of its rows."""
    line = _PREFIX.sub("", line[:10_000]).rstrip(" \t,;|")
    marks = [mark for mark in dict.fromkeys([delimiter, *",;|\t"]) if mark and mark in line]
    splits = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in marks]
    if delimiter in (None, "\t") or delimiter not in marks:
        splits += [re.split(r"\s{2,}", line.strip()), _WORD.findall(line)]
    return [[name.strip(PADDING) for name in names] for names in splits if any(names)]


def _understood(
    path: Path, readings: list[tuple[str, list[str]]], table: np.ndarray, delimiter: str | None, quiet: bool
) -> list[str]:
    width = table.shape[1]
    headers = [(line, names) for line, names in readings if _is_header(names)]
    exact = [names for _, names in headers if len(names) == width]
    if exact and len({tuple(map(meanings(tuple(names)).index, XYZ)) for names in exact}) == 1:
        return exact[0]
    if exact:
        raise ValueError(f"its headers disagree on where x, y and z are: {ADVICE}")
    understood = {line for line, _ in headers}
    for line, names in readings:
        if line not in understood and _could_be_header(line, names, width, delimiter):
            # With three columns, or three and an index, there are no others to mistake for xyz.
            index = [""] * (width == len(names) == 4 and not names[0])
            names = names[len(index) :]
            is_other = any(column_word(name) not in ("", XYZ[i % 3]) for i, name in enumerate(names))
            if width > 3 + len(index) or is_other:
                raise ValueError(f"its header, {line[:200]!r}, does not say where x, y and z are: {ADVICE}")
            if headers:
                break
            if not quiet:
                warnings.warn(f"took the columns {names} of {path.suffix} files for x, y, z", stacklevel=2)
            return [*index, *XYZ]
    if headers:
        return _fitted(*headers[0], table, delimiter, quiet)
    if width > 3 and {*XYZ} <= {word for line, _ in readings for word in plain_name(line).split()}:
        raise ValueError(f"the lines above its points mention x, y and z, but not as a header: {ADVICE}")
    titles = [line for line, names in readings if width > 3 and _is_doubtful_title(names, width)]
    is_counted = len(table) >= _COUNTED_ROWS and counts_rows(table)
    if not is_counted and len(table) >= (2 if titles else _COUNTED_ROWS) and _could_number_rows(table):
        raise ValueError(f"its first column could be x or the number of each row: {ADVICE}")
    if titles and not quiet:
        warnings.warn(f"took {titles[0][:80]!r} for a title. If it is a header, {ADVICE}", stacklevel=2)
    if is_counted:
        return default_names(width, ["", *XYZ])
    return default_names(width, _USUAL.get((path.suffix.lower(), width), "x y z").split())


def _is_header(names: list[str]) -> bool:
    """Whether names give the axes. "origin x 0 y 0 z 0" and "scan in x y z" do not."""
    is_prose = any(NUMBER.fullmatch(name) or name.lower() in _PROSE for name in names)
    return "x" in meanings(tuple(names)) and (_leads(names) or not is_prose)


def _leads(names: list[str]) -> bool:
    return meanings(tuple(names))[:3] == XYZ


def _could_be_header(line: str, names: list[str], width: int, delimiter: str | None) -> bool:
    words = [name for name in names if name and not NUMBER.fullmatch(name)]
    known = sum(bool(column_word(word)) for word in words)
    if delimiter and delimiter in line:
        # A sentence has commas too, but seldom one for each column.
        fits = len(names) >= width - 1 or not any(" " in name for name in names)
        return len(words) >= 3 and (fits if width > 3 else len(names) == 3)
    if _PROSE & {word.lower() for word in words}:
        return False
    if width > 3 and known and (len(words) >= width - 1 or known == len(names) > 1):
        return True
    return len(words) == len(names) == width


def _is_doubtful_title(names: list[str], width: int) -> bool:
    """Whether words could be a header that leaves out a name, or has names of several words."""
    if known := sum(bool(column_word(name)) for name in names):
        return known > 1 or len(names) >= width - 1
    return len(names) >= width - 1 and not any(NUMBER.fullmatch(n) or n.lower() in _PROSE for n in names)


def _fitted(line: str, names: list[str], table: np.ndarray, delimiter: str | None, quiet: bool) -> list[str]:
    """Match a header to rows with another number of values, where that leaves no doubt about xyz."""
    width, first = table.shape[1], table[:, 0]
    if len(names) < width and counts_rows(table):
        # R and pandas may write no name for the row numbers.
        names = ["", *names]
        if len(names) == width or _leads(names[1:]):
            return default_names(width, names)
    elif len(names) < width:
        is_index = _whole(first) and (len(np.unique(first)) == len(first) or not _whole(table[:, 1:4]))
        if _leads(names) and not (is_index or np.isnan(first).all() or re.match(r"\s\S", line)):
            if len(names) == width - 1 and not quiet:
                doubt = f"the header {line[:80]!r} is one name short. If it lacks the first, {ADVICE}"
                warnings.warn(doubt, stacklevel=2)
            return default_names(width, names)
    elif _leads(names) and (delimiter or "\t" not in line):
        # A name of several words was split, or the last columns are empty.
        return default_names(width)
    raise ValueError(f"its header names {len(names)} columns, {names}, but its rows have {width}: {ADVICE}")


def _could_number_rows(table: np.ndarray) -> bool:
    """Whether the first column could be an index that has gaps or was shuffled."""
    first, is_wide = table[:, 0], table.shape[1] > 3
    return is_wide and _whole(first) and not _whole(table[:, 1:4]) and len(np.unique(first)) == len(first)


def _whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())
