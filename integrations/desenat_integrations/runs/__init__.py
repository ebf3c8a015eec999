"""A run is a folder: its settings, weights, metrics, scores and reports."""

from desenat_integrations.runs.folder import Run, load_model, open_run
from desenat_integrations.runs.settings import Settings

__all__ = ["Run", "Settings", "load_model", "open_run"]
