"""Procedural household objects, for demos and tests that must run without a download.

Several classes share their large parts and differ in small ones (table, chair and stool; mug, bottle and
vase), so that corruption costs a classifier accuracy, as it does on real data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from desenat_integrations.data.clouds import in_unit_ball
from desenat_integrations.data.dataset import PointDataset
from desenat_kernels.checks import check_count

Vector = tuple[float, float, float]


class _Part(NamedTuple):
    area: float
    sample: Callable[[Generator, int], np.ndarray]


def _box(centre: Vector, half_sides: Vector) -> _Part:
    half = np.array(half_sides)
    faces = 8 * half[[1, 2, 0]] * half[[2, 0, 1]]

    def sample(rng: Generator, count: int) -> np.ndarray:
        points = rng.uniform(-1, 1, (count, 3))
        on_face = np.arange(count), rng.choice(3, count, p=faces / faces.sum())
        points[on_face] = np.sign(points[on_face])
        return points * half + centre

    return _Part(faces.sum(), sample)


def _lathe(profile: list[tuple[float, float]], centre: Vector = (0, 0, 0), *, axis: int = 1) -> _Part:
    """The surface swept by a line through `(radius, height)` corners, around `axis`."""
    corners = np.array(profile)
    starts, steps = corners[:-1], np.diff(corners, axis=0)
    areas = np.pi * (corners[:-1, 0] + corners[1:, 0]) * np.hypot(*steps.T)

    def sample(rng: Generator, count: int) -> np.ndarray:
        bands = rng.choice(len(areas), count, p=areas / areas.sum())
        inner, outer = corners[bands, 0], corners[bands + 1, 0]
        share, angle = rng.uniform(1e-9, 1, count), rng.uniform(0, 2 * np.pi, count)
        # A band's area grows with its radius.
        along = share * (inner + outer) / (inner + np.sqrt(inner**2 + share * (outer**2 - inner**2)))
        radius, height = (starts[bands] + along[:, None] * steps[bands]).T
        points = np.stack([height, radius * np.cos(angle), radius * np.sin(angle)], axis=1)
        return np.roll(points, axis, axis=1) + centre

    return _Part(areas.sum(), sample)


def _legs(x: float, z: float, height: float, radius: float) -> list[_Part]:
    return [_lathe([(radius, 0), (radius, height)], (i * x, 0, j * z)) for i in (-1, 1) for j in (-1, 1)]


def _aeroplane(rng: Generator) -> list[_Part]:
    body, span, chord, wing, fin = rng.uniform((0.08, 0.6, 0.1, -0.1, 0.1), (0.18, 1.2, 0.25, 0.3, 0.2))
    return [
        _lathe([(0, -1), (body, -0.5), (body, 0.7), (0, 1)], axis=2),
        _box((0, 0, wing), (span, 0.015, chord)),
        _box((0, 0, -0.88), (span / 3, 0.01, chord / 2)),
        _box((0, fin, -0.88), (0.01, fin, chord / 2)),
    ]


def _bench(rng: Generator) -> list[_Part]:
    x, z, height, back, leg = rng.uniform((0.7, 0.22, 0.35, 0.15, 0.03), (1.2, 0.4, 0.6, 0.3, 0.06))
    seat = _box((0, height, 0), (x, 0.03, z))
    return [seat, _box((0, height + back, -z), (x, back, 0.03)), *_legs(0.9 * x, 0.8 * z, height, leg)]


def _bookcase(rng: Generator) -> list[_Part]:
    x, y, z = rng.uniform((0.35, 0.6, 0.15), (0.8, 1.0, 0.3))
    shelves = [_box((0, level, 0), (x, 0.015, z)) for level in np.linspace(-y, y, rng.integers(3, 7))]
    return [*shelves, *(_box((side, 0, 0), (0.015, y, z)) for side in (-x, x))]


def _bottle(rng: Generator) -> list[_Part]:
    body, shoulder, slope, neck = rng.uniform((0.25, 0.9, 0.1, 0.07), (0.5, 1.3, 0.4, 0.15))
    return [_lathe([(0, 0), (body, 0), (body, shoulder), (neck, shoulder + slope), (neck, 1.9), (0, 1.9)])]


def _chair(rng: Generator) -> list[_Part]:
    x, z, height, back, leg = rng.uniform((0.35, 0.35, 0.5, 0.25, 0.03), (0.55, 0.5, 0.9, 0.55, 0.06))
    parts = [_box((0, height, 0), (x, 0.04, z)), _box((0, height + back, -z), (x, back, 0.03))]
    if rng.random() < 0.4:
        parts += [_box((side, height + 0.3, 0), (0.04, 0.02, z)) for side in (-x, x)]
    return parts + _legs(0.9 * x, 0.9 * z, height, leg)


def _lamp(rng: Generator) -> list[_Part]:
    foot, pole, rim, top, shade = rng.uniform((0.2, 0.7, 0.35, 0.1, 0.35), (0.4, 1.5, 0.6, 0.3, 0.7))
    stand = _lathe([(0, 0), (foot, 0), (0.04, 0.08), (0.04, pole + shade / 2)])
    return [stand, _lathe([(rim, pole), (top, pole + shade)])]


def _mug(rng: Generator) -> list[_Part]:
    foot, rim, height, handle = rng.uniform((0.35, 0.45, 0.9, 0.22), (0.55, 0.6, 1.4, 0.35))
    ring = [(handle + 0.05 * np.cos(turn), 0.05 * np.sin(turn)) for turn in np.linspace(0, 2 * np.pi, 7)]
    centre = ((foot + rim) / 2 + 0.8 * handle, height / 2, 0)
    return [_lathe([(0, 0), (foot, 0), (rim, height)]), _lathe(ring, centre, axis=2)]


def _stool(rng: Generator) -> list[_Part]:
    seat, height, thickness, leg = rng.uniform((0.35, 0.7, 0.05, 0.03), (0.55, 1.4, 0.15, 0.06))
    top = _lathe([(0, height), (seat, height), (seat, height + thickness), (0, height + thickness)])
    return [top, *_legs(0.6 * seat, 0.6 * seat, height, leg)]


def _table(rng: Generator) -> list[_Part]:
    x, z, height, inset, leg = rng.uniform((0.55, 0.4, 0.5, 0.7, 0.03), (1.1, 0.7, 1.0, 0.95, 0.07))
    return [_box((0, height, 0), (x, 0.03, z)), *_legs(inset * x, inset * z, height, leg)]


def _vase(rng: Generator) -> list[_Part]:
    foot, belly, level, neck, lip = rng.uniform((0.15, 0.4, 0.4, 0.12, 0.2), (0.35, 0.7, 0.9, 0.3, 0.45))
    return [_lathe([(0, 0), (foot, 0), (belly, level), (belly, level + 0.2), (neck, 1.45), (lip, 1.8)])]


_CLASSES = (_aeroplane, _bench, _bookcase, _bottle, _chair, _lamp, _mug, _stool, _table, _vase)


def synthetic_shapes(count: int, *, num_points: int = 1024, seed: int = 0) -> PointDataset:
    """Make `count` shapes of ten classes in turn, y up and in the unit ball. Give each split its own `seed`.

    Example:
        >>> synthetic_shapes(20, num_points=64)
        PointDataset(20 shapes, 64 points, 3 channels, 10 classes)
    """
    check_count("count", count)
    check_count("num_points", num_points)
    labels = torch.arange(count) % len(_CLASSES)
    clouds = np.empty((count, num_points, 3), np.float32)
    for index, label in enumerate(labels.tolist()):
        rng = np.random.default_rng([seed, index])
        parts = _CLASSES[label](rng)
        areas = np.array([part.area for part in parts])
        shares = rng.multinomial(num_points, areas / areas.sum())
        points = np.concatenate([part.sample(rng, share) for part, share in zip(parts, shares, strict=True)])
        clouds[index] = in_unit_ball(points[rng.permutation(num_points)])
    return PointDataset(torch.from_numpy(clouds), labels, [build.__name__[1:] for build in _CLASSES])
