"""A model behind its run's preparation, as a module that exports."""

import torch
from torch import Tensor, nn

from desenat_aug.calling import call_model, select_logits
from desenat_integrations.data.clouds import ReadOptions
from desenat_integrations.data.columns import COLORS
from desenat_integrations.data.stratified import prepare_points, stratified_rows
from desenat_kernels import knn


@torch.library.custom_op("desenat::random_rows", mutates_args=())
def random_rows(scans: Tensor, wanted: int) -> Tensor:
    return torch.from_numpy(ReadOptions(wanted).rows(scans.shape[1], even_order=False))


@random_rows.register_fake
def _(scans: Tensor, wanted: int) -> Tensor:
    return scans.new_empty(wanted, dtype=torch.int64)


@torch.library.custom_op("desenat::nearest_point", mutates_args=())
def nearest_point(points: Tensor, queries: Tensor) -> Tensor:
    """For each of `(B, M, 3+F)` queries, the nearest of `(B, N, 3+F)` points in xyz."""
    return knn(points[..., :3], queries[..., :3], 1)[..., 0]


@nearest_point.register_fake
def _(points: Tensor, queries: Tensor) -> Tensor:
    return queries.new_empty(queries.shape[:2], dtype=torch.int64)


def named_colors(preparation: ReadOptions) -> list[int]:
    """The channels that the run scales as colours, as far as its columns name them."""
    return [
        place for place, name in enumerate(preparation.names) if preparation.scale_colors and name in COLORS
    ]


class Pipeline(nn.Module):
    """Raw `(B, N, 3+F)` scans to `(B, C)` logits, or with categories to `(B, P, N)`.

    A graph cannot raise an error, so a scan with a value that is not finite gets NaN for logits.
    """

    def __init__(self, model: nn.Module, preparation: ReadOptions) -> None:
        super().__init__()
        self.model, self.preparation = model, preparation

    def forward(self, points: Tensor, categories: Tensor | None = None) -> Tensor:
        options, wanted = self.preparation, self.preparation.num_points
        assert wanted is not None
        if options.sampling == "stratified":
            rows, counted = stratified_rows(points.shape[1], wanted)
        else:
            rows, counted = random_rows(points, wanted), torch.ones(wanted, dtype=torch.bool)
        finite = ((points * 0).sum((1, 2)) == 0)[:, None, None]
        chosen = points.index_select(1, rows).where(finite, 0.0)
        cloud = prepare_points(
            self._with_scaled_colors(chosen, points),
            counted,
            normalize=options.normalize,
            turned=options.turned,
        )
        if categories is not None:
            # ONNX would count a negative one from the end. One past the end is an error.
            categories = categories.where(categories >= 0, 2**31)
        logits = select_logits(call_model(self.model, cloud, categories), None)
        if categories is None:
            return logits.where(finite[:, 0], torch.nan)
        nearest = nearest_point(chosen, points.where(finite, 0.0))
        return logits.where(finite, torch.nan).gather(2, nearest[:, None].expand(-1, logits.shape[1], -1))

    def _with_scaled_colors(self, chosen: Tensor, scans: Tensor) -> Tensor:
        if not (colors := named_colors(self.preparation)):
            return chosen
        most = scans[..., colors].amax((1, 2), keepdim=True)
        top = torch.where(most > 255, 65535.0, torch.where(most > 1, 255.0, 1.0))
        is_color = torch.tensor([place in colors for place in range(scans.shape[2])])
        return chosen / top.where(is_color, 1.0)
