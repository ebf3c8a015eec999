"""The loss in numba, in float32. `a` and `b` are the clean and the adversarial logits, less their largest.

A tile is one row of `(R, C)` logits, whose classes fill a vector's lanes, or neighbouring points of
`(B, C, N)` logits, with a lane for each. Either way a vector is contiguous in memory. The layout and the
options are read at run time, so each kernel compiles once.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from desenat_kernels.distill.reference import LossOptions, check_labels
from desenat_kernels.simd import (
    fma,
    full,
    greatest,
    helper,
    kernel,
    load_padded,
    maximum,
    reinterpret,
    store,
    total,
    where,
)
from desenat_kernels.threads import share

_LANES = 32
_NANOSECONDS_A_VECTOR = 30

# `statistics` is (B + 1, 10, N), with N = 1 for rows. Its last entry starts with the two denominators.
_TOP_A, _TOP_B, _SUM_A, _SUM_B, _TEMPERED_A, _TEMPERED_B, _UNDER_P, _UNDER_TARGET, _SHARE, _KEPT = range(10)

_NO_VALUES, _NO_LABELS = np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.int64)


def forward(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics that `backward` needs."""
    inputs, tiles, nanoseconds = _arguments(clean, adv, target, weight, options)
    batch, classes, *points = clean.shape
    per_row = options.reduction == "none"
    loss = np.empty((batch, *points) if per_row else (), np.float32)
    statistics = np.empty((batch + 1, 10, math.prod(points)), np.float32)
    losses = loss.reshape(batch, 1, -1) if per_row else _NO_VALUES
    parts = {}

    def work(start: int, stop: int) -> None:
        parts[start] = _forward(*inputs, statistics, losses, start, stop)

    share(work, tiles, nanoseconds)
    sums = parts[0] if len(parts) == 1 else map(sum, zip(*map(parts.get, sorted(parts)), strict=True))
    distilled, labelled, count, total_weight, bad_labels = sums
    if bad_labels and target is not None and options.label_scale:
        check_labels(target, classes, options.ignore_index)
    count, total_weight = (count or 1, total_weight or 1) if options.reduction == "mean" else (1, 1)
    statistics[batch, 0, 0], statistics[batch, 1, 0] = count, total_weight
    if not per_row:
        loss[()] = distilled / count + labelled / total_weight
    return torch.from_numpy(loss), torch.from_numpy(statistics)


