"""Drawing a point cloud."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation
from torch import Tensor

# A three-quarter view from a little above, for y up.
_VIEW = Rotation.from_euler("yx", [-35, 33], degrees=True).as_matrix()
_FAR_TO_NEAR = LinearSegmentedColormap.from_list("depth", ["#8fb3dd", "#123c70"])
# Grey in the middle, where white would hide the points that push neither way.
_AGAINST_TO_FOR = LinearSegmentedColormap.from_list("push", ["#1857b8", "#c3c6cb", "#d21f1f"])


def draw_cloud(
    axis: Axes,
    points: Tensor | np.ndarray,
    values: Tensor | np.ndarray | None = None,
    *,
    value_range: tuple[float, float] | None = None,
    colours: str | Colormap = "viridis",
    radius: float | None = None,
    size: float = 4.0,
) -> PathCollection:
    """Draw one `(N, 3+F)` cloud, y up, on an ordinary 2-D axis, and return the dots for a colour bar.

    Args:
        values: `(N,)` numbers to colour the points by. Without them, nearer points are darker.
        value_range: the values at the two ends of the colour map. Default: their extremes.
        colours: a matplotlib colour map, or its name.
        radius: half the width of the view. Default: just enough. Give clouds one radius to compare sizes.
        size: a dot's area in square points.
    """
    seen = _array(points)[:, :3] @ _VIEW.T
    order = np.argsort(seen[:, 2])
    x, y, depth = seen[order].T
    shades, colour_map = (depth, _FAR_TO_NEAR) if values is None else (_array(values)[order], colours)
    dots = axis.scatter(x, y, c=shades, cmap=colour_map, s=size, linewidths=0)
    if value_range is not None:
        dots.set_clim(*value_range)
    reach = radius or view_radius(points)
    axis.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axis.set_axis_off()
    return dots


def draw_explanation(figure: Figure, cloud: np.ndarray) -> PathCollection:
    """Draw `(N, 4)` points and Shapley values from two sides: red for the answer, and blue against it."""
    xyz, values = cloud[:, :3] - (cloud[:, :3].min(0) + cloud[:, :3].max(0)) / 2, cloud[:, 3]
    views, reach = (xyz, xyz[:, [2, 1, 0]] * [1, 1, -1]), float(np.quantile(np.abs(values), 0.95)) or 1.0
    radius, size = max(map(view_radius, views)), np.clip(2500 / len(np.unique(xyz, axis=0)), 3, 12)
    for axis, view in zip(figure.subplots(1, 2), views, strict=True):
        dots = draw_cloud(
            axis, view, values, value_range=(-reach, reach), colours=_AGAINST_TO_FOR, radius=radius, size=size
        )
    return dots


def view_radius(points: Tensor | np.ndarray) -> float:
    """The smallest `radius` at which `draw_cloud` shows the whole cloud, with a margin."""
    return 1.05 * float(np.abs(_array(points)[:, :3] @ _VIEW[:2].T).max()) or 1.0


def _array(values: Tensor | np.ndarray) -> np.ndarray:
    return values.detach().cpu().double().numpy() if isinstance(values, Tensor) else np.asarray(values)
