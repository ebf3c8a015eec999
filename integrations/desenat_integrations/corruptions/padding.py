"""Scans that were brought to size by repeating their points."""

from collections.abc import Callable

import numpy as np

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.loops import first_copies
from desenat_integrations.corruptions.steps import FEWEST_POINTS

# A scanner's rounding makes a few points coincide, which is not padding.
_MOST_REPEATS = 0.02


def is_padded(clouds: np.ndarray) -> np.ndarray:
    """`(B,)` bools for `(B, N, 3+F)` clouds."""
    return np.count_nonzero(first_copies(clouds), axis=1) < (1 - _MOST_REPEATS) * clouds.shape[1]


def thin_distinct_points(
    thin: Callable[[np.ndarray, Draws], np.ndarray], clouds: np.ndarray, draws: Draws, padded: np.ndarray
) -> np.ndarray:
    """Thin each `padded` cloud without its repeats, which would outlive a dropped point, and pad it again."""
    distinct = {row: clouds[row, first_copies(clouds[row : row + 1])[0]] for row in np.flatnonzero(padded)}
    thinned = thin(clouds, draws)
    for row, cloud in distinct.items():
        if len(cloud) >= FEWEST_POINTS:
            thinned[row] = np.resize(thin(cloud[None], draws.for_row(int(row)))[0], thinned.shape[1:])
    return thinned
