"""The searches in numba. `ops` states what an engine takes."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.geometry import exhaustive, kdtree, tree_search
from desenat_kernels.geometry.shortlist import new_shortlist
from desenat_kernels.threads import share


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    size = planes.shape[2]
    if _tree_pays(size, chosen.shape[1]):
        return _sample_in_tree(planes.numpy(), chosen.numpy())
    clouds, rows = _whole_runs(planes), chosen.numpy()

    def sample(start: int, stop: int) -> None:
        nearest = planes.new_empty(clouds.shape[2]).numpy()
        exhaustive.farthest_point_sample(clouds[start:stop], rows[start:stop], nearest, size)

    share(sample, len(rows), size * rows.shape[1] / 6)


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    batch, count, _ = found.shape
    if _tree_pays(planes.shape[2], count):
        return _search_tree(planes.numpy(), centres.numpy(), found.numpy(), limit)
    arguments = _whole_runs(planes), centres.numpy(), found.numpy(), limit
    share(lambda *rows: exhaustive.ball_query(*arguments, *rows), batch * count, planes.shape[2] / 6)


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    batch, count, k = found.shape
    if planes.shape[1] <= 3 and _tree_pays(planes.shape[2], count):
        return _search_tree(planes.numpy(), queries.numpy(), found.numpy(), tree_search.NEAREST)
    clouds = _whole_runs(planes)

    def search(start: int, stop: int) -> None:
        shortlist = new_shortlist(clouds, k)
        bits = planes.new_empty(clouds.shape[2]).numpy().view(shortlist.dtype)
        exhaustive.knn(clouds, queries.numpy(), found.numpy(), shortlist, bits, start, stop)

    share(search, batch * count, clouds[0].size / 12 + 10 * k)


def _tree_pays(size, count):
    return size > 8192 and count > 400


def _sample_in_tree(clouds: NDArray, chosen: NDArray) -> None:
    planes, boxes, lowest, children = kdtree.build(clouds)
    size, number = clouds.shape[2], clouds.dtype.type

    def sample(start: int, stop: int) -> None:
        stack = np.empty((tree_search.DEPTH, 2), np.int64)
        for i in range(start, stop):
            nearest = np.full(planes.shape[2], np.inf, number)
            nearest[size:] = -1
            farthest = np.where(lowest[i] < size, number(np.inf), number(-1))
            tree_search.farthest_point_sample(
                planes[i], boxes[i], children, clouds[i], chosen[i], nearest, farthest, lowest[i], stack
            )

    share(sample, len(clouds), 20 * size + 500 * chosen.shape[1])


def _search_tree(clouds: NDArray, queries: NDArray, found: NDArray, limit: float) -> None:
    batch, count, k = found.shape
    # Queries that follow each other then read the same leaves, which are still in the cache.
    records = kdtree.spatial_order(queries, 256)
    arguments = *kdtree.build(clouds), records, kdtree.as_integers(records), found, limit

    def search(start: int, stop: int) -> None:
        shortlist = new_shortlist(clouds, k)
        stack = np.empty((tree_search.DEPTH, kdtree.FAN + 1), shortlist.dtype)
        tree_search.neighbours(*arguments, shortlist, stack, start, stop)

    share(search, batch * count, 300 + 40 * k)


def _whole_runs(planes: Tensor) -> NDArray:
    """Padded with points that are infinitely far and come last, so that no search picks them."""
    missing = -planes.shape[2] % exhaustive.RUN
    return (F.pad(planes, (0, missing), value=np.inf) if missing else planes).numpy()
