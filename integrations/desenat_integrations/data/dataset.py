"""Labelled clouds in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from desenat_integrations.data.clouds import Mesh
from desenat_integrations.data.parts import CategoryParts, check_category_parts, find_category_parts
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.signatures import signatures
from desenat_kernels.checks import check_integer, check_points


@dataclass(eq=False, repr=False)
class PointDataset(Dataset[tuple[Tensor, Tensor]]):
    """Labelled clouds of one size, and a torch `Dataset` of `(points, label)` pairs.

    Attributes:
        points: `(S, N, 3+F)` float32, xyz first.
        labels: `(S,)` int64, indices into `classes`.
        classes: The name of each class.
        meshes: One mesh a shape where the source has them. `occlusion` and `lidar` need them.
        parts: `(S, N)` int64, each point's part or -1, where the source has them. `labels` are then the
            categories.
        category_parts: The parts that each category has: ShapeNetPart's, or else those that `parts` shows.
        files: Each shape's path, where each has a file of its own.
        preparation: How the clouds were read, which also finds the same channels in a new file.
        published: Whether they are a published test set, which is always scored whole.
        padding: `(S, N)`, true for the repeats that brought a shape with parts to size. They are not scored.
        file_signatures: `(S, 2, WIDTH)`, by which each shape's whole file is known.

    Example:
        >>> import torch
        >>> PointDataset(torch.zeros(2, 16, 3), torch.tensor([1, 0]), ["chair", "table"])
        PointDataset(2 shapes, 16 points, 3 channels, 2 classes)
    """

    points: Tensor
    labels: Tensor
    classes: list[str]
    meshes: Sequence[Mesh] | None = None
    parts: Tensor | None = None
    category_parts: CategoryParts | None = None
    files: Sequence[str] | None = None
    preparation: Preparation | None = None
    published: bool = False
    padding: Tensor | None = None
    file_signatures: Tensor | None = None

    def __post_init__(self) -> None:
        check_points(self.points)
        check_integer("labels", self.labels)
        shapes = len(self.points)
        if self.labels.shape not in ((shapes,), (shapes, 1)):
            raise ValueError(f"labels must be (S,) = ({shapes},), got {tuple(self.labels.shape)}")
        if self.meshes is not None and len(self.meshes) != shapes:
            raise ValueError(f"meshes must hold one mesh for each of {shapes} shapes, got {len(self.meshes)}")
        self.points = self.points.float()
        self.labels = self.labels.long().flatten()
        self.classes = list(self.classes)
        unnamed = self.labels[(self.labels < 0) | (self.labels >= len(self.classes))]
        if len(unnamed):
            raise ValueError(f"label {int(unnamed[0])} is outside the {len(self.classes)} classes")
        if self.parts is not None:
            check_integer("parts", self.parts)
            if self.parts.shape != self.points.shape[:2]:
                expected = tuple(self.points.shape[:2])
                raise ValueError(f"parts must be (S, N) = {expected}, got {tuple(self.parts.shape)}")
            self.parts = self.parts.long()
            if self.category_parts is None:
                arrays = self.labels.cpu().numpy(), self.parts.cpu().numpy()
                self.category_parts = find_category_parts(*arrays, len(self.classes))
            check_category_parts(self.category_parts, len(self.classes))

    def select(self, rows: Sequence[int]) -> "PointDataset":
        """These shapes alone."""
        changes: dict[str, Any] = {}
        for name in ("points", "labels", "meshes", "parts", "files", "padding", "file_signatures"):
            if (values := getattr(self, name)) is not None:
                changes[name] = (
                    values[list(rows)] if isinstance(values, Tensor) else [values[row] for row in rows]
                )
        return replace(self, **changes)

    @property
    def channels(self) -> int:
        """Those of the files, without the one that holds the size."""
        return self.points.shape[2] - bool(self.preparation and self.preparation.size)

    def signatures(self) -> Tensor:
        """`(S, K, WIDTH)`: what tells a copy of each prepared cloud, and of its file."""
        prepared = signatures(self.points[..., : self.channels])[:, None]
        return prepared if self.file_signatures is None else torch.cat([prepared, self.file_signatures], 1)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: int | Tensor) -> tuple[Tensor, Tensor]:
        return self.points[index], self.labels[index]

    def __repr__(self) -> str:
        shapes, count, channels = self.points.shape
        return (
            f"PointDataset({shapes} shapes, {count} points, {channels} channels, {len(self.classes)} classes)"
        )


def fingerprint(points: Tensor, labels: Tensor, parts: Tensor | None = None) -> str:
    """A SHA-256 of clouds `(S, N, 3+F)`, labels `(S,)` and any parts. Each value and its place count."""
    digest = start_fingerprint(points.shape)
    for values in (points.float(), labels.long(), *([] if parts is None else [parts.long()])):
        digest.update(values.detach().cpu().contiguous().numpy().reshape(-1).data)
    return digest.hexdigest()


def start_fingerprint(shape: Sequence[int]) -> "hashlib._Hash":
    """The hash to update with the float32 points of this shape, and then with the int64 labels."""
    return hashlib.sha256(str(tuple(shape)).encode())
