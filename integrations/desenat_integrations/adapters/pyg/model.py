"""A PyTorch Geometric model, called on `(B, N, 3+F)` clouds."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from desenat_integrations._support.wrapper import ModelWrapper
from desenat_kernels.checks import check_points


class PyGModel(ModelWrapper):
    """Hand `(B, N, 3+F)` points to a model as a `Batch`, and return what it returns.

    `pos` is xyz, and `x` is the other channels, or None if there are none. A call with `(B,)`
    `categories` is one of a part model: they become `category`, as in PyG's `ShapeNet`, and the model's row
    of logits for each point comes back as `(B, P, N)`.

    Args:
        model: a PyTorch Geometric classifier or part model.
        inputs: call the model with these attributes, such as `("pos", "batch")`, instead of the `Batch`.
        transform: applied to each cloud's `Data` before batching, as a dataset's is. It is the place to build
            a graph, since the clouds that come here have lost points or gained some.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        inputs: Sequence[str] | None = None,
        transform: Callable[[Data], Data] | None = None,
    ) -> None:
        super().__init__(model)
        if isinstance(inputs, str):
            raise TypeError(f'inputs must be a sequence of names, such as ("pos", "batch"), got {inputs!r}')
        self.inputs = None if inputs is None else tuple(inputs)
        self.transform = transform

    def forward(self, points: Tensor, categories: Tensor | None = None) -> Any:
        if len(check_points(points)) == 0:
            raise ValueError("points must hold at least one cloud: a Batch cannot be empty")
        clouds = [Data(pos=cloud[:, :3], x=cloud[:, 3:] if cloud.shape[1] > 3 else None) for cloud in points]
        if categories is None:
            return self._run(clouds)
        for cloud, category in zip(clouds, categories, strict=True):
            cloud.category = category.reshape(1)
        logits, total = self._run(clouds), points.shape[0] * points.shape[1]
        if not isinstance(logits, Tensor) or logits.dim() != 2 or len(logits) != total:
            got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ValueError(f"a part model must return ({total}, P) logits, a row for each point, got {got}")
        return logits.unflatten(0, points.shape[:2]).mT

    def _run(self, clouds: list[Data]) -> Any:
        batch = Batch.from_data_list(clouds if self.transform is None else list(map(self.transform, clouds)))
        if self.inputs is None:
            return self.model(batch)
        # Models take `x=None` for clouds without features.
        if missing := [name for name in self.inputs if name != "x" and name not in batch]:
            raise ValueError(
                f"inputs names {missing}, but the Batch has only {sorted(batch.keys())}; "
                "a transform can add others"
            )
        return self.model(*(getattr(batch, name) for name in self.inputs))
