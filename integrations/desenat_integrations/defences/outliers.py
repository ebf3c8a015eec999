"""Statistical outlier removal."""

from torch import Tensor, nn

from desenat_integrations._support.clouds import coordinates
from desenat_integrations._support.wrapper import ModelWrapper
from desenat_kernels import knn, mask_points
from desenat_kernels.checks import check_count, check_number, check_points
from desenat_kernels.clouds import gather_points

# In an evenly spaced cloud, the spread is mere rounding error.
_LEAST_SPREAD = 1e-4


class RemoveOutliers(ModelWrapper):
    """Classify each cloud without the points that lie unusually far from their neighbours.

    The model gets N points: the survivors in their order, then repeats of them.

    Args:
        model: maps `(B, N, 3+F)` points to logits.
        neighbours: a point's spacing is its mean distance in xyz to this many nearest others.
        deviations: a point goes if its spacing is more standard deviations than this above its cloud's mean.

    Example:
        >>> import torch
        >>> points = torch.cat([torch.rand(1, 99, 3), torch.full((1, 1, 3), 9.0)], dim=1)
        >>> RemoveOutliers(nn.Identity())(points).max() < 1
        tensor(True)
    """

    def __init__(self, model: nn.Module, *, neighbours: int = 2, deviations: float = 3.0) -> None:
        super().__init__(model)
        check_count("neighbours", neighbours)
        check_number("deviations", deviations, 0)
        self.neighbours = neighbours
        self.deviations = deviations

    def forward(self, points: Tensor) -> Tensor:
        count = check_points(points).shape[1]
        xyz = coordinates(points.detach())
        nearest = knn(xyz, xyz, min(self.neighbours + 1, count))
        # The sum includes the point itself, at distance 0. The test is the same for a sum as for a mean.
        offsets = gather_points(xyz, nearest.flatten(1)).view(*nearest.shape, 3) - xyz[:, :, None]
        spacing = offsets.norm(dim=-1).sum(-1)
        mean = spacing.mean(1, keepdim=True)
        spread = (spacing - mean).square().mean(1, keepdim=True).sqrt()
        outliers = spacing - mean > (self.deviations * spread).maximum(_LEAST_SPREAD * mean)
        return self.model(mask_points(points, spacing, count, counts=count - outliers.sum(1))[0])
