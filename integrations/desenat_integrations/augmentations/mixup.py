"""PointMixup (Chen et al., ECCV 2020)."""

import torch
from torch import Tensor

from desenat_aug.sampling import Sampler
from desenat_integrations.augmentations._matching import Matching, align, check_matching
from desenat_integrations.augmentations._mix import Mix


class PointMixup(Mix):
    """Move every point a share λ of the way to its match in another cloud of the batch.

    Called with `(B, N, 3+F)` points and `(B, C)` probabilities, and returns both. Points are matched by xyz,
    and every channel is interpolated.

    Args:
        alpha: λ is drawn from Beta(alpha, alpha) and folded to at most 0.5.
        probability: the chance that a cloud is mixed.
        matching: `"exact"` (SciPy, on the CPU) or `"approximate"` (on the points' device).
        channels_first: take and return `(B, 3+F, N)`.

    Example:
        >>> points, targets = PointMixup()(torch.rand(2, 16, 3), torch.eye(2))
        >>> targets.argmax(1)
        tensor([0, 1])
    """

    def __init__(
        self,
        *,
        alpha: float = 0.4,
        probability: float = 1.0,
        matching: Matching = "exact",
        channels_first: bool = False,
    ) -> None:
        super().__init__(alpha, probability, channels_first)
        check_matching(matching)
        self.matching = matching

    def _mix(self, clouds: Tensor, others: Tensor, chosen: Tensor, sampler: Sampler) -> tuple[Tensor, Tensor]:
        share = sampler.beta(self.alpha, len(clouds), 1)
        share = torch.minimum(share, 1 - share) * chosen
        matched = align(clouds, others, chosen, self.matching)
        return clouds.lerp(matched, share[..., None].to(clouds.dtype)), share

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, matching={self.matching!r}"
