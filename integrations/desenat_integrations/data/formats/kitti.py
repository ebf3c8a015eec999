"""Scans as raw floats with no header, as KITTI and nuScenes store them."""

import re
from pathlib import Path

import numpy as np

from desenat_integrations.data.columns import XYZ
from desenat_integrations.data.formats.records import Table

_STATED = re.compile(r"\.(float(?:16|32|64))x([3-9]|[1-9]\d)\.bin$")
_ADVICE = (
    "give its layout in its name, as in scan.float32x5.bin for five floats a point with xyz first, "
    "or save it as .npy"
)
_WIDEST, _LONGEST_LAG, _SAMPLE = 7, 18, 2**14
# A difference between two lags counts from this many standard errors on.
_SURE = 4
# In fewer points, chance too easily makes every fourth value positive.
_FEW = 24
# Fewer values fit several layouts, as four points of three are also three points of four.
_FEWEST_VALUES = 32


def read_kitti(path: Path, max_bytes: int) -> Table:
    content, name = np.fromfile(path, "u1"), path.name.lower()
    if stated := _STATED.search(name):
        dtype, width = np.dtype(stated[1]), int(stated[2])
    else:
        dtype, width = _layout(content, usual=5 if name.endswith(".pcd.bin") else 4)
    if len(content) % (dtype.itemsize * width):
        raise ValueError(f"it is cut short, or its points are not {width} of {dtype} each: {_ADVICE}")
    names = [*XYZ, "intensity", "ring"] if width <= 5 else [*XYZ, *map(str, range(3, width))]
    return Table(dict(zip(names, content.view(dtype).reshape(-1, width).T, strict=False)))


def _layout(content: np.ndarray, usual: int) -> tuple[np.dtype, int]:
    """The type of the values and their number a point, where the values leave no doubt."""
    values = content[: len(content) // 4 * 4].view("f4")
    if len(values) < _FEWEST_VALUES:
        raise ValueError(f"it has no header, and its {len(content)} bytes are too few to judge by: {_ADVICE}")
    if _is_float16(values):
        raise ValueError(f"it has no header, and its values look like float16: {_ADVICE}")
    # The low half of a float64 seldom looks like a float32.
    if len(values) % 2 == 0 and _ordinary(values[::2]).sum() < 0.45 * _ordinary(values[1::2]).sum():
        values = values.view("f8")
    if width := _width(values, usual if values.itemsize == 4 else None):
        xyz = values[: len(values) // width * width].reshape(-1, width)[:, :3]
        if _ordinary(xyz).sum() > 0.95 * (np.isfinite(xyz) & (xyz != 0)).sum():
            # Normals can pass for every second point.
            return values.dtype, width * (2 if _are_normals(xyz[1::2]) and not _are_normals(xyz[::2]) else 1)
    raise ValueError(f"it has no header, and its values do not show how many belong to a point: {_ADVICE}")


def _is_float16(values: np.ndarray) -> bool:
    """The low half of a float32 is noise. As a float16 it has any exponent, which coordinates do not."""
    halves = np.unique(values.view("u2")[::2][:_SAMPLE])
    exponents = halves[halves & 255 != 0] >> 10 & 31
    # The exponents from 3 to 23 are those of values from 0.0002 to 512.
    return len(exponents) >= 6 and bool(exponents.std() < 4 or 3 <= exponents.min() <= exponents.max() <= 23)


def _ordinary(values: np.ndarray) -> np.ndarray:
    return (np.abs(values) > 1e-9) & (np.abs(values) < 1e9)


def _are_normals(vectors: np.ndarray) -> bool:
    return bool((np.abs(np.linalg.norm(vectors, axis=1) - 1) < 0.01).sum() > len(vectors) / 2)


def _width(values: np.ndarray, usual: int | None) -> int | None:
    """A value is most like those of its own column, which lie a whole number of points away."""
    likeness, error = _likeness(values)
    best = likeness.max()
    if usual and _is_usual(values, usual, likeness, error):
        return usual
    lags = np.flatnonzero(likeness >= best / 2)
    width = int(lags[0])
    if best < _SURE * error or likeness[width] < 0.75 * best or (lags % width).any():
        return None
    if width == 6:
        # Unless they end in normals or colours, six values may be two points from alternate lasers.
        rest = values[: len(values) // 6 * 6].reshape(-1, 6)[:, 3:]
        are_colors = ((rest >= 0) & ((rest <= 1) | (rest % 1 == 0))).all()
        return 6 if are_colors or _are_normals(rest) else None
    return width if 3 <= width <= _WIDEST else None


def _is_usual(values: np.ndarray, width: int, likeness: np.ndarray, error: float) -> bool:
    """The usual layout needs less proof than another, if its fourth values can be intensities."""
    own, best, doubt = likeness[width], likeness.max(), 2 * error
    # Layouts of two and of six may have no negative fourth value either.
    has_rival = likeness[[2, 6]].max() > max(0.75 * own, 3 * error)
    if (values[3::width] < 0).any() or own < best / 2 - doubt or has_rival:
        return False
    leads = own > np.delete(likeness, np.s_[::width]).max() + doubt
    fits_no_other = best < _SURE * error and all(len(values) % other for other in {3, 4, 5} - {width})
    fourth = values[3::width]
    are_intensities = not ((fourth > 1) & (fourth % 1 > 0)).any()
    is_plausible = (fits_no_other or (values < 0).any()) and (are_intensities or len(fourth) >= _FEW)
    return bool(leads or is_plausible)


def _likeness(values: np.ndarray) -> tuple[np.ndarray, float]:
    """At each lag, how much nearer in rank values are than by chance, up to 1. Then its standard error."""
    sample = values[_ordinary(values).argmax() :][:_SAMPLE]
    # Missing returns say nothing of the layout.
    known = np.sort(sample[_ordinary(sample)])
    ranks = (np.searchsorted(known, sample) + np.searchsorted(known, sample, "right")) / (2 * len(known) + 1)
    ranks[~_ordinary(sample)] = np.nan
    likeness = np.zeros(_LONGEST_LAG + 1)
    for lag in range(1, min(_LONGEST_LAG, len(known) // 2) + 1):
        gaps = np.abs(ranks[lag:] - ranks[:-lag])
        # Two ranks from 0 to 1 lie a third apart by chance.
        likeness[lag] = np.nansum(1 - 3 * gaps) / max(np.isfinite(gaps).sum(), 1)
    return likeness, 0.7 / max(len(known), 1) ** 0.5
