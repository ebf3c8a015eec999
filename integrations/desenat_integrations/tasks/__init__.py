"""What a model is asked about each shape: one file a task."""

from desenat_integrations.tasks.base import NO_ANSWER, TASKS, Task, find_task
from desenat_integrations.tasks.classification import CLASSIFICATION
from desenat_integrations.tasks.parts import PARTS

__all__ = ["CLASSIFICATION", "NO_ANSWER", "PARTS", "TASKS", "Task", "find_task"]
