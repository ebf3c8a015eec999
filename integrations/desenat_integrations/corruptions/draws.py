"""Random numbers for a block of shapes."""

from math import prod

import numpy as np

from desenat_kernels.simd import cached_jit

_STEP = np.uint64(0x9E3779B97F4A7C15)


class Draws:
    """Random arrays with one row a shape.

    Each number is a hash (SplitMix64) of the set's key, the shape's position, the call and the place in the
    row. So a shape's numbers do not depend on the other shapes, on blocks or on threads. One NumPy generator
    a shape would do the same, but seeding it takes longer than most corruptions.
    """

    def __init__(self, key: int, shapes: range) -> None:
        self.shapes = shapes
        self._key = np.uint64(key)
        self._calls = 0

    def for_row(self, row: int) -> "Draws":
        """A fresh source for one of the shapes."""
        return Draws(int(self._key), self.shapes[row : row + 1])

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
        return _shuffle(self._bits(count), total)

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
        words = np.empty((len(self.shapes), (prod(shape) + 1) // 2), np.uint64)
        _fill(words, self._key, self._calls, self.shapes.start)
        return np.ascontiguousarray(words.view(np.uint32)[:, : prod(shape)]).reshape(len(words), *shape)


@cached_jit
def _splitmix(seed: np.uint64, position: int) -> np.uint64:
    z = seed + np.uint64(position + 1) * _STEP
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@cached_jit
def _fill(words: np.ndarray, key: np.uint64, call: int, first_shape: int) -> None:
    for row in range(len(words)):
        seed = _splitmix(_splitmix(key, call), first_shape + row)
        for i in range(words.shape[1]):
            words[row, i] = _splitmix(seed, i)


@cached_jit
def _shuffle(bits: np.ndarray, total: int) -> np.ndarray:
    """The first steps of a Fisher–Yates shuffle of `range(total)`, one step for each uint32 in a row."""
    chosen = np.empty(bits.shape, np.int64)
    for row in range(bits.shape[0]):
        pool = np.arange(total, dtype=np.int32)
        for i in range(bits.shape[1]):
            j = np.uint64(i + (np.int64(bits[row, i]) * (total - i) >> 32))
            chosen[row, i] = pool[j]
            pool[j] = pool[i]
    return chosen
