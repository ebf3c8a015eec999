"""Test-time defences: modules that wrap a trained model, and map `(B, N, 3+F)` points to `(B, C)` logits."""

from collections.abc import Callable

from torch import nn

from desenat_integrations.defences.outliers import RemoveOutliers
from desenat_integrations.defences.refocus import Refocus
from desenat_integrations.defences.views import AverageViews

__all__ = ["DEFENCES", "AverageViews", "Refocus", "RemoveOutliers"]

DEFENCES: dict[str, Callable[[nn.Module], nn.Module]] = {
    "remove_outliers": RemoveOutliers,
    "refocus": Refocus,
    "average_views": AverageViews,
}
