"""What a file's columns mean, and which of them a user asked for."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from desenat_integrations.options.reading import ALL, COLORS, GROUPS, NORMALS, XYZ, Columns

ADVICE = "choose the columns with columns= (--columns), xyz first, by name or by number from 0, as in 1,2,3"
SOME_COLOR = "color"

_SYNONYMS = {
    "intensity": "intensity|i|remission|reflectance|reflectivity",
    **{color: f"{color}|{color[0]}f?" for color in COLORS},
    **{f"n{axis}": f"(n|norm|normals?) ?{axis}|{axis} ?normal|normals? {i}" for i, axis in enumerate(XYZ)},
}
_POSITION = "p|pt|pos|position|points?|coords?|coordinates?|loc|location|vertex|cartesian"
# Vectors that are no positions, and positions that are not the points'.
_OTHER_VECTOR = re.compile(
    r"\b(n|v[xyz]?|(norm|vel|acc|gyro|grad|mag|dir|rot|std|err)\w*|scale|size|sigma)\b"
)
_VIEWPOINT = re.compile(r"\b(origin|sensor|scanner|camera|vp)\b")
# From the surest way to name an axis to the least sure.
_PLAIN_AXES = [f"{axis}( (in )?([mck]?m|ft))?" for axis in XYZ]
_POSITION_AXES = [
    f"({_POSITION}) ?{axis}|{axis} ?({_POSITION})|(points|xyz) {i}|location {i + 1}"
    for i, axis in enumerate(XYZ)
]
_SURVEY_AXES = ["x|east(ing)?", "y|north(ing)?", "z|h|height|elev(ation)?|alt(itude)?|up"]
_LOOSE_AXES = [rf"(.* )?{axis}\d?( .*)?" for axis in XYZ]
# Too unsure to be read, as in "wx", but enough to put another three in doubt.
_SHORT_AXES = [rf"\w+{axis}|{axis}\w+" for axis in XYZ]
_COLUMN_WORD = re.compile(
    r"[xyz]|n[xyz]|r|id|index|time\w*|label|class\w*|intensity|red|green|blue|normals?|range|azimuth|theta|phi"
    r"|lat(itude)?|lon(g|gitude)?|east(ing)?|north(ing)?"
)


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
    for axis, column in zip(XYZ, _axes(plain, found), strict=False):
        found[column] = axis
    return tuple(found)


def _axes(plain: list[str], known: list[str]) -> list[int]:
    """The columns of x, y and z, or none if another three could as well be."""
    candidates = {i: name for i, name in enumerate(plain) if not (known[i] or _OTHER_VECTOR.search(name))}

    def matches(forms: Sequence[str]) -> list[list[int]]:
        return [[i for i, name in candidates.items() if re.fullmatch(form, name)] for form in forms]

    ways = (XYZ, _PLAIN_AXES, _POSITION_AXES, _SURVEY_AXES, _LOOSE_AXES)
    surest = next((forms for forms in ways if all(matches(forms))), XYZ)
    axes = [column for columns in matches(surest) for column in columns]
    if not (all(matches(surest)) and len(axes) == len({*axes}) == 3):
        return []
    if surest in (XYZ, _PLAIN_AXES):
        return axes
    # In "E, N, H, grid_x, ...", the points may be the three that come first.
    unknown = sum(
        bool(name) and not (known[i] or column_word(name)) for i, name in enumerate(plain[: min(axes)])
    )
    candidates = {i: name for i, name in candidates.items() if i not in axes}
    has_rival = any(all(matches(forms)) for forms in (*ways, _SHORT_AXES))
    is_doubtful = _VIEWPOINT.search(plain[axes[0]]) or (surest is _LOOSE_AXES and unknown >= 3)
    return [] if has_rival or is_doubtful else axes


def column_word(name: str) -> str:
    """The first word of a name that is usual in a header, or ""."""
    return next((word for word in plain_name(name).split() if _COLUMN_WORD.fullmatch(word)), "")


def default_names(width: int, usual: Sequence[str] = XYZ) -> list[str]:
    """Names for a file that gives none."""
    return [*usual, *[""] * width][:width]


class Chosen(NamedTuple):
    """The places of a file's chosen columns and of its parts, and the `names` and `columns` of a `Shape`."""

    places: list[int]
    part: int | None
    names: list[str]
    columns: Columns


@lru_cache(maxsize=64)
def choose_columns(
    header: tuple[str, ...], columns: Columns | None, part: str | int | None, unfit: tuple[int, ...] = ()
) -> Chosen:
    """Find `columns`, by default xyz, in a header that has "" for a name not given.

    `unfit` columns, such as row numbers, are read only if they are named.
    """
    coordinates = XYZ if columns in (None, ALL) else (columns or XYZ)[:3]
    places, wanted = [_find(header, column) for column in coordinates], (columns or XYZ)[3:]
    part = None if part is None else _find(header, part)
    others = [place for place in range(len(header)) if place not in {*places, part, *unfit}]
    is_bare = not any(header[place].strip("0123456789") for place in others)
    if columns == ALL:
        places += others
    elif is_bare and len(others) == len(wanted) and all(isinstance(name, str) for name in wanted):
        # A file without names, which has just so many columns, holds them in the order asked for.
        places += others
        named = dict(zip(others, map(str, wanted), strict=True))
        header = tuple(named.get(place, name) for place, name in enumerate(header))
    else:
        places += [_find(header, column) for column in wanted]
    known = meanings(header)
    names = ["" if known[place] in XYZ else known[place] for place in places[3:]]
    # A new file without names may lack the parts, or have them, so only positions serve for both.
    found_by = [
        place if is_bare and part is not None else _lasting_name(header, known, place) or place
        for place in places[3:]
    ]
    return Chosen(places, part, [*XYZ, *names], (*coordinates, *found_by))


def _lasting_name(header: Sequence[str], known: Sequence[str], place: int) -> str:
    """A name that finds this column and no other, or ""."""
    if known[place] and known.count(known[place]) == 1:
        return known[place]
    name = header[place]
    return "" if name.isdecimal() or name.lower() in GROUPS or header.count(name) > 1 else name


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


def normal_channels(names: Sequence[str]) -> list[int]:
    return [names.index(name) for name in NORMALS] if {*NORMALS} <= {*names} else []


def color_channels(names: Sequence[str]) -> list[int]:
    return [channel for channel, name in enumerate(names) if name in (*COLORS, SOME_COLOR)]


def with_colors_named(points: np.ndarray, names: Sequence[str]) -> Sequence[str]:
    """If no name is a colour's, channels whose values could be colours become `SOME_COLOR`."""
    if color_channels(names) or not len(points):
        return names
    colors = _unnamed_colors(points, names, 255) or _unnamed_colors(points, names, 65535)
    return [SOME_COLOR if channel in colors else name for channel, name in enumerate(names)]


def _unnamed_colors(points: np.ndarray, names: Sequence[str], top: int) -> list[int]:
    """The last run of three or more channels that could be colours from 0 to `top`."""
    colors: list[int] = []
    run: list[int] = []
    for column in range(3, len(names)) if len(names) >= 6 else ():
        values = points[:, column]
        fits = not names[column] and values.min() >= 0 and values.max() <= top
        # Averaging leaves fractions in 8-bit colours.
        fits = fits and ((top == 255 and values.max() > 1.5) or (values % 1 == 0).all())
        run = [*run, column] if fits else []
        if len(run) >= 3 and points[:, run].max() > 1:
            colors = run
    return colors
