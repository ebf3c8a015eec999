"""Scores that follow their points through a user's own dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from desenat_kernels.checks import check_points


class ScoredDataset(Dataset[tuple[Any, ...]]):
    """Adds scores to a dataset's items: `(points, label)` becomes `(points, label, scores)`.

    The dataset may shuffle, repeat or leave out the points of a cloud, since each is found again by its
    coordinates. A point that is not among those scored raises an error.

    Args:
        dataset: its items are tuples that start with `(M, 3+F)` points, as a tensor or an array.
        scores: `(S, N)`, as from `load_scores` or `shapley_values`.
        points: the `(S, N, 3+F)` clouds that were scored; by default `dataset.points`.
        transform: the place for whatever moves points. It gets a copy of the cloud as a tensor with the
            scores as one more, last channel, whose values it must leave alone.

    Example:
        >>> points, scores = torch.eye(3)[None], torch.tensor([[1.0, 2.0, 3.0]])
        >>> resampled = [(points[0, [2, 0]], 7)]
        >>> ScoredDataset(resampled, scores, points=points)[0][1:]
        (7, tensor([3., 1.]))
    """

    def __init__(
        self,
        dataset: Any,
        scores: Tensor,
        *,
        points: Tensor | None = None,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        points = getattr(dataset, "points", None) if points is None else points
        if points is None:
            raise ValueError(
                "the dataset has no .points: pass the (S, N, 3+F) clouds that were scored as points="
            )
        points, scores = check_points(torch.as_tensor(points)), torch.as_tensor(scores)
        if scores.shape != points.shape[:2]:
            raise ValueError(f"scores must be (S, N) = {tuple(points.shape[:2])}, got {tuple(scores.shape)}")
        if len(dataset) != len(scores):
            raise ValueError(f"the dataset has {len(dataset)} clouds, and the scores are for {len(scores)}")
        self.dataset, self.scores, self.transform = dataset, scores.detach().cpu(), transform
        # A copy, since many datasets shuffle their stored array in place.
        self._keys = _keys(points)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        item = self.dataset[index]
        if not isinstance(item, tuple | list):
            raise TypeError(
                f"the dataset's items must be tuples that start with points, got {type(item).__name__}"
            )
        points = torch.as_tensor(item[0]).clone()
        if points.dim() != 2 or points.shape[1] < 3:
            raise ValueError(f"cloud {index} must be (M, 3+F), got {tuple(points.shape)}")
        scores = self.scores[index][self._find(index, _keys(points))].to(points.device)
        if self.transform is None:
            return points, *item[1:], scores
        joined = torch.cat([points, scores[:, None]], dim=1)
        moved = torch.as_tensor(self.transform(joined))
        if moved.shape[1:] != joined.shape[1:] or not torch.isin(moved[:, -1], scores).all():
            raise ValueError(
                "scores cannot follow their points: transform changed or dropped the last channel, which "
                "holds them. Have it move points[:, :3] alone."
            )
        return moved[:, :-1].to(points.dtype), *item[1:], moved[:, -1].to(scores.dtype)

    def _find(self, index: int, wanted: np.ndarray) -> Tensor:
        known = self._keys[index]
        if np.array_equal(known, wanted):
            return torch.arange(len(known))
        order = known.argsort()
        found = order[known.searchsorted(wanted, sorter=order).clip(max=len(known) - 1)]
        if strangers := int((known[found] != wanted).sum()):
            raise ValueError(
                f"scores cannot follow their points: {strangers} of the {len(wanted)} in cloud {index} "
                "are not among those scored. Score the very points that the dataset draws from, keep it "
                "channels-last, and do any scaling, rotation or jitter in transform=."
            )
        return torch.from_numpy(found)


def _keys(points: Tensor) -> np.ndarray:
    """The bytes of each point's float32 xyz. Adding 0 makes a copy, and -0 equal to 0."""
    xyz = points[..., :3].detach().cpu().float() + 0
    return xyz.contiguous().numpy().view("V12")[..., 0]
