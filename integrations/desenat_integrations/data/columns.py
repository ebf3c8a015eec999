"""What a file's columns mean, and which of them a user asked for."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

Columns = tuple[str | int, ...]

XYZ = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")
COLORS = ("red", "green", "blue")
ADVICE = "choose the columns with columns= (--columns), xyz first, by name or by number from 0, as in 1,2,3"

_GROUPS = {"xyz": XYZ, "normals": NORMALS, "colors": COLORS, "colours": COLORS, "rgb": COLORS}
_SYNONYMS = {
    "intensity": "intensity|i|remission|reflectance|reflectivity",
    **{color: f"{color}|{color[0]}f?" for color in COLORS},
    **{f"n{axis}": f"(n|norm|normals?) ?{axis}|{axis} ?normal|normals {i}" for i, axis in enumerate(XYZ)},
}
_POSITION = "p|pt|pos|position|points?|coords?|coordinates?|loc|location|vertex|cartesian"
_OTHER_VECTOR = re.compile(
    r"\b(n|norm\w*|v|vel\w*|acc\w*|gyro\w*|dir\w*|rot\w*|scale|size|sigma|std\w*|err\w*|origin|sensor)\b"
)
# From the surest way to name an axis to the least sure.
_AXIS_NAMES = (
    XYZ,
    [f"({_POSITION}) ?{axis}|{axis} ?({_POSITION})|points {i}" for i, axis in enumerate(XYZ)],
    [f"(.* )?{axis}( .*)?" for axis in XYZ],
    ["east(ing)?", "north(ing)?", "z|h|height|elev(ation)?|alt(itude)?|up"],
)


def as_columns(columns: str | Sequence[str | int] | None) -> Columns | None:
    """Check a choice such as `"xyz,normals"` or `[1, 2, 3]`, and spell out its groups."""
    if columns is None:
        return None
    chosen: list[str | int] = []
    for column in columns.split(",") if isinstance(columns, str) else columns:
        name = str(column).strip()
        if type(column) in (bool, float) or re.fullmatch(r"(-\d+)?", name):
            raise ValueError(f"columns must be names, or numbers from 0, got {column!r}")
        chosen += [int(name)] if name.isdecimal() else _GROUPS.get(name.lower(), [name])
    if len(chosen) < 3 or {*chosen[:3]} & {*NORMALS, *COLORS, "intensity"}:
        raise ValueError(f"columns must start with those of x, y and z, as in xyz,normals, got {columns!r}")
    return tuple(chosen)


def plain_name(name: str) -> str:
    """A column's name in lower-case words, without its unit: "posX [m]" is "pos x"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"(?<=.)(\([^()]*\)|\[[^][]*\])", "", name))
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


@lru_cache(maxsize=64)
def meanings(names: tuple[str, ...]) -> tuple[str, ...]:
    """Each column's usual name, such as "x", "nx" or "red", or "". Axes are given only if all are certain."""
    plain = [re.sub("^(scalar|diffuse|colou?r) ", "", plain_name(name)) for name in names]
    found = [next((key for key, form in _SYNONYMS.items() if re.fullmatch(form, n)), "") for n in plain]
    if not {*COLORS} <= {*found}:
        # The b of a, b, c is not blue.
        found = [
            key if key not in COLORS or key == name else "" for key, name in zip(found, plain, strict=True)
        ]
    candidates = [(i, name) for i, name in enumerate(plain) if not _OTHER_VECTOR.search(name)]
    for forms in _AXIS_NAMES:
        axes = [[i for i, name in candidates if re.fullmatch(form, name)] for form in forms]
        if all(axes):
            if sum(map(len, axes)) == len({columns[0] for columns in axes}) == 3:
                for axis, (column,) in zip(XYZ, axes, strict=True):
                    found[column] = axis
            break
    return tuple(found)


def names_axes(names: Sequence[str]) -> bool:
    return "x" in meanings(tuple(names))


def default_names(width: int, usual: Sequence[str] = XYZ) -> list[str]:
    """Names for a file that gives none."""
    return [*usual, *[""] * width][:width]


def find_columns(names: Sequence[str], columns: Columns) -> list[int]:
    """Where each chosen column lies among a file's."""
    return [_find(names, column) for column in columns]


def _find(names: Sequence[str], column: str | int) -> int:
    if isinstance(column, int):
        if column >= len(names):
            raise ValueError(f"it has no column {column}: its {len(names)} columns are numbered from 0")
        return column
    for known, wanted in (
        (names, column),
        ([name.lower() for name in names], column.lower()),
        (meanings(tuple(names)), meanings((column,))[0] or column.lower()),
    ):
        if known.count(wanted) == 1:
            return known.index(wanted)
    listed = ", ".join(f"{number} {name!r}" if name else str(number) for number, name in enumerate(names))
    raise ValueError(f"no single column is named {column!r} (it has {listed[:300]}): {ADVICE}")


def unscaled_colors(points: np.ndarray, names: Sequence[str]) -> list[int]:
    """The channels of a cloud that hold colours above 1, by their `meanings`, or else by their values."""
    colors = [column for column, name in enumerate(names) if name in COLORS]
    if not colors and len(names) >= 6:
        run: list[int] = []
        for column in range(3, len(names)):
            run = [*run, column] if not names[column] and _could_be_color(points[:, column]) else []
            if len(run) >= 3 and points[:, run].max() > 1:
                colors = run
    return colors if colors and points[:, colors].max() > 1 else []


def _could_be_color(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and (1.5 < values.max() <= 255 or np.isin(values, (0, 1)).all()))
