"""A run is a folder: its settings, weights, metrics, scores and reports."""

from desenat_integrations.runs.folder import Run, open_run
from desenat_integrations.runs.settings import Settings
from desenat_integrations.runs.weights import load_model

__all__ = ["Run", "Settings", "load_model", "open_run"]
