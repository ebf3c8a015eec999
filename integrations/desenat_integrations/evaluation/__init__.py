"""Scoring a classifier on PointCloud-C and ModelNet40-C."""

from desenat_integrations.evaluation.benchmarks import BENCHMARKS, Benchmark, ModelNet40C, PointCloudC
from desenat_integrations.evaluation.comparison import Comparison, compare
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.inference import predict
from desenat_integrations.evaluation.report import Report
from desenat_integrations.evaluation.scoring import evaluate

__all__ = [
    "BENCHMARKS",
    "Benchmark",
    "Comparison",
    "Conditions",
    "ModelNet40C",
    "PointCloudC",
    "Report",
    "compare",
    "evaluate",
    "predict",
]
