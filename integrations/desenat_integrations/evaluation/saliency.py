"""Worst-case dropping of points by saliency (Zheng et al., "PointCloud Saliency Maps", ICCV 2019)."""

from collections.abc import Callable, Iterator

import torch.nn.functional as F
from torch import Tensor

from desenat_integrations._support.clouds import coordinates, input_gradient
from desenat_integrations.corruptions.steps import scaled
from desenat_kernels.clouds import exact_dtype, gather_points

# The name of each test, and the points of 1,024 that it drops. Other sizes lose the same share.
DROPPED = {"saliency_100": 100, "saliency_200": 200}
_A_ROUND = 10


def drop_salient(logits: Callable[[Tensor], Tensor], points: Tensor, labels: Tensor) -> Iterator[Tensor]:
    """Yield `(B, N, 3+F)` clouds after each count of `DROPPED`. The points that stay keep their order."""
    total = points.shape[1]
    for dropped in range(_A_ROUND, max(DROPPED.values()) + 1, _A_ROUND):
        keep = max(1, total - scaled(dropped, total))
        if keep < points.shape[1]:
            least = saliency(logits, points, labels).argsort(dim=1, stable=True)[:, :keep]
            points = gather_points(points, least.sort(dim=1).values)
        if dropped in DROPPED.values():
            yield points


def saliency(logits: Callable[[Tensor], Tensor], points: Tensor, labels: Tensor) -> Tensor:
    """`(B, N)` values of −r² ∂loss/∂r, where r is a point's distance from the cloud's median.

    Moving a point to the centre is nearly the same as dropping it, so this estimates the rise in the loss.
    """

    def loss(points: Tensor) -> Tensor:
        output = logits(points)
        # Autograd cannot save labels that were made in inference mode.
        return F.cross_entropy(output.to(exact_dtype(output)), labels.clone(), reduction="sum")

    gradient, xyz = input_gradient(loss, points, "saliency"), coordinates(points)
    offsets = xyz - xyz.quantile(0.5, dim=1, keepdim=True)
    # A norm's gradient at zero is NaN in some models, and NaN would sort as the most salient.
    return (-offsets.norm(dim=2) * (gradient[..., :3] * offsets).sum(2)).nan_to_num(0)
