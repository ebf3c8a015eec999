"""The analyses as a part of the HTML report."""

from collections.abc import Sequence
from statistics import fmean

from desenat_integrations.analysis.figures import plot_clouds, plot_curves, plot_histograms, plot_pruning
from desenat_integrations.analysis.measures import concentration
from desenat_integrations.analysis.survey import Analysis
from desenat_integrations.report import Section, Table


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
