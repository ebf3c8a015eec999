"""A model behind its run's preparation, as a module that exports."""

import torch
from torch import Tensor, nn

from desenat_aug.calling import call_model, select_logits
from desenat_integrations.data.preparation import Preparation
from desenat_kernels import knn
from desenat_kernels.clouds import gather_points


@torch.library.custom_op("desenat::nearest_point", mutates_args=())
def nearest_point(points: Tensor, queries: Tensor) -> Tensor:
    """For each of `(B, M, 3+F)` queries, the nearest of `(B, N, 3+F)` points in xyz."""
    return knn(points[..., :3], queries[..., :3], 1)[..., 0]


@nearest_point.register_fake
def _(points: Tensor, queries: Tensor) -> Tensor:
    return queries.new_empty(queries.shape[:2], dtype=torch.int64)


class Pipeline(nn.Module):
    """Raw `(B, N, 3+F)` scans to `(B, C)` logits, or to `(B, P, N)` if the model labels points.

    A graph cannot raise an error, so a scan that `predict` would refuse gets NaN for logits. So does a
    point of a part model's scan that has no coordinates.
    """

    def __init__(self, model: nn.Module, preparation: Preparation) -> None:
        super().__init__()
        self.model, self.preparation = model, preparation

    def forward(self, points: Tensor, categories: Tensor | None = None) -> Tensor:
        clouds, rows, _, usable = self.preparation.prepare_batch(points)
        # ONNX would count a negative one from the end. One past the end is an error.
        categories = None if categories is None else categories.where(categories >= 0, 2**31)
        logits = select_logits(call_model(self.model, clouds, categories), None)
        if logits.dim() == 2:
            return logits.where(usable[:, None], torch.nan)
        answered = ((points[..., :3] * 0).sum(2) == 0) & usable[:, None]
        xyz = points[..., :3].where(answered[..., None], 0.0)
        nearest = nearest_point(gather_points(xyz, rows), xyz)
        logits = logits.gather(2, nearest[:, None].expand(-1, logits.shape[1], -1))
        return logits.where(answered[:, None], torch.nan)
