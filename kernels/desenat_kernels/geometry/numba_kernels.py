"""The searches in numba: exhaustive, or in a k-d tree where that pays. `ops` states what an engine takes.

Times are rough, in nanoseconds on one core. They choose a way and a number of threads, never an index.
"""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.geometry import exhaustive, kdtree, tree_search
from desenat_kernels.geometry.shortlist import new_shortlist
from desenat_kernels.threads import share, thread_count


def farthest_point_sample(planes: Tensor, chosen: Tensor) -> None:
    (batch, count), size = chosen.shape, planes.shape[2]
    # A cloud's samples come one after another, but threads that would be idle can help to build its tree.
    threads_a_cloud = max(1, thread_count(100 * size) // batch)
    if _tree_pays(size, count * (size / 4 - 300) * threads_a_cloud**0.5):
        return _sample_in_tree(planes.numpy(), chosen.numpy())
    clouds, rows = _whole_runs(planes), chosen.numpy()

    def sample(start: int, stop: int) -> None:
        nearest = planes.new_empty(clouds.shape[2]).numpy()
        exhaustive.farthest_point_sample(clouds[start:stop], rows[start:stop], nearest, size)

    share(sample, batch, size * count / 6)


def ball_query(planes: Tensor, centres: Tensor, found: Tensor, limit: float) -> None:
    (batch, count, k), size = found.shape, planes.shape[2]
    clouds = _whole_runs(planes)

    def scan(centres: NDArray, found: NDArray) -> None:
        rows = batch * found.shape[1]
        share(lambda *part: exhaustive.ball_query(clouds, centres, found, limit, *part), rows, size / 6)

    saved = size / 6 - 400 - 10 * k
    if _tree_pays(size, count * saved):
        # A scan stops once the ball is full, so it wins on crowded balls. A few centres show how soon.
        some = np.ascontiguousarray(centres.numpy()[..., :: count // 16 + 1])
        trial = np.empty((batch, some.shape[2], k), np.int64)
        scan(some, trial)
        first, last = trial[..., 0], trial[..., -1]
        if _tree_pays(size, count * np.where(last > first, last / 6 - 400 - 100 * k, saved).mean()):
            return _search_tree(planes.numpy(), centres.numpy(), found.numpy(), limit)
    scan(centres.numpy(), found.numpy())


def knn(planes: Tensor, queries: Tensor, found: Tensor) -> None:
    (batch, count, k), (_, channels, size) = found.shape, planes.shape
    if channels <= 3 and _tree_pays(size, count * (size / 3 - 400 - 15 * k)):
        return _search_tree(planes.numpy(), queries.numpy(), found.numpy(), tree_search.NEAREST)
    clouds = _whole_runs(planes)

    def search(start: int, stop: int) -> None:
        shortlist = new_shortlist(clouds, k)
        bits = planes.new_empty(clouds.shape[2]).numpy().view(shortlist.dtype)
        exhaustive.knn(clouds, queries.numpy(), found.numpy(), shortlist, bits, start, stop)

    share(search, batch * count, clouds[0].size / 12 + 10 * k)


def _tree_pays(size: int, saved: float) -> bool:
    """Whether the time `saved` in searching one cloud is more than it takes to build its tree."""
    return saved > 100 * size + 100_000


def _sample_in_tree(clouds: NDArray, chosen: NDArray) -> None:
    planes, boxes, lowest, children = kdtree.build(clouds)
    size, number = clouds.shape[2], clouds.dtype.type

    def sample(start: int, stop: int) -> None:
        stack = np.empty((tree_search.DEPTH, 2), np.int64)
        for i in range(start, stop):
            # Padding counts as chosen already. All else ties, so a node's lowest index is its first winner.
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

    share(search, batch * count, 300 + 30 * k)


def _whole_runs(planes: Tensor) -> NDArray:
    """Padded with points that are infinitely far and come last, so that no search picks them."""
    missing = -planes.shape[2] % exhaustive.RUN
    return (F.pad(planes, (0, missing), value=np.inf) if missing else planes).numpy()
