"""Two tasks of a user's own, whole: one number a shape, and one label a point without a category."""

from typing import ClassVar

import torch.nn.functional as F
from torch import nn

from desenat_integrations import ShapeNetC
from desenat_integrations.benchmarks import Benchmark, Corruption
from desenat_integrations.tasks import NO_ANSWER, PointTask, Task


class Grade(Task):
    """The classes are grades in order. A model gives one number, which should lie near the grade."""

    name = "grade"
    benchmarks = ("outside_task:GradeC",)
    defaults: ClassVar = {"num_points": 32, "model": "outside_task:Height", "method": "standard"}
    metric_name, heading = "closeness", "Closeness"
    glossary: ClassVar = {"Closeness": "One minus the distance from the grade."}

    def sizes(self, classes):
        return {"num_classes": 1}

    def loss(self, logits, targets, label_smoothing):
        return F.mse_loss(logits[:, 0], targets.float())

    def outcomes(self, logits, labels, parts):
        return (1 - (logits - labels[:, None]).abs()).clamp(min=0).nan_to_num(NO_ANSWER)


def flatten(clouds, severity, draws):
    clouds[..., 1] *= 1 - severity / 5
    return clouds


class GradeC(Benchmark):
    name, title, task = "grade_c", "Grade-C", Grade()
    corruptions: ClassVar = {"flatten": Corruption(flatten, "The shape is pressed towards the floor.")}


class Height(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(1, num_classes)

    def forward(self, points):
        return super().forward(points[..., 1:2].amax(1))


class Semantic(PointTask):
    """A label for each point, scored by the share that is right."""

    name = "semantic"
    benchmarks = ("outside_task:SemanticC",)
    defaults: ClassVar = {"num_points": 32, "model": "outside_task:Pointwise", "method": "damage"}
    heading = "Point accuracy"

    def sizes(self, classes):
        return {"num_classes": 2}

    def outcomes(self, logits, labels, parts):
        answers, parts = self.pair_answers(logits, labels, parts)
        return ((answers == parts).sum(1) / (parts >= 0).sum(1))[:, None]


class SemanticC(Benchmark):
    name, title, task = "semantic_c", "Semantic-C", Semantic()
    corruptions: ClassVar = {name: ShapeNetC.corruptions[name] for name in ("dropout_global", "add_global")}


class Pointwise(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3, num_classes)

    def forward(self, points):
        return super().forward(points).mT
