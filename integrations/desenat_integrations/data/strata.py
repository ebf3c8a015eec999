"""Stratified sampling. It exports to ONNX, for any number of points."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def stratified_places(sizes: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
    """`(B, wanted)` places among `(B, 1)` numbers of points, and a mask that holds each of them once.

    One is drawn from each of `wanted` equal stretches of the scan, and they are shuffled. A fixed stride
    would fall in step with a scanner's lines. A scan of the wanted size stays in order.
    """
    # Dividing integers is slow, and scans of one size have the same places.
    if not torch.compiler.is_compiling() and len(sizes) > 1 and (sizes == sizes[0]).all():
        places, once = stratified_places(sizes[:1], wanted)
        return places.expand(len(sizes), -1), once.expand(len(sizes), -1)
    strata, numbers = (torch.tensor(values, device=sizes.device) for values in _draws(wanted))
    starts = strata * sizes // wanted
    widths = (strata + 1) * sizes // wanted - starts
    places = starts + numbers % widths.clamp(min=1)
    return places.where(sizes != wanted, torch.arange(wanted, device=sizes.device)), widths > 0


def stratified_rows(kept: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
    """`stratified_places` among the `(B, N)` rows that are `kept`."""
    ranks = kept.long().cumsum(1)
    places, once = stratified_places(ranks[:, -1:], wanted)
    # The kept rows in order. The others all land on the spare place 0.
    rows = torch.arange(kept.shape[1], device=kept.device).expand_as(ranks)
    listed = ranks.new_zeros(kept.shape[0], kept.shape[1] + 1).scatter(1, ranks * kept.long(), rows)
    return listed.gather(1, places + 1), once


def count(mask: Tensor) -> Tensor:
    """The `(B, 1)` sums of a `(B, N)` mask. ONNX Runtime has a running sum in a quarter of a sum's time."""
    return mask.long().cumsum(1)[:, -1:] if torch.compiler.is_compiling() else mask.sum(1, keepdim=True)


@lru_cache(maxsize=8)
def _draws(strata: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of the `strata`, and a number for each. They come from a hash, which no library changes."""
    keys, numbers = np.frombuffer(hashlib.shake_128(b"desenat").digest(8 * strata), "<u4").reshape(-1, 2).T
    return keys.argsort(kind="stable").astype(np.int64), numbers.astype(np.int64)
