"""What scanners get wrong beside the benchmarks' corruptions. Each takes clouds `(B, N, 3+F)`."""

import numpy as np

from desenat_integrations.corruptions.draws import Draws
from desenat_integrations.corruptions.steps import take


def strays(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    total = clouds.shape[1]
    count = max(1, round((0, 0.005, 0.01, 0.02, 0.05)[severity - 1] * total))
    added, directions = take(clouds, draws.integers(total, count)), draws.normal(1, count, 3)
    lengths = np.linalg.norm(directions, axis=2, keepdims=True)
    added[..., :3] = directions / lengths * draws.uniform(1.5, 6, count, 1)
    return np.concatenate([clouds, added], axis=1)


def missing_returns(clouds: np.ndarray, severity: int, draws: Draws) -> np.ndarray:
    """The lost rows get NaN, which becomes 0,0,0 once the scan is back in the scanner's coordinates."""
    shapes, total, _ = clouds.shape
    count = max(1, round((0, 0.05, 0.1, 0.2, 1 / 3)[severity - 1] * total))
    clouds[np.arange(shapes)[:, None], draws.subset(total, count), :3] = np.nan
    return clouds
