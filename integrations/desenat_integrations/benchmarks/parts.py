"""What a benchmark of part segmentation is."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial as bind
from pathlib import Path
from typing import ClassVar, Self

import torch
from torch import Tensor

from desenat_integrations._support.files import PathLike
from desenat_integrations.benchmarks.base import FAULTS, Benchmark
from desenat_integrations.benchmarks.layout import MAX_BYTES, PartLayout
from desenat_integrations.corruptions.loops import first_copies
from desenat_integrations.data import PointDataset
from desenat_integrations.data.parts import UNLABELLED, check_category_parts, find_category_parts, merged
from desenat_integrations.tasks import PARTS


class PartBenchmark(Benchmark):
    """Its `labels` are the categories, which the model is told.

    A corruption gets each point's part as the last channel, and must carry it along. The points that one
    `appends` are given to the model, and left out of the score.
    """

    task = PARTS
    layout: ClassVar[PartLayout] = PartLayout()
    read_with_parts: Callable[[str, int], tuple[Tensor, Tensor]] | None = None
    _read_parts: bind[Tensor] | None = None

    def __init__(self, folder: PathLike, *, partial: bool = False, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(folder, partial=partial, max_bytes=max_bytes)
        self._read_parts = bind(self._parts_in, Path(folder).absolute(), max_bytes)
        categories = max(len(self.classes or self.official_classes), int(self.labels.max()) + 1)
        if self.category_parts is None:
            parts = self._read_parts(*self.sets[0]).numpy()
            self.category_parts = find_category_parts(self.labels.numpy(), parts, categories)
        check_category_parts(self.category_parts, categories)

    @classmethod
    def generate(
        cls, dataset: PointDataset, *, seed: int = 0, num_points: int | None = None, viewpoint: bool = False
    ) -> Self:
        """The corruptions of any dataset that has `parts`. See `Benchmark.generate` for the arguments."""
        if not isinstance(dataset, PointDataset):
            raise TypeError(f"dataset must be a PointDataset, got {type(dataset).__name__}")
        # One value for every unlabelled point, as a file's narrow integers could wrap another into a part.
        parts = PARTS.scored(dataset).clamp(min=UNLABELLED)
        if len(unlabelled := (parts < 0).all(1).nonzero()):
            raise ValueError(f"shape {int(unlabelled[0])} has no labelled point, so it cannot be scored")
        points = torch.cat([dataset.points, parts[..., None].to(dataset.points)], 2)
        carrying = replace(dataset, points=points, meshes=None)
        self = super().generate(carrying, seed=seed, num_points=num_points, viewpoint=viewpoint)
        found = find_category_parts(self.labels.numpy(), parts.cpu().numpy(), len(self.classes))
        self.category_parts = merged(dataset.category_parts or [], found)
        return self

    def load(self, corruption: str, severity: int) -> Tensor:
        return self.load_with_parts(corruption, severity)[0]

    def load_with_parts(self, corruption: str, severity: int) -> tuple[Tensor, Tensor]:
        if self.read_with_parts is not None and (corruption, severity) in self.sets:
            return self.read_with_parts(corruption, severity)
        points = super().load(corruption, severity)
        if self._read_parts is not None:
            return points, self._read_parts(corruption, severity)
        return points[..., :-1].contiguous(), points[..., -1].long()

    @classmethod
    def _parts_in(cls, folder: Path, max_bytes: int, corruption: str, severity: int) -> Tensor:
        path = folder / cls.layout.file_name(corruption, severity)
        return torch.from_numpy(cls.layout.read_parts(path, max_bytes))

    @classmethod
    def corrupted(
        cls, dataset: PointDataset, seed: int, num_points: int, corruption: str, severity: int
    ) -> Tensor:
        points = super().corrupted(dataset, seed, num_points, corruption, severity)
        if corruption in (known := {**FAULTS, **cls.corruptions}) and known[corruption].appends:
            points[:, num_points:, -1] = UNLABELLED
        if corruption == "viewpoint" or (corruption in known and known[corruption].thins):
            # These pad again what is left of a padded scan.
            padded = dataset.padding is not None and dataset.padding.any(1)[:, None]
            repeats = ~torch.from_numpy(first_copies(points.cpu().numpy()))
            points[..., -1][repeats & padded] = UNLABELLED
        return points
