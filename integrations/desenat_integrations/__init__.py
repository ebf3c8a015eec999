"""Everything that touches files, models or people. Each name loads, with its extras, on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from desenat_integrations._support.extras import train_extra

if TYPE_CHECKING:
    from desenat_integrations.benchmarks import ModelNet40C, PointCloudC, ShapeNetC, corrupt
    from desenat_integrations.data import PointDataset, load_dataset
    from desenat_integrations.evaluation import Report, evaluate
    from desenat_integrations.models import create_model
    from desenat_integrations.runs import load_model
    from desenat_integrations.runs.pretrained_models import list_models
    from desenat_integrations.scores import ScoredDataset, load_scores
    from desenat_integrations.workflows.export import export_onnx
    from desenat_integrations.workflows.predicting import Prediction, classify, segment
    from desenat_integrations.workflows.sets import generated_sets

__all__ = [
    "ModelNet40C",
    "PointCloudC",
    "PointDataset",
    "Prediction",
    "Report",
    "ScoredDataset",
    "ShapeNetC",
    "classify",
    "corrupt",
    "create_model",
    "evaluate",
    "export_onnx",
    "generated_sets",
    "list_models",
    "load_dataset",
    "load_model",
    "load_scores",
    "segment",
]

_HOMES = {
    "ModelNet40C": "benchmarks",
    "PointCloudC": "benchmarks",
    "PointDataset": "data",
    "Prediction": "workflows.predicting",
    "Report": "evaluation",
    "ScoredDataset": "scores",
    "ShapeNetC": "benchmarks",
    "classify": "workflows.predicting",
    "corrupt": "benchmarks",
    "create_model": "models",
    "evaluate": "evaluation",
    "export_onnx": "workflows.export",
    "generated_sets": "workflows.sets",
    "list_models": "runs.pretrained_models",
    "load_dataset": "data",
    "load_model": "runs",
    "load_scores": "scores",
    "segment": "workflows.predicting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with train_extra():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
