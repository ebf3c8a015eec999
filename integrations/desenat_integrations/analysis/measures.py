"""Numbers that describe `(S, N)` scores."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from desenat_aug import ShapleyFilter
from desenat_aug.inference import Model
from desenat_integrations.evaluation import predict
from desenat_kernels.checks import check_count, check_floating
from desenat_kernels.clouds import exact_dtype

DROPPED = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)


def score_histogram(
    scores: Tensor, bins: int = 40, value_range: tuple[float, float] | None = None
) -> tuple[Tensor, Tensor]:
    """Count each cloud's points in equal bins (Eq. 4 and 5): `(S, bins)` counts and `(bins + 1,)` edges.

    The bins span `value_range`, by default all the scores. One outside it counts in the nearest bin.

    >>> score_histogram(torch.tensor([[0.0, 0.1, 0.2, 1.0]]), bins=2)[0]
    tensor([[3, 1]])
    """
    scores = _checked(scores).cpu().double()
    check_count("bins", bins)
    edges = torch.from_numpy(np.histogram_bin_edges(scores.numpy(), bins, value_range))
    places = torch.bucketize(scores.contiguous(), edges[1:-1], right=True)
    return places.new_zeros(len(scores), bins).scatter_add(1, places, torch.ones_like(places)), edges


def contribution_curve(scores: Tensor) -> Tensor:
    """Sort each cloud's scores, highest first, and average them rank by rank (Eq. 6), to `(N,)`.

    >>> contribution_curve(torch.tensor([[1.0, 3.0], [5.0, 0.0]]))
    tensor([4.0000, 0.5000])
    """
    return _checked(scores).sort(dim=1, descending=True).values.mean(0)


def concentration(scores: Tensor, top: float = 0.1) -> Tensor:
    """For each cloud, the share of its positive scores that the `top` share of its points holds, `(S,)`.

    Even scores give `top`, and scores on a few points give 1. A cloud with no positive score gives NaN.
    Sampling noise raises it, so compare only scores from the same number of permutations.

    >>> concentration(torch.tensor([[1.0, 1, 1, 1], [3, 1, 0, -2]]), top=0.25)
    tensor([0.2500, 0.7500])
    """
    if not 0 < top <= 1:
        raise ValueError(f"top must be a share above 0 and at most 1, got {top!r}")
    gains = _checked(scores).clamp(min=0).sort(dim=1, descending=True).values
    # The point on the boundary counts in part, so that even scores give `top` for any N.
    weights = (top * gains.shape[1] - torch.arange(gains.shape[1]).to(gains)).clamp(0, 1)
    return (gains * weights).sum(1) / gains.sum(1)


def pruning_curve(
    model: Model, points: Tensor, labels: Tensor, scores: Tensor, dropped: Sequence[float] = DROPPED
) -> list[float]:
    """The accuracy left after dropping each share of the points with the highest scores (Fig. 1)."""
    if labels.shape not in ((len(points),), (len(points), 1)):
        raise ValueError(f"labels must be (S,) = ({len(points)},), got {tuple(labels.shape)}")
    if not all(0 <= share < 1 for share in dropped):
        raise ValueError(f"dropped must hold shares from 0 to below 1, got {dropped!r}")
    answers = (predict(model, ShapleyFilter(1.0 - share)(points, scores)) for share in dropped)
    return [(answer.cpu() == labels.cpu().flatten()).double().mean().item() for answer in answers]


def _checked(scores: Tensor) -> Tensor:
    check_floating("scores", scores)
    if scores.dim() != 2 or scores.numel() == 0:
        raise ValueError(f"scores must be (S, N), with at least one of each, got {tuple(scores.shape)}")
    if not scores.isfinite().all():
        raise ValueError("scores must be finite, got NaN or infinity")
    return scores.detach().to(exact_dtype(scores))
