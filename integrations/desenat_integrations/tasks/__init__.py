"""What a model is asked about each shape: one file a task."""

from torch import nn

from desenat_integrations.tasks.base import NO_ANSWER, TASKS, Task, find_task
from desenat_integrations.tasks.classification import CLASSIFICATION
from desenat_integrations.tasks.parts import PARTS
from desenat_integrations.tasks.points import PointTask

__all__ = ["CLASSIFICATION", "NO_ANSWER", "PARTS", "TASKS", "PointTask", "Task", "find_task", "task_of"]


def task_of(model: nn.Module) -> Task:
    """The one that the model was loaded for. Any other labels parts if it has `category_parts`."""
    for module in model.modules():
        if "desenat_task" in vars(module):
            return vars(module)["desenat_task"]
    parts = getattr(model, "category_parts", None)
    return PARTS.given(parts) if parts else CLASSIFICATION
