"""What the tasks that label points share."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from desenat_aug.calling import call_model
from desenat_aug.inference import Model
from desenat_integrations.data import PointDataset
from desenat_integrations.data.classes import reordered
from desenat_integrations.data.parts import (
    UNLABELLED,
    CategoryParts,
    check_category_parts,
    count_parts,
    find_category_parts,
    merged,
)
from desenat_integrations.tasks.base import Found, Shapes, Task


class PointTask(Task):
    """A model gives `(B, P, N)` logits. Datasets and benchmarks have a part for each point, or -1."""

    axes = 2
    refusals: ClassVar = {
        "stream": "parts are held in memory, so they cannot go with stream: train on a subset (--subset)",
        "without data": "a model of parts needs --data, which tells each category's parts",
        "classify": "this model labels parts: call segment, with the scan's category",
    }

    def with_parts(self, category_parts: CategoryParts | None) -> Self:
        return self.given(merged(self.category_parts or [], category_parts or []), self.protocol)

    def renumbered(self, numbers: Tensor) -> Self:
        return self.given(reordered(self.category_parts or [], numbers), self.protocol)

    def if_per_point(self, read: Callable[[], Found]) -> Found:
        return read()

    def check_parts(self, categories: int) -> None:
        check_category_parts(self.category_parts, categories)

    def check_spare_logits(self, who: object, logits: int, classes: Sequence[str], test_only: bool) -> None:
        parts = self.category_parts or []
        if test_only and len(parts) == 1 and count_parts(parts) < logits:
            raise ValueError(
                f"{who} tells {logits} parts apart, and the test shapes show only {parts[0]}: give "
                "data with a training split, which tells the others"
            )

    def check_predict_flags(self, who: object, flags: Collection[str]) -> None:
        if {*flags} - {"category"} != {"out"}:
            raise ValueError(
                f"{who} labels parts: give --out, a folder or a .ply file, "
                "and no --top, --classes or --explain"
            )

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

    def truth(self, parts: Tensor | None, who: str) -> Tensor:
        assert parts is not None
        truth = parts if parts.dim() == 2 else parts[..., 0]
        if truth.max() >= (count := count_parts(self.category_parts or [])):
            raise ValueError(f"{who} has part {truth.max()}, but the categories have {count} parts")
        return truth

    def fingerprint(self, digest: str) -> str:
        # The parts that a category may have decide its score.
        return hashlib.sha256(f"{digest} {self.category_parts}".encode()).hexdigest()

    def pair_answers(self, logits: Tensor, labels: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        """For `outcomes`: the `(B, M)` answered and true parts of the points that are scored.

        `(B, M, 2)` parts are a whole scan's, each with the input point whose answer it takes.
        """
        answers = self.predictions(logits, labels)
        if parts.dim() == 2:
            return answers, parts
        return answers.gather(1, parts[..., 1].clamp(min=0)), parts[..., 0]
