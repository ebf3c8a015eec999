"""The paper's analyses: which points a model leans on, and how evenly."""

from desenat_integrations.analysis.figures import (
    analysis_section,
    plot_clouds,
    plot_curves,
    plot_histograms,
    plot_pruning,
)
from desenat_integrations.analysis.measures import (
    concentration,
    contribution_curve,
    pruning_curve,
    score_histogram,
)
from desenat_integrations.analysis.survey import Analysis, analyse

__all__ = [
    "Analysis",
    "analyse",
    "analysis_section",
    "concentration",
    "contribution_curve",
    "plot_clouds",
    "plot_curves",
    "plot_histograms",
    "plot_pruning",
    "pruning_curve",
    "score_histogram",
]
