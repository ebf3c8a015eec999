"""Stratified sampling. It exports to ONNX, for any number of points."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def stratified_rows(kept: Tensor, wanted: int) -> tuple[Tensor, Tensor]:
    """`(B, wanted)` rows among the `(B, N)` that are `kept`, and a mask that holds each of them once.

    One row is drawn from each of `wanted` equal stretches of the scan, and the rows are shuffled. A fixed
    stride would fall in step with a scanner's lines. A scan of the wanted size stays in order.
    """
    strata, numbers = (torch.tensor(values, device=kept.device) for values in _draws(wanted))
    ranks = kept.long().cumsum(1)
    size = ranks[:, -1:]
    starts = strata * size // wanted
    widths = (strata + 1) * size // wanted - starts
    places = starts + numbers % widths.clamp(min=1)
    places = places.where(size != wanted, torch.arange(wanted, device=kept.device))
    # The kept rows in order. The others all land on the spare place 0.
    rows = torch.arange(kept.shape[1], device=kept.device).expand_as(ranks)
    listed = ranks.new_zeros(kept.shape[0], kept.shape[1] + 1).scatter(1, ranks * kept.long(), rows)
    return listed.gather(1, places + 1), widths > 0


def take(scans: Tensor, rows: Tensor) -> Tensor:
    """The `(B, M)` rows of `(B, N, C)` scans."""
    return scans.gather(1, rows[..., None].expand(-1, -1, scans.shape[2]))


@lru_cache(maxsize=8)
def _draws(count: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of `count` strata, and a number for each. They come from a hash, which no library changes."""
    keys, numbers = np.frombuffer(hashlib.shake_128(b"desenat").digest(8 * count), "<u4").reshape(-1, 2).T
    return keys.argsort(kind="stable").astype(np.int64), numbers.astype(np.int64)
