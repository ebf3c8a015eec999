"""From a model and a benchmark's sets to a report. Nothing here knows of runs."""

from desenat_integrations.evaluation.comparison import Comparison, compare
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.evaluator import evaluate
from desenat_integrations.evaluation.report import Report
from desenat_integrations.inference import predict

__all__ = ["Comparison", "Conditions", "Report", "compare", "evaluate", "predict"]