def backward(
    upstream: Tensor,
    statistics: Tensor,
    clean: Tensor,
    adv: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    """The gradients of both logits."""
    inputs, tiles, nanoseconds = _arguments(clean, adv, target, weight, options)
    shape = inputs[0].shape
    to_clean, to_adv = clean.new_empty(size=clean.shape), clean.new_empty(size=clean.shape)
    incoming = _array(upstream, (shape[0] if upstream.ndim else 1, 1, -1))
    outputs = to_clean.numpy().reshape(shape), to_adv.numpy().reshape(shape)
    rest = statistics.numpy(), incoming, bool(options.detach_clean), *outputs
    share(lambda start, stop: _backward(*inputs, *rest, start, stop), tiles, nanoseconds)
    return to_clean, to_adv


def _array(tensor: Tensor, shape: tuple[int, ...]) -> NDArray:
    return tensor.contiguous().numpy(force=True).reshape(shape)


@lru_cache(maxsize=16)
def _ones(classes: int) -> NDArray:
    return np.ones((1, classes), np.float32)


def _arguments(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[tuple[Any, ...], int, int]:
    """What both kernels start with, the number of tiles, and about how long each takes."""
    batch, classes, points = (*clean.shape, 1)[:3]
    shape = (batch, 1, classes) if points == 1 else (batch, classes, points)
    soft, labels = _NO_VALUES, _NO_LABELS
    if target is not None and target.is_floating_point():
        soft = _array(target.float(), shape)
    elif target is not None:
        labels = _array(target, (batch, points))
    weights = _ones(classes) if weight is None else _array(weight.float(), (1, classes))
    inputs = (
        _array(clean, shape),
        _array(adv, shape),
        soft,
        labels,
        weights,
        float(options.distill_scale),
        float(options.label_scale),
        bool(options.symmetric),
        float(options.temperature),
        0.0 if target is None else float(options.label_smoothing),
        int(options.ignore_index),
    )
    steps = -(-classes // _LANES) if points == 1 else classes
    return inputs, batch * -(-points // _LANES), (steps + 3) * _NANOSECONDS_A_VECTOR


@helper
def _exp(x: Any) -> Any:
    """Of numbers up to 0, as 2ⁿ·exp(r) with r at most ½ ln 2 in size. What would be subnormal is 0."""
    # Adding 1.5·2²³ rounds to a whole number, and leaves n + 127, the exponent of 2ⁿ, in the low bits.
    rounded = fma(x, 1 / math.log(2), 1.5 * 2**23 + 127)
    n = rounded - (1.5 * 2**23 + 127)
    r = fma(n, 355 / 512 - math.log(2), fma(n, -355 / 512, x))  # in two steps, of which the first is exact
    series = fma(fma(fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5), r, 1.0), r, 1.0)
    return where(x < -87.0, 0.0, series * reinterpret(reinterpret(rounded) << 23))


@helper
def _weigh(part: Any, value: Any) -> Any:
    """`part * value`, where 0·∞ is 0."""
    return where(part == 0.0, 0.0, part * value)


@helper
def _total(partial: Any, by_row: bool) -> Any:
    return full(total(partial), _LANES) if by_row else partial


@helper
def _read(values: NDArray, index: tuple[int, int, int]) -> Any:
    """The number that each lane's point has in an array of `(B, K, N)`."""
    return full(values[index], _LANES) if values.shape[2] == 1 else load_padded(values, index, _LANES, 1.0)


@helper
def _shares(
    soft: NDArray, weights: NDArray, index: tuple[int, int, int], smoothing: float, by_row: bool
) -> Any:
    """The weighted target, but for a hard label's own share."""
    shares = full(np.float32(smoothing / weights.shape[1]), _LANES)
    if soft.shape[0]:
        shares = fma(load_padded(soft, index, _LANES, 0.0), 1 - smoothing, shares)
    if by_row:
        return shares * load_padded(weights, (0, index[2]), _LANES, 0.0)
    return shares * weights[0, index[1]]


@kernel
def _forward(
    clean: NDArray,
    adv: NDArray,
    soft: NDArray,
    labels: NDArray,
    weights: NDArray,
    distill_scale: float,
    label_scale: float,
    symmetric: bool,
    temperature: float,
    smoothing: float,
    ignore_index: int,
    statistics: NDArray,
    losses: NDArray,
    start: int,
    stop: int,
) -> tuple[float, float, float, float, int]:
    """Return the sums of both terms, both denominators, and how many labels are out of range."""
    classes, points = weights.shape[1], statistics.shape[2]
    by_row, across = points == 1, (points + _LANES - 1) // _LANES
    steps, down, along = ((classes + _LANES - 1) // _LANES, 0, _LANES) if by_row else (classes, 1, 0)
    zero = full(np.float32(0), _LANES)
    all_distilled, all_labelled, count, total_weight, bad_labels = 0.0, 0.0, 0.0, 0.0, 0
    for tile in range(start, stop):
        cloud, first = tile // across, tile % across * _LANES
        top_a = top_b = zero - np.inf
        for step in range(steps):
            index = cloud, step * down, first + step * along
            top_a = maximum(top_a, load_padded(clean, index, _LANES, -np.inf))
            top_b = maximum(top_b, load_padded(adv, index, _LANES, -np.inf))
        if by_row:
            top_a, top_b = full(greatest(top_a), _LANES), full(greatest(top_b), _LANES)
        store(statistics, (cloud, _TOP_A, first), top_a)
        store(statistics, (cloud, _TOP_B, first), top_b)

        # Without the temperature, and then with it.
        for tempered in range(1 + (temperature != 1)):
            inverse = np.float32(1 / temperature if tempered else 1)
            sum_a = sum_b = under_p = zero
            for step in range(steps):
                index = cloud, step * down, first + step * along
                a = load_padded(clean, index, _LANES, -np.inf) - top_a
                b = load_padded(adv, index, _LANES, -np.inf) - top_b
                p = _exp(a * inverse)
                sum_a, sum_b = sum_a + p, sum_b + _exp(b * inverse)
                under_p = under_p + _weigh(p, (b if symmetric else a) + b)
            store(statistics, (cloud, _SUM_A + 2 * tempered, first), _total(sum_a, by_row))
            store(statistics, (cloud, _SUM_B + 2 * tempered, first), _total(sum_b, by_row))
            store(statistics, (cloud, _UNDER_P, first), _total(under_p, by_row))

        under_target = dense_share = zero
        if smoothing > 0 or soft.shape[0]:
            for step in range(steps):
                index = cloud, step * down, first + step * along
                a = load_padded(clean, index, _LANES, -np.inf) - top_a
                b = load_padded(adv, index, _LANES, -np.inf) - top_b
                shares = _shares(soft, weights, index, smoothing, by_row)
                under_target, dense_share = under_target + _weigh(shares, a + b), dense_share + shares
            under_target, dense_share = _total(under_target, by_row), _total(dense_share, by_row)
        store(statistics, (cloud, _UNDER_TARGET, first), under_target)
        store(statistics, (cloud, _SHARE, first), dense_share)

        for point in range(first, first + _LANES if first + _LANES < points else points):
            own = statistics[cloud, :, point]
            under, label_weight = np.float64(own[_UNDER_TARGET]), 1.0
            kept = labels.shape[0] == 0 or labels[cloud, point] != ignore_index
            if labels.shape[0] and kept:
                label = labels[cloud, point]
                if 0 <= label < classes:
                    index = (cloud, 0, label) if by_row else (cloud, label, point)
                    label_weight = weights[0, label]
                    part = np.float32(label_weight * (1 - smoothing))
                    own[_SHARE] += part
                    if part != 0:
                        under += part * ((clean[index] - own[_TOP_A]) + (adv[index] - own[_TOP_B]))
                else:
                    bad_labels += 1
            own[_KEPT] = kept
            distilled = labelled = 0.0
            if kept:
                logs = math.log(np.float64(own[_SUM_A]) * own[_SUM_B])
                if label_scale != 0:
                    labelled = label_scale * (own[_SHARE] * logs - under)
                if distill_scale != 0:
                    of_a = _SUM_A if temperature == 1 else _TEMPERED_A
                    if symmetric or temperature != 1:
                        logs = math.log(np.float64(own[of_a + symmetric]) * own[of_a + 1])
                    distilled = distill_scale * temperature * (temperature * logs - own[_UNDER_P] / own[of_a])
                all_distilled, all_labelled = all_distilled + distilled, all_labelled + labelled
                count, total_weight = count + 1, total_weight + label_weight
            if losses.shape[0]:
                losses[cloud, 0, point] = distilled + labelled
    return all_distilled, all_labelled, count, total_weight, bad_labels


@kernel
def _backward(
    clean: NDArray,
    adv: NDArray,
    soft: NDArray,
    labels: NDArray,
    weights: NDArray,
    distill_scale: float,
    label_scale: float,
    symmetric: bool,
    temperature: float,
    smoothing: float,
    ignore_index: int,
    statistics: NDArray,
    upstream: NDArray,
    detach_clean: bool,
    clean_gradient: NDArray,
    adv_gradient: NDArray,
    start: int,
    stop: int,
) -> None:
    classes, points = weights.shape[1], statistics.shape[2]
    by_row, across = points == 1, (points + _LANES - 1) // _LANES
    steps, down, along = ((classes + _LANES - 1) // _LANES, 0, _LANES) if by_row else (classes, 1, 0)
    per_row = upstream.size > 1
    distill_factor = np.float32(distill_scale * temperature / statistics[-1, 0, 0])
    label_factor = np.float32(label_scale / statistics[-1, 1, 0])
    inverse = np.float32(1 / temperature)
    of_a = _SUM_A if temperature == 1 else _TEMPERED_A
    for tile in range(start, stop):
        cloud, first = tile // across, tile % across * _LANES
        incoming = _read(upstream, (cloud * per_row, 0, first * per_row))
        by_distill, by_labels = incoming * distill_factor, incoming * label_factor
        top_a, top_b = _read(statistics, (cloud, _TOP_A, first)), _read(statistics, (cloud, _TOP_B, first))
        ignored = _read(statistics, (cloud, _KEPT, first)) == 0.0
        pull = by_labels * _read(statistics, (cloud, _SHARE, first))
        pull_a = pull / _read(statistics, (cloud, _SUM_A, first))
        pull_b = pull / _read(statistics, (cloud, _SUM_B, first))
        tempered_a = _read(statistics, (cloud, of_a, first))
        by_p, by_q = by_distill / tempered_a, by_distill / _read(statistics, (cloud, of_a + 1, first))
        mean = _read(statistics, (cloud, _UNDER_P, first)) / tempered_a
        for step in range(steps):
            index = cloud, step * down, first + step * along
            a = load_padded(clean, index, _LANES, -np.inf) - top_a
            b = load_padded(adv, index, _LANES, -np.inf) - top_b
            p, q = _exp(a), _exp(b)
            to_clean, to_adv = pull_a * p, pull_b * q
            if smoothing > 0 or soft.shape[0]:
                shares = by_labels * _shares(soft, weights, index, smoothing, by_row)
                to_clean, to_adv = to_clean - shares, to_adv - shares
            if temperature != 1:
                p, q = _exp(a * inverse), _exp(b * inverse)
            p, q = p * by_p, q * by_q
            to_adv = fma(q - p, 1.0 + symmetric, to_adv)
            if not detach_clean:
                to_clean = to_clean - _weigh(p, ((b if symmetric else a) + b - mean) * inverse)
            store(clean_gradient, index, where(ignored, 0.0, to_clean))
            store(adv_gradient, index, where(ignored, 0.0, to_adv))

        if labels.shape[0]:
            for point in range(first, first + _LANES if first + _LANES < points else points):
                label = labels[cloud, point]
                if label != ignore_index and 0 <= label < classes:
                    index = (cloud, 0, label) if by_row else (cloud, label, point)
                    by_label = upstream[cloud * per_row, 0, point * per_row] * label_factor
                    part = by_label * np.float32(weights[0, label] * (1 - smoothing))
                    clean_gradient[index] -= part
                    adv_gradient[index] -= part
