"""Random numbers for a block of shapes."""

from math import prod

import numpy as np

from desenat_kernels.backend import compiled_if_possible

_STEP = np.uint64(0x9E3779B97F4A7C15)


class Draws:
    """Random arrays with one row a shape.

    Each number is a hash (SplitMix64) of the set's key, the shape's position, the call and the place in the
    row. So a shape's numbers do not depend on the other shapes, on blocks or on threads. One NumPy generator
    a shape would do the same, but seeding it takes longer than most corruptions.
    """

    def __init__(self, key: int, shapes: range) -> None:
        self.shapes = shapes
        self._key = key
        self._calls = 0

    def for_row(self, row: int) -> "Draws":
        """A fresh source for one of the shapes."""
        return Draws(self._key, self.shapes[row : row + 1])

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        values = self._bits(*shape).view(np.int32).astype(np.float32)
        return values * ((high - low) / 2**32) + (high + low) / 2

    def normal(self, deviation: float, *shape: int) -> np.ndarray:
        """By Box–Muller, whose functions vectorise."""
        count = prod(shape)
        pairs = (count + 1) // 2
        radius, angle = self.uniform(2**-24, 1, pairs), self.uniform(-np.pi, np.pi, pairs)
        radius = np.sqrt(np.log(radius) * (-2 * deviation**2))
        return np.hstack([radius * np.cos(angle), radius * np.sin(angle)])[:, :count].reshape(-1, *shape)

    def signs(self, *shape: int) -> np.ndarray:
        return np.copysign(np.float32(1), self.uniform(-1, 1, *shape))

    def integers(self, high: int | np.ndarray, *shape: int) -> np.ndarray:
        """Whole numbers from 0 to `high - 1`."""
        return self._bits(*shape).astype(np.int64) * high >> 32

    def subset(self, total: int, count: int) -> np.ndarray:
        """`(B, count)` distinct numbers below `total`, in random order."""
        steps = np.arange(count)
        return _shuffle(steps + self.integers(total - steps, count), total)

    def multinomial(self, count: int, most: int) -> np.ndarray:
        """`(B, most)` counts that split `count` at random among the first 1 to `most` bins."""
        bits, rows = self._bits(count), np.arange(len(self.shapes))[:, None]
        bins = bits * (1 + self.integers(most, 1)) >> 32
        return np.bincount((bins + most * rows).ravel(), minlength=most * len(rows)).reshape(-1, most)

    def generators(self) -> list[np.random.Generator]:
        """One for each shape, for work that is slow anyway."""
        return [np.random.default_rng(seed) for seed in self._bits(4)]

    def _bits(self, *shape: int) -> np.ndarray:
        self._calls += 1
        of_call = _splitmix(np.full((1, 1), self._key, np.uint64), range(self._calls, self._calls + 1))
        words = _splitmix(_splitmix(of_call, self.shapes).T, range((prod(shape) + 1) // 2))
        return np.ascontiguousarray(words.view(np.uint32)[:, : prod(shape)]).reshape(len(words), *shape)


@compiled_if_possible
def _shuffle(picks: np.ndarray, total: int) -> np.ndarray:
    """The first steps of a Fisher–Yates shuffle of `total` numbers, for each row of places to swap with."""
    chosen = np.empty_like(picks)
    for row in range(len(picks)):
        pool = np.arange(total)
        for step, place in enumerate(picks[row]):
            chosen[row, step], pool[place] = pool[place], pool[step]
    return chosen


def _splitmix(seeds: np.ndarray, positions: range) -> np.ndarray:
    """For `(B, 1)` seeds, their `(B, len(positions))` numbers."""
    z = seeds + np.arange(positions.start + 1, positions.stop + 1, dtype=np.uint64) * _STEP
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return z
