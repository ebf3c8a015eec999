"""One part a point, for a model that is told the shape's category, scored by mean IoU."""

from collections.abc import Sequence
from inspect import signature
from typing import ClassVar

import torch
from torch import Tensor

from desenat_aug.inference import Model
from desenat_integrations._support.names import check_name
from desenat_integrations.data.parts import count_parts
from desenat_integrations.models import PART_MODELS
from desenat_integrations.tasks.base import NO_ANSWER
from desenat_integrations.tasks.points import PointTask

_WITHIN, _OVER_ALL = "mIoU within the category", "mIoU over all parts"


class Parts(PointTask):
    """The field has two forms of mIoU, and a report has both. The protocol `"paconv"` puts the second first.

    mIoU within the category takes the best logit among the category's parts, and averages over them. A part
    that is absent from both truth and answer counts as 1. mIoU over all parts takes the best of all logits,
    and averages over the parts that the truth has.
    """

    name = "parts"
    benchmarks = ("shapenet_c",)
    # Papers on ShapeNetPart read 2,048 points, and train on its training and validation shapes together.
    # Smoothed labels would lose small parts.
    defaults: ClassVar = {
        "method": "damage_iou",
        "split": "trainval",
        "num_points": 2048,
        "label_smoothing": 0,
    }
    protocols = ("official", "paconv")
    metric_name, heading, clean_name, mean_name = "mIoU", "Instance mIoU", "Clean mIoU", "Corrupted mIoU"
    class_mean_names: ClassVar = {"clean": "Clean class mIoU", "moa": "Corrupted class mIoU"}
    label_name = "category"
    # Papers give a part model's score on each category.
    prints_by_class = True
    glossary: ClassVar = {
        "mIoU": "A shape's mean intersection over union of its parts, in per cent, averaged over shapes. "
        "Class mIoU averages within each category first. Higher is better."
    }

    @property
    def over_all(self) -> bool:
        return self.protocol == "paconv"

    @property
    def protocol_title(self) -> str:
        titles = {"official": _WITHIN, "paconv": _OVER_ALL}
        return titles.get(self.protocol, f"{self.protocol} protocol, {_WITHIN}")

    @property
    def other_form(self) -> str:
        return _WITHIN if self.over_all else _OVER_ALL

    def notes(self, appending: Sequence[str]) -> list[str]:
        forms = (
            f"{_WITHIN} lets a point choose among its category's parts, as most papers do. {_OVER_ALL} lets "
            "it choose among all, as four of ShapeNet-C's six test scripts do."
        )
        added = f"The points added by {' and '.join(appending)} reach the model, and are not scored."
        return [forms, added] if appending else [forms]

    def inputs(self, labels: Tensor | None) -> Tensor | None:
        return labels

    def sizes(self, classes: int) -> dict[str, int]:
        parts = self.category_parts or []
        return {"num_classes": count_parts(parts), "num_categories": len(parts) or classes}

    def category(self, category: str | int | None, classes: Sequence[str]) -> int:
        if category is None and len(classes) > 1:
            raise ValueError(f"a part model needs the shape's category (--category): {', '.join(classes)}")
        if category not in classes and str(category or 0) in map(str, range(len(classes))):
            return int(category or 0)
        check_name("category", category, classes)
        return classes.index(category)

    def check_backbone(self, name: str) -> None:
        check_name("part model", name, PART_MODELS)

    def logits(self, model: Model, points: Tensor, labels: Tensor | None) -> Tensor:
        if labels is None:
            raise ValueError("a part model needs each shape's category")
        try:
            logits = super().logits(model, points, labels.clone())
        except TypeError as error:
            if len(signature(getattr(model, "forward", model)).parameters) != 1:
                raise
            raise ValueError(
                f"a part model must take the points and the (B,) categories, which it may ignore: {error}"
            ) from error
        if logits.shape[1] < (needed := count_parts(self.category_parts or [])):
            raise ValueError(f"the model tells {logits.shape[1]} parts apart, but the data has {needed}")
        return logits

    def predictions(self, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        """Each point's `(B, N)` best part, or `NO_ANSWER` where the logits that count hold NaN."""
        rows = logits.mT
        if self.over_all:
            best, parts = rows.max(2)
        else:
            own = self._own_parts(logits)[labels]
            best, places = rows.gather(2, own[:, None].expand(-1, rows.shape[1], -1)).max(2)
            parts = own.gather(1, places)
        return parts.masked_fill(best.isnan(), NO_ANSWER)

    def outcomes(self, logits: Tensor, labels: Tensor, parts: Tensor | None) -> Tensor:
        assert parts is not None
        forms = (self, self.given(self.category_parts, "official" if self.over_all else "paconv"))
        return torch.stack([form._miou(logits, labels, parts) for form in forms], 1)

    def _miou(self, logits: Tensor, labels: Tensor, parts: Tensor) -> Tensor:
        """Each shape's, or `NO_ANSWER`. Points whose part is negative are left out."""
        (answers, parts), count = self.pair_answers(logits, labels, parts), logits.shape[1]

        def sizes(values: Tensor, counted: Tensor) -> Tensor:
            return values.new_zeros(len(values), count).scatter_add_(1, values.clamp(min=0), counted.long())

        labelled = parts >= 0
        true, common = sizes(parts, labelled), sizes(parts, labelled & (answers == parts))
        union = true + sizes(answers, labelled) - common
        if self.over_all:
            averaged = true > 0
        else:
            averaged = torch.zeros_like(true).scatter_(1, self._own_parts(logits)[labels], 1) > 0
        ious = (common.float() / union).where(union > 0, 1)
        # A shape that lost every labelled point has no part to get wrong.
        means = (ious.where(averaged, 0).sum(1) / averaged.sum(1)).nan_to_num(1)
        return means.masked_fill((answers == NO_ANSWER).any(1), NO_ANSWER)

    def _own_parts(self, logits: Tensor) -> Tensor:
        """A row of parts for each category, filled with its last. One without any may have them all."""
        assert self.category_parts is not None
        rows = [own or list(range(logits.shape[1])) for own in self.category_parts]
        most = max(map(len, rows))
        return torch.tensor([own + own[-1:] * (most - len(own)) for own in rows], device=logits.device)


PARTS = Parts()
