"""The paper's Fig. 1 to 3, and their section of the page.

Scores are drawn times N, so that 1 is an even share of a certain answer.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import fmean

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from desenat_integrations.analysis.measures import DROPPED, concentration, contribution_curve, score_histogram
from desenat_integrations.analysis.survey import Analysis
from desenat_integrations.report import Section, Table
from desenat_integrations.report.clouds import draw_cloud, view_radius
from desenat_integrations.report.figures import COLOURS, drawable

_SCORE = "Shapley value × N"


def plot_clouds(analyses: Sequence[Analysis], index: int = 0) -> Figure:
    """Cloud `index` coloured by score, on one scale: a row for each model and a column for each condition."""
    names, conditions = _layout(analyses)
    figure = _figure("A cloud coloured by score", 2.2 * len(conditions) + 1, 2.2 * len(names) + 0.3)
    grid = figure.subplots(len(names), len(conditions), squeeze=False)
    drawn = drawable(figure, names)
    values = torch.cat([_scaled(one)[index] for one in analyses])
    reach = float(np.quantile(values.abs().numpy(), 0.99)) or 1.0
    radius = max(view_radius(one.shapes.points[index]) for one in analyses)
    for axis in grid.flat:
        axis.set_axis_off()
    for one in analyses:
        axis = grid[names.index(one.name), conditions.index(one.condition)]
        cloud, scores = one.shapes.points[index], _scaled(one)[index]
        dots = draw_cloud(axis, cloud, scores, value_range=(-reach, reach), colours="coolwarm", radius=radius)
        axis.set_title(f"{drawn[one.name]}\n{one.condition}", fontsize=9, parse_math=False)
    figure.colorbar(dots, ax=grid, label=_SCORE, shrink=0.8, extend="both")
    return figure


def plot_histograms(analyses: Sequence[Analysis]) -> Figure:
    """The share of all the points in each bin of scores, with the same bins throughout."""
    figure = _figure("Histograms of the scores")
    panels = list(_panels(figure, analyses, _SCORE, "points, %"))
    edges = score_histogram(torch.cat([_scaled(one).flatten() for one in analyses])[None])[1].tolist()
    for axis, one, colour in panels:
        counts = score_histogram(_scaled(one), value_range=(edges[0], edges[-1]))[0].sum(0)
        axis.stairs((100 * counts / counts.sum()).numpy(), edges, color=colour)
        axis.set_yscale("log")
    return figure


def plot_curves(analyses: Sequence[Analysis]) -> Figure:
    """The mean score at each rank."""
    figure = _figure("Sorted contribution curves")
    for axis, one, colour in _panels(figure, analyses, "rank, % of the points", _SCORE):
        curve = contribution_curve(_scaled(one))
        axis.plot(np.linspace(0, 100, len(curve)), curve.numpy(), color=colour)
    return figure


def plot_pruning(analyses: Sequence[Analysis]) -> Figure:
    """Accuracy as points are dropped: highest scores first (solid), or at random (dashed)."""
    figure, dropped = _figure("Accuracy as points are dropped"), 100 * np.array(DROPPED)
    for axis, one, colour in _panels(figure, analyses, "points dropped, %", "accuracy, %"):
        axis.plot(dropped, 100 * np.array(one.pruned), color=colour, marker=".")
        axis.plot(dropped, 100 * np.array(one.pruned_at_random), color=colour, linestyle="--")
    figure.suptitle("solid: highest scores first; dashed: at random", fontsize=9)
    return figure


def _scaled(analysis: Analysis) -> Tensor:
    return analysis.scores * analysis.scores.shape[1]


def _layout(analyses: Sequence[Analysis]) -> tuple[list[str], list[str]]:
    if not analyses:
        raise ValueError("there are no analyses to draw")
    if len({(one.name, one.condition) for one in analyses}) < len(analyses):
        raise ValueError("two analyses have the same name and condition: give each model its own name=")
    names = list(dict.fromkeys(one.name for one in analyses))
    return names, list(dict.fromkeys(one.condition for one in analyses))


def _figure(label: str, width: float = 9.8, height: float = 3.1) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.set_label(label)
    return figure


def _panels(
    figure: Figure, analyses: Sequence[Analysis], across: str, up: str
) -> Iterator[tuple[Axes, Analysis, str]]:
    """Lay out a panel for each condition, and give each analysis its panel and its model's colour."""
    names, conditions = _layout(analyses)
    panels = figure.subplots(1, len(conditions), sharex=True, sharey=True, squeeze=False)[0]
    for axis, condition in zip(panels, conditions, strict=True):
        axis.set_title(condition, fontsize=9, parse_math=False)
        axis.set_xlabel(across)
        axis.grid(alpha=0.3)
    panels[0].set_ylabel(up)
    colours = dict(zip(names, cycle(COLOURS)))
    pens = [panels[0].plot([], [], color=colour)[0] for colour in colours.values()]
    legend = figure.legend(
        pens, list(drawable(figure, names).values()), loc="outside lower center", ncols=4, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    for one in analyses:
        yield panels[conditions.index(one.condition)], one, colours[one.name]


def analysis_section(analyses: Sequence[Analysis]) -> Section:
    """A table and the four figures, for `write_reports(..., sections=[...])`."""
    figures = [plot(analyses) for plot in (plot_clouds, plot_histograms, plot_curves, plot_pruning)]
    rows = [
        [
            f"{one.name}, {one.condition}",
            f"{len(one.scores):,}",
            f"{100 * concentration(one.scores).nanmean():.1f}",
            f"{100 * one.pruned[0]:.1f}",
            f"{100 * fmean(one.pruned[1:]):.1f}",
            f"{100 * fmean(one.pruned_at_random[1:]):.1f}",
        ]
        for one in analyses
    ]
    header = ["Model and data", "Clouds", "Concentration", "Accuracy", "Pruned by score", "Pruned at random"]
    notes = [
        "Concentration is the per cent of a cloud's positive scores in its top tenth of points: 10 is even. "
        "Sampling noise raises it.",
        "Pruned is the mean accuracy left after dropping 10, 20, 30, 40 and 50 % of the points.",
    ]
    text = (
        "Each point's Shapley value for the true class, on clean clouds and generated corruptions of them. "
        "The pictures show values times the number of points, so that 1 is an even share of a certain answer."
    )
    table = Table("How evenly the points contribute", header, rows, notes=notes)
    return Section("What the models lean on", text, figures, [table])
