"""What a model is asked about each shape: one file a task."""

from desenat_integrations.tasks.base import NO_ANSWER, Task
from desenat_integrations.tasks.classification import CLASSIFICATION
from desenat_integrations.tasks.parts import PARTS

__all__ = ["CLASSIFICATION", "NO_ANSWER", "PARTS", "TASKS", "Task"]

TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, PARTS)}
