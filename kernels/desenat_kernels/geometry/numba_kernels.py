"""The searches in numba. `ops` states what an engine takes."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.geometry import exhaustive
from desenat_kernels.geometry.shortlist import new_shortlist
from desenat_kernels.threads import share


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    size = planes.shape[2]
    clouds, rows = _whole_runs(planes), chosen.numpy()

    def sample(start: int, stop: int) -> None:
        nearest = planes.new_empty(clouds.shape[2]).numpy()
        exhaustive.farthest_point_sample(clouds[start:stop], rows[start:stop], nearest, size)

    share(sample, len(rows), size * rows.shape[1] / 6)


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    batch, count, _ = found.shape
    arguments = _whole_runs(planes), centres.numpy(), found.numpy(), limit
    share(lambda *rows: exhaustive.ball_query(*arguments, *rows), batch * count, planes.shape[2] / 6)


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    batch, count, k = found.shape
    clouds = _whole_runs(planes)

    def search(start: int, stop: int) -> None:
        shortlist = new_shortlist(clouds, k)
        bits = planes.new_empty(clouds.shape[2]).numpy().view(shortlist.dtype)
        exhaustive.knn(clouds, queries.numpy(), found.numpy(), shortlist, bits, start, stop)

    share(search, batch * count, clouds[0].size / 12 + 10 * k)


def _whole_runs(planes: Tensor) -> NDArray:
    """Padded with points that are infinitely far and come last, so that no search picks them."""
    missing = -planes.shape[2] % exhaustive.RUN
    return (F.pad(planes, (0, missing), value=np.inf) if missing else planes).numpy()
