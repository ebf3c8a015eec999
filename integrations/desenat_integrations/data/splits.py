"""Drawing a test or validation split, with copies of a shape, and each named group, on one side."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy

from desenat_integrations.data.source import Source
from desenat_integrations.options.reading import Reading


def split_rows(source: Source, split: str, request: Reading, copies: np.ndarray) -> np.ndarray:
    """The increasing rows of a drawn split. `copies` are `(P, 2)` rows that must stay together."""
    rows, groups = np.arange(len(source.labels)), _groups(source, request.group_by, copies)
    if source.drawn:
        assert request.test_share is not None
        sizes = np.bincount(source.labels)
        wanted = np.minimum(np.maximum((request.test_share * sizes + 0.5).astype(int), 1), sizes - 1)
        order = sorted(rows.tolist(), key=lambda row: _rank(source, row, request.split_seed))
        rows = rows[_held_out(source.labels, groups, wanted, order) == (split == "test")]
    if split in ("fit", "val"):
        labels = source.labels[rows]
        spaced = _evenly_spaced(labels)
        wanted = np.bincount(labels[spaced], minlength=labels.max() + 1)
        rows = rows[_held_out(labels, groups[rows], wanted, [*spaced, *range(len(rows))]) == (split == "val")]
    return rows


def subset_rows(labels: np.ndarray, count: int | None) -> np.ndarray:
    """At most `count` increasing rows, always the same, with each class in its own proportion."""
    if count is None or count >= len(labels):
        return np.arange(len(labels))
    return np.sort(labels.argsort(kind="stable")[np.arange(count) * len(labels) // count])


def _groups(source: Source, pattern: str | None, copies: np.ndarray) -> np.ndarray:
    """A number for each shape, which those that must stay together share."""
    count, pairs = len(source.labels), [copies]
    if pattern is not None:
        if source.archives:
            raise ValueError("group_by (--group-by) needs a file for each shape, whose name gives its group")
        first: dict[str, int] = {}
        for row, file in enumerate(map(Path, source.files)):
            if not (found := re.search(pattern, file.name)):
                raise ValueError(f"the name of {file} does not match group_by (--group-by) {pattern!r}")
            pairs.append(np.array([[first.setdefault(found[min(1, found.re.groups)], row), row]]))
    links = np.concatenate(pairs)
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, False)[1]


def _rank(source: Source, row: int, seed: int) -> bytes:
    """By a hash, so that no library or machine can change the split."""
    name = unicodedata.normalize("NFC", Path(source.files[row]).name)
    text = f"{seed}/{source.classes[source.labels[row]]}/{name}"
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()


def _evenly_spaced(labels: np.ndarray) -> list[int]:
    """A tenth of each class that has two shapes or more."""
    rows = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            count = max(1, (len(members) + 5) // 10)
            rows += members[(2 * np.arange(count) + 1) * len(members) // (2 * count)].tolist()
    return rows


def _held_out(labels: np.ndarray, groups: np.ndarray, wanted: np.ndarray, order: Iterable[int]) -> np.ndarray:
    """Mark whole groups, tried in the `order` of their shapes, to give about `wanted` shapes of each class.

    Every class keeps a shape to train on.
    """
    sizes, taken = np.bincount(labels, minlength=len(wanted)), np.zeros_like(wanted)
    held = np.zeros(groups.max() + 1, bool)
    # A row for each group, with its number of shapes in each class.
    table = scipy.sparse.coo_array((np.ones(len(labels), int), (groups, labels))).tocsr()
    # A second pass takes groups that are too large, for the classes that have nothing yet.
    for is_last_resort in (False, True):
        for group in dict.fromkeys(groups[list(order)].tolist()):
            row = slice(*table.indptr[group : group + 2])
            classes, counts = table.indices[row], table.data[row]
            if held[group] or (taken[classes] + counts >= sizes[classes]).any():
                continue
            lacking = wanted[classes] - taken[classes]
            comes_nearer = abs(lacking - counts).sum() < abs(lacking).sum()
            if not taken[classes].any() if is_last_resort else comes_nearer:
                held[group] = True
                taken[classes] += counts
    return held[groups]
