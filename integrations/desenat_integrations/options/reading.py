"""The options that say how scans and datasets are read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from desenat_integrations.options.declaring import Options, check_type, option

MAX_BYTES = 2**30
MAX_CLASSES = 10_000
XYZ = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")
COLORS = ("red", "green", "blue")
GROUPS = {"xyz": XYZ, "normals": NORMALS, "colors": COLORS, "colours": COLORS, "rgb": COLORS}
ALL = ("all",)
# For each up axis, the axis and the sign that x, y and z take to make y up. Each is its own inverse.
ROTATIONS = {"y": ((0, 1), (1, 1), (2, 1)), "z": ((0, -1), (2, 1), (1, 1)), "-y": ((0, 1), (1, -1), (2, -1))}
AUTO = "auto"
# The formats that say which axis is up.
CONVENTIONS = {".las": "z", ".laz": "z", ".bin": "z"}

Columns = tuple[str | int, ...]


def voting_rows(files: Sequence[str | PathLike[str]]) -> list[int]:
    """Which files vote on the up axis: those whose format has no convention, or else all."""
    unsettled = [row for row, file in enumerate(files) if Path(file).suffix.lower() not in CONVENTIONS]
    return unsettled or list(range(len(files)))


def as_columns(columns: str | Sequence[str | int]) -> Columns:
    """Check a choice such as `"xyz,normals"` or `[1, 2, 3]`, and spell out its groups."""
    check_type("columns", columns, str | Sequence)
    chosen: list[str | int] = []
    for column in columns.split(",") if isinstance(columns, str) else columns:
        name = str(column).strip()
        if type(column) in (bool, float) or re.fullmatch(r"(-\d+)?", name):
            raise ValueError(f"columns must be names, or numbers from 0, got {column!r}")
        chosen += [int(name)] if name.isdecimal() else GROUPS.get(name.lower(), [name])
    if tuple(chosen) != ALL and (len(chosen) < 3 or {*chosen[:3]} & {*NORMALS, *COLORS, "intensity"}):
        raise ValueError(f"columns must start with those of x, y and z, as in xyz,normals, got {columns!r}")
    return tuple(chosen)


def _as_column(column: Any) -> Any:
    return int(column) if isinstance(column, str) and column.isdecimal() else column


def _as_pattern(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except (re.error, TypeError) as error:
        raise ValueError(f"group_by must be a regular expression, got {pattern!r}: {error}") from error


def _as_words(words: Any) -> Any:
    listed = words.split(",") if isinstance(words, str) else words
    return tuple(str(word).strip().lower() for word in listed) if isinstance(listed, Sequence) else words


@dataclass(frozen=True, init=False)
class ScanOptions(Options):
    """How one scan becomes a model's input. `None` leaves the choice to a published dataset's protocol."""

    columns: tuple | None = option(
        None,
        "The columns to read, xyz first, by name or by number from 0: xyz,normals or 1,2,3 or all. "
        "[default: xyz]",
        parse=as_columns,
        incidental=True,
    )
    # No flag, as training finds it: what each channel means, or "". A scan with other channels is refused.
    names: tuple | None = option(None, "", parse=tuple, incidental=True)
    up: str = option(
        "y",
        "The axis that points up in the files. auto is a run's own, or else a guess. "
        "[default: auto; y for a checkpoint]",
        choices=(AUTO, *ROTATIONS),
    )
    # No flag: files with these suffixes are read by their format's convention, and not by `up`.
    conventions: tuple = option((), "", parse=tuple, incidental=True)
    num_points: int | None = option(None, "Points a cloud. [default: 1024; 2048 for parts]", least=1)
    sampling: str | None = option(
        None,
        "How a dataset's scans are thinned or padded. [default: stratified]",
        choices=("stratified", "random"),
        incidental=True,
    )
    normalize: bool | None = option(None, "Centre each cloud and scale it to radius 1. [default: normalize]")
    size: bool | None = option(
        None,
        "Give a built-in classifier each scan's real radius. [default: size, if the scans have real units]",
        incidental=True,
    )
    drop_nan: bool = option(True, "Drop points with NaN or infinity, or else refuse them.", incidental=True)
    drop_strays: bool | None = option(
        None, "Drop points far outside the object, and rows of 0,0,0. [default: drop-strays]", incidental=True
    )
    scale_colors: bool = option(
        True, "Bring 8-bit and 16-bit colours to the range from 0 to 1.", incidental=True
    )
    max_bytes: int = option(
        MAX_BYTES, "Refuse a file of one shape, or an unpacked archive, past this.", least=1, incidental=True
    )

    shorthands: ClassVar = {
        "z_up": (bool, "The same as --up z."),
        "xyz_only": (bool, "Drop the columns after xyz."),
    }

    @classmethod
    def spelled_out(cls, given: Mapping[str, Any], *, strict: bool = True) -> dict[str, Any]:
        given = super().spelled_out(given, strict=strict)
        if (z_up := given.pop("z_up", None)) is not None and z_up != (given.get("up") == "z"):
            if strict and "up" in given:
                raise ValueError(f"up is {given['up']}, but z_up is {z_up}: give only up (--up)")
            given["up"] = "z" if z_up else "y"
        elif z_up is not None:
            given.setdefault("up", "y")
        if given.pop("xyz_only", None):
            columns = as_columns(given.get("columns") or XYZ)
            given["columns"] = XYZ if columns == ALL else columns[:3]
        return given

    def changed(self, **changes: Any) -> Self:
        """With one command's options. An axis holds for every format, and auto leaves things as they are."""
        changes = self.spelled_out(changes)
        if changes.get("up") == AUTO:
            del changes["up"]
        if changes.get("normalize") is False:
            changes.setdefault("size", None)
        return replace(self, **{"conventions": ()} | changes if "up" in changes else changes)

    def convention(self, suffix: str) -> str | None:
        """The up axis of a file, if its format decides that."""
        return CONVENTIONS.get(suffix) if self.up == AUTO or suffix in self.conventions else None

    @property
    def z_up(self) -> bool:
        return self.up == "z"

    @property
    def xyz_only(self) -> bool:
        return len(self.columns or XYZ) == 3


