"""Random numbers for a block of shapes."""

import numpy as np

from desenat_integrations.corruptions import loops


class Draws:
    """Random arrays with one row a shape.

    Every call has a stream of its own and fills its rows in order. So a shape's numbers depend on its position,
    but not on the other shapes or on how many follow it.
    """

    def __init__(self, key: list[int], shapes: int) -> None:
        self._seeds = np.random.SeedSequence(key)
        self._shapes = shapes

    def stream(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self._seeds.spawn(1)[0]))

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        values = self.stream().random((self._shapes, *shape), np.float32)
        values *= high - low
        values += low
        return values

    def normal(self, *shape: int) -> np.ndarray:
        return self.stream().standard_normal((self._shapes, *shape), np.float32)

    def signs(self, *shape: int) -> np.ndarray:
        return np.copysign(np.float32(1), self.uniform(-1, 1, *shape))

    def integers(self, high: int | np.ndarray, *shape: int) -> np.ndarray:
        """Whole numbers from 0 to `high - 1`."""
        return (self.stream().random((self._shapes, *shape)) * high).astype(np.int64)

    def subset(self, total: int, count: int) -> np.ndarray:
        """`(B, count)` distinct numbers below `total`, in random order."""
        return loops.shuffled(self.stream().random((self._shapes, count)), total)
