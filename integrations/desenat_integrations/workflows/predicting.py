"""From a raw scan to its class, or to the part of each of its points."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from desenat_integrations._support.files import PathLike
from desenat_integrations._support.names import check_name
from desenat_integrations.data.clouds import ReadOptions, Shape
from desenat_integrations.data.columns import ADVICE, XYZ
from desenat_integrations.data.loading import load_scan
from desenat_integrations.data.parts import CategoryParts
from desenat_integrations.data.shapes import read_columns, sample_surface
from desenat_integrations.data.stored import reading
from desenat_integrations.evaluation.inference import Device, predictor
from desenat_integrations.runs import Run, load_model, open_run
from desenat_integrations.tasks import CLASSIFICATION, NO_ANSWER, PARTS

Scan = PathLike | np.ndarray | Tensor
# A scan with less than this share of a model's points gets a warning.
_SPARSE = 1 / 4


@dataclass(frozen=True)
class Prediction:
    """A scan's class.

    Attributes:
        name: the most probable class, or None where the logits hold NaN.
        probabilities: the softmax of every class, highest first. They are not calibrated.
    """

    name: str | None
    probabilities: dict[str, float]


def classify(model: nn.Module | PathLike | Run, scan: Scan, **reading: Any) -> Prediction:
    """The class of a raw scan, which is prepared as the model's training data was.

    Args:
        model: what `load_model` gave, perhaps inside a defence; or a run, which is then loaded at each call.
        scan: a file of one shape, or `(N, 3+F)` points as the scanner gave them.
        reading: changes to the model's `preparation`, such as `z_up=True` or `drop_nan=True`.
    """
    trained = Trained.of(model, **reading)
    if trained.category_parts is not None:
        raise ValueError("this model labels parts: call segment, with the scan's category")
    return trained.classify(trained.read(_as_scan(scan))[0][None])[0]


def segment(
    model: nn.Module | PathLike | Run, scan: Scan, category: str | int | None = None, **reading: Any
) -> np.ndarray:
    """The `(N,)` part of every point of a raw scan, or of every vertex of a mesh, in their order.

    The model labels as many points as it trained on, and each other point takes the nearest one's part.
    A point with a NaN coordinate, which `drop_nan=True` lets pass, gets -1.

    Args:
        category: the shape's, by name or by number. A model of one category needs none.

    The other arguments are those of `classify`.
    """
    trained = Trained.of(model, **reading)
    if trained.category_parts is None:
        raise ValueError("this model gives a class to a whole shape: call classify")
    return trained.segment(_as_scan(scan), trained.category(category)).parts


class Segmented(NamedTuple):
    xyz: np.ndarray
    parts: np.ndarray
    faces: np.ndarray | None


@dataclass(frozen=True)
class Trained:
    """A model, and what its run knows of its input and output. `channels` is None where that is unknown."""

    model: nn.Module
    preparation: ReadOptions
    classes: Sequence[str]
    category_parts: CategoryParts | None
    channels: int | None = None

    @classmethod
    def of(cls, model: nn.Module | PathLike | Run, **reading: Any) -> Self:
        if not isinstance(model, nn.Module):
            run = model if isinstance(model, Run) else open_run(model)
            preparation = replace(run.preparation, **reading)
            return cls(load_model(run), preparation, run.classes, run.category_parts, run.channels)
        inner: Any
        for inner in model.modules():
            if isinstance(getattr(inner, "preparation", None), ReadOptions):
                preparation = replace(inner.preparation, **reading)
                return cls(model, preparation, inner.classes, getattr(inner, "category_parts", None))
        raise ValueError(
            "the model does not know how to prepare a scan: give one from load_model, or its run"
        )

    def read(self, scan: Path | np.ndarray) -> tuple[Tensor, int]:
        """The model's `(N, 3+F)` input, and how many points the scan has."""
        cloud, stored = load_scan(scan, self.preparation)
        name = scan if isinstance(scan, Path) else "the scan"
        if self.channels not in (None, cloud.shape[1]):
            raise ValueError(
                f"the points in {name} have {cloud.shape[1]} channels, but the model takes {self.channels}: "
                + ADVICE
            )
        if stored < _SPARSE * len(cloud):
            warnings.warn(
                f"{name} has only {stored:,} of the {len(cloud):,} points that the model trained on, "
                "so its answer may be wrong",
                stacklevel=3,
            )
        return cloud, stored

    def classify(
        self, clouds: Tensor, batch_size: int | None = None, device: Device = None, distributed: bool = False
    ) -> list[Prediction]:
        with predictor(self.model, CLASSIFICATION, batch_size, device, distributed) as run:
            ranked, order = run.probabilities(clouds, len(self.classes)).sort(descending=True, stable=True)
        answers = []
        for shares, numbers in zip(ranked.tolist(), order.tolist(), strict=True):
            names = [] if shares[0] == NO_ANSWER else [self.classes[number] for number in numbers]
            answers.append(Prediction(next(iter(names), None), dict(zip(names, shares, strict=False))))
        return answers

    def category(self, category: str | int | None) -> int:
        """A category's number."""
        if category is None and len(self.classes) > 1:
            raise ValueError(
                f"a part model needs the shape's category (--category): {', '.join(self.classes)}"
            )
        if category not in self.classes and str(category or 0) in map(str, range(len(self.classes))):
            return int(category or 0)
        check_name("category", category, self.classes)
        return self.classes.index(category)

    def segment(self, scan: Path | np.ndarray, category: int, device: Device = None) -> Segmented:
        cloud, _ = self.read(scan)
        with predictor(self.model, PARTS.given(self.category_parts), None, device, False) as run:
            answers = run(cloud[None], torch.tensor([category]))[0].numpy()
        if isinstance(scan, Path):
            with reading(scan):
                shape = read_columns(scan, self.preparation)
        else:
            shape = Shape(scan[:, : cloud.shape[1]], XYZ)
        xyz, parts = shape.points[:, :3], np.full(len(shape.points), NO_ANSWER)
        if shape.faces is None:
            kept = np.flatnonzero(~np.isnan(shape.points).any(axis=1))
            rows = kept[self.preparation.rows(len(kept), even_order=False)]
            seen, parts[rows] = xyz[rows], answers
        else:
            seen = sample_surface(shape, len(cloud))[:, :3]
        others = (parts == NO_ANSWER) & np.isfinite(xyz).all(axis=1)
        parts[others] = answers[KDTree(seen).query(xyz[others])[1]]
        return Segmented(xyz, parts, shape.faces)


def _as_scan(scan: Scan) -> Path | np.ndarray:
    if isinstance(scan, str | os.PathLike):
        return Path(scan)
    return scan.detach().cpu().double().numpy() if isinstance(scan, Tensor) else np.asarray(scan)
