"""What the tasks that label points share."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from desenat_aug.calling import call_model
from desenat_aug.inference import Model
from desenat_integrations.data import PointDataset
from desenat_integrations.data.parts import UNLABELLED, check_category_parts, find_category_parts, merged
from desenat_integrations.tasks.base import Shapes, Task


class PointTask(Task):
    """A model gives `(B, P, N)` logits. Datasets and benchmarks have a part for each point, or -1."""

    axes = 2
    refusals: ClassVar = {
        "stream": "parts are held in memory, so they cannot go with stream: train on a subset (--subset)",
        "without data": "a model of parts needs --data, which tells each category's parts",
    }

    def check_parts(self, category_parts: object, categories: int) -> None:
        check_category_parts(category_parts, categories)

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        logits = call_model(model, points, self.inputs(labels))
        if not isinstance(logits, Tensor) or logits.dim() != 3 or logits.shape[::2] != points.shape[:2]:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            batch, total, _ = points.shape
            raise ValueError(f"a part model must return (B, P, N) = ({batch}, P, {total}) logits, got {got}")
        return logits

    def targets(self, dataset: Shapes) -> Tensor:
        if (parts := getattr(dataset, "parts", None)) is None:
            raise ValueError(
                "the data has no parts: give ShapeNetPart, or name the column of your files that labels "
                "each point with part_column= (--part-column)"
            )
        return parts

    def scored(self, dataset: Shapes) -> Tensor:
        # One value for every unlabelled point, as a file's narrow integers could wrap one into a part.
        parts, padding = self.targets(dataset).clamp(min=UNLABELLED), getattr(dataset, "padding", None)
        return parts if padding is None else parts.masked_fill(padding, UNLABELLED)

    def own(self, dataset: PointDataset) -> PointDataset:
        return replace(dataset, parts=self.targets(dataset))

    def joined(self, dataset: PointDataset) -> PointDataset:
        """Each point's part is its last channel."""
        parts = self.scored(dataset)
        if len(unlabelled := (parts < 0).all(1).nonzero()):
            raise ValueError(f"shape {int(unlabelled[0])} has no labelled point, so it cannot be scored")
        found = find_category_parts(dataset.labels.cpu().numpy(), parts.cpu().numpy(), len(dataset.classes))
        points = torch.cat([dataset.points, parts[..., None].to(dataset.points)], 2)
        every = merged(dataset.category_parts or [], found)
        return replace(dataset, points=points, meshes=None, category_parts=every)

    def split(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return points[..., :-1].contiguous(), points[..., -1].long()

    def unscore(self, points: Tensor) -> None:
        points[..., -1] = UNLABELLED

    def point_labels(self, read: Callable[[], np.ndarray | None]) -> np.ndarray | None:
        return read()

    def pair_answers(self, logits: Tensor, labels: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """For `outcomes`: the `(B, M)` answered and true parts of the points that are scored.

        `(B, M, 2)` parts are a whole scan's, each with the input point whose answer it takes.
        """
        answers = self.predictions(logits, labels)
        if parts.dim() == 2:
            return answers, parts
        return answers.gather(1, parts[..., 1].clamp(min=0)), parts[..., 0]