@dataclass(frozen=True, init=False)
class Reading(ScanOptions):
    """How a dataset is read: the keyword arguments of `load_dataset`."""

    subset: int | None = option(None, "Read only so many shapes, taken evenly by class.", least=1)
    part_column: str | int | None = option(
        None, "The column or property that holds each point's part, by name or by number.", parse=_as_column
    )
    test_share: float | None = option(
        None, "Split a folder of <class>/<file>: test on this share of a class."
    )
    split_seed: int = option(0, "The seed of that split.", least=0)
    group_by: str | None = option(
        None,
        r"A regular expression that finds each file's group in its name, such as '^\d+'. A drawn split, by "
        "--test-share or for val, holds out whole groups.",
        parse=_as_pattern,
    )
    group_copies: bool = option(
        True, "Keep copies of a shape on one side of a drawn split. That reads every file.", incidental=True
    )
    suffixes: tuple | None = option(
        None, "Read only these of a folder's files, such as .ply,.pcd.", parse=_as_words, incidental=True
    )
    skip: tuple | None = option(
        None,
        "Pass over these folders beside train and test, such as raw,val or '*'.",
        parse=_as_words,
        incidental=True,
    )
    published: bool | None = option(
        None,
        "Read a published dataset's layout by its protocol. [default: if the classes are its own too]",
        incidental=True,
    )
    max_memory: int | None = option(
        None, "Refuse points that take more bytes. [default: the free memory]", least=1, incidental=True
    )
    max_classes: int = option(
        MAX_CLASSES, "Refuse labels that would make more classes than this.", least=1, incidental=True
    )

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if self.test_share is not None and not 0 < self.test_share < 1:
            raise ValueError(f"test_share must lie between 0 and 1, got {self.test_share}")

    def skips(self, folder: str) -> bool:
        return any(fnmatchcase(folder.lower(), pattern) for pattern in self.skip or ())
