"""The loss in Triton. `a` is the clean logits and `b` the adversarial ones; p and q are their softmaxes.

Logits are `(rows, C)` if `points` is None. Otherwise they are `(B, C, points)`, and each point is a row.

`statistics` is `(8, rows + 1)`. For each row it holds the largest a and b, the log-sums of both softmaxes
without and with the temperature, L_KD / T², and the target's total share. The last column starts with the
denominators of the two terms. After it come `(4, tiles)` sums, if several tiles make one loss.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from desenat_kernels.distill.reference import LossOptions, check_labels, loss_dtype, statistics_size
from desenat_kernels.triton_jit import kernel


def forward(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics that `backward` needs."""
    if target is not None and not (target.is_cuda or target.is_floating_point()):
        check_labels(target, clean.shape[1], options.ignore_index)  # the interpreter skips assertions
    shape, per_row, mean = clean.shape, options.reduction == "none", options.reduction == "mean"
    *tile, warps = forward_tile(shape)
    tiles, size = _tiles(shape, tile[0]), statistics_size(shape)
    unfinished = tiles > 1 and not per_row
    loss = clean.new_empty((shape[0], *shape[2:]) if per_row else (), dtype=loss_dtype(clean, adv))
    statistics = loss.new_empty(size + (4 * tiles if unfinished else 0))
    inputs = [None if x is None else x.contiguous() for x in (clean, adv, target, weight)]
    settings = *_settings(shape, target, options), mean, tiles == 1, *tile
    # `debug` keeps the kernel's assertion.
    _forward[(tiles,)](
        *inputs, statistics, loss, *settings, num_warps=warps, debug=True, sanitize_overflow=False
    )
    if unfinished:
        _finish[(1,)](statistics, loss, shape.numel() // shape[1], tiles, mean, 2048, num_warps=8)
    return loss, statistics[:size]


def backward(
    upstream: Tensor,
    statistics: Tensor,
    clean: Tensor,
    adv: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    options: LossOptions,
) -> tuple[Tensor, Tensor]:
    """The gradients of both logits. `upstream` has the loss's dtype."""
    shape = clean.shape
    *tile, warps = backward_tile(shape)
    grid = (_tiles(shape, tile[0]) * triton.cdiv(shape[1], tile[1]),)
    gradients = clean.new_empty(shape), adv.new_empty(shape)
    inputs = [None if x is None else x.contiguous() for x in (clean, adv, target, weight)]
    settings = *_settings(shape, target, options), bool(options.detach_clean), *tile
    _backward[grid](*inputs, statistics, upstream.contiguous(), *gradients, *settings, num_warps=warps)
    return gradients


def forward_tile(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Rows and columns of a tile, and its warps. A batch that fits one tile needs no second launch."""
    columns = triton.next_power_of_2(shape[1])
    if len(shape) == 3:
        return 128, min(columns, 8), 4
    # Many short rows are bound by instructions, not memory. For 40 classes on sm_90, a narrow tile takes 55 a
    # row, where one as wide as the row takes 155: it has no padding, and two threads share a row, not 16.
    if shape[0] >= 2**16 and columns <= 64 and shape[1] % 8 == 0:
        return 256, 8, 8
    if max(triton.next_power_of_2(shape[0]), 32) * columns <= 4096:
        return 4096 // columns, columns, 8
    if columns > 1024:
        return 1, 2048, 4
    return 1024 // columns, columns, 2


def backward_tile(shape: tuple[int, ...]) -> tuple[int, int, int]:
    columns = min(triton.next_power_of_2(shape[1]), 8 if len(shape) == 3 else 1024)
    return 1024 // columns, columns, 4


def _tiles(shape: torch.Size, rows: int) -> int:
    return triton.cdiv(shape[0], rows) if len(shape) == 2 else shape[0] * triton.cdiv(shape[2], rows)


def _settings(shape: torch.Size, target: Tensor | None, options: LossOptions) -> tuple[Any, ...]:
    """The arguments from `rows` to `PER_ROW`, which both kernels take."""
    soft = target is not None and target.is_floating_point()
    hard = target is not None and not soft
    dense = soft or (hard and options.label_smoothing > 0)
    scales = options.distill_scale, options.label_scale, options.temperature, options.label_smoothing
    flags = hard, dense, options.symmetric, options.temperature != 1, options.reduction == "none"
    rows, points = shape.numel() // shape[1], shape[2] if len(shape) == 3 else None
    return rows, points, int(options.ignore_index), *map(float, scales), shape[1], *map(bool, flags)


@kernel
def _forward(
    clean: tl.tensor,
    adv: tl.tensor,
    target: tl.tensor,
    weight: tl.tensor,
    statistics: tl.tensor,
    loss: tl.tensor,
    rows: tl.tensor,
    points: tl.tensor,
    ignore_index: tl.tensor,
    distill_scale: tl.tensor,
    label_scale: tl.tensor,
    temperature: tl.tensor,
    smoothing: tl.tensor,
    CLASSES: tl.constexpr,
    HARD: tl.constexpr,
    DENSE: tl.constexpr,
    SYMMETRIC: tl.constexpr,
    TEMPERED: tl.constexpr,
    PER_ROW: tl.constexpr,
    MEAN: tl.constexpr,
    ONE_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    real: tl.constexpr = statistics.dtype.element_ty
    tile = tl.program_id(0).to(tl.int64)
    row, inside, first = _rows(tile, rows, points, CLASSES, ROWS)
    label, kept, label_weight = _labels(target, weight, row, inside, ignore_index, CLASSES, HARD, real)

    # One pass. Every sum is relative to the largest logit so far, and is moved when that grows.
    top_a = tl.full((ROWS,), -1e30, real)
    top_b = tl.full((ROWS,), -1e30, real)
    sum_a = tl.zeros((ROWS,), real)
    sum_b = tl.zeros((ROWS,), real)
    tempered_a = tl.zeros((ROWS,), real)
    tempered_b = tl.zeros((ROWS,), real)
    under_p = tl.zeros((ROWS,), real)
    under_target = tl.zeros((ROWS,), real)
    total_share = tl.zeros((ROWS,), real)
    for start in range(0, CLASSES, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        offsets = first[:, None] + _class_offset(column, points)[None, :]
        mask = inside[:, None] & (column < CLASSES)[None, :]
        a = tl.load(clean + offsets, mask, -float("inf")).to(real)
        b = tl.load(adv + offsets, mask, -float("inf")).to(real)
        next_a = tl.maximum(top_a, tl.max(a, 1))
        next_b = tl.maximum(top_b, tl.max(b, 1))
        move_a, move_b = top_a - next_a, top_b - next_b
        top_a, top_b = next_a, next_b
        a -= top_a[:, None]
        b -= top_b[:, None]

        p = tl.exp(a)
        decay = tl.exp(move_a)
        mass = sum_a
        sum_a = sum_a * decay + tl.sum(p, 1)
        sum_b = sum_b * tl.exp(move_b) + tl.sum(tl.exp(b), 1)
        if TEMPERED:
            p = tl.exp(a / temperature)
            decay = tl.exp(move_a / temperature)
            mass = tempered_a
            tempered_a = tempered_a * decay + tl.sum(p, 1)
            tempered_b = tempered_b * tl.exp(move_b / temperature) + tl.sum(tl.exp(b / temperature), 1)
        under_p = _weigh(decay, under_p + _weigh(mass, _graph(move_a, move_b, SYMMETRIC)))
        under_p += tl.sum(_weigh(p, _graph(a, b, SYMMETRIC)), 1)
        if DENSE:
            shares = _dense_shares(target, weight, offsets, column, mask, smoothing, CLASSES, HARD, real)
            under_target += _weigh(total_share, move_a + move_b) + tl.sum(_weigh(shares, a + b), 1)
            total_share += tl.sum(shares, 1)

    if HARD:
        # Asserted only now, so that loading the logits need not wait for the labels.
        tl.device_assert((label == ignore_index) | kept, "a target is out of bounds for the classes")
        a_label = tl.load(clean + first + _class_offset(label, points), kept, 0.0).to(real)
        b_label = tl.load(adv + first + _class_offset(label, points), kept, 0.0).to(real)
        share = label_weight * (1 - smoothing)
        under_target += _weigh(share, (a_label - top_a) + (b_label - top_b))
        total_share += share
    if not TEMPERED:
        tempered_a, tempered_b = sum_a, sum_b
    log_a, log_b = tl.log(sum_a), tl.log(sum_b)
    tempered_log_a, tempered_log_b = tl.log(tempered_a), tl.log(tempered_b)
    entropy = _graph(tempered_log_a, tempered_log_b, SYMMETRIC) - under_p / (tempered_a * temperature)

    stride = tl.cast(rows, tl.int64) + 1
    tl.store(statistics + row, top_a, inside)
    tl.store(statistics + stride + row, top_b, inside)
    tl.store(statistics + 2 * stride + row, log_a, inside)
    tl.store(statistics + 3 * stride + row, log_b, inside)
    tl.store(statistics + 4 * stride + row, tempered_log_a, inside)
    tl.store(statistics + 5 * stride + row, tempered_log_b, inside)
    tl.store(statistics + 6 * stride + row, entropy, inside)
    tl.store(statistics + 7 * stride + row, total_share, inside)

    distilled = tl.where(kept, _weigh(distill_scale * temperature * temperature, entropy), 0.0)
    labelled = tl.where(kept, _weigh(label_scale, total_share * (log_a + log_b) - under_target), 0.0)
    if PER_ROW:
        tl.store(loss + row, distilled + labelled, inside)
        if tile == 0:
            _store_denominators(statistics, rows, 1.0, 1.0)
    elif ONE_TILE:
        count = tl.sum(kept.to(real))
        _store_loss(
            statistics, loss, rows, tl.sum(distilled), tl.sum(labelled), count, tl.sum(label_weight), MEAN
        )
    else:
        tiles = tl.num_programs(0).to(tl.int64)
        partial_sums = statistics + 8 * stride
        tl.store(partial_sums + tile, tl.sum(distilled))
        tl.store(partial_sums + tiles + tile, tl.sum(labelled))
        tl.store(partial_sums + 2 * tiles + tile, tl.sum(kept.to(real)))
        tl.store(partial_sums + 3 * tiles + tile, tl.sum(label_weight))


@kernel
def _finish(
    statistics: tl.tensor,
    loss: tl.tensor,
    rows: tl.tensor,
    tiles: tl.tensor,
    MEAN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Add up the tiles of a large batch. Atomic adds would make the result vary from run to run."""
    partial_sums = statistics + 8 * (tl.cast(rows, tl.int64) + 1)
    part = tl.arange(0, 4)
    running = tl.zeros((4, BLOCK), loss.dtype.element_ty)
    start = 0
    while start < tiles:
        tile = start + tl.arange(0, BLOCK)[None, :]
        running += tl.load(partial_sums + part.to(tl.int64)[:, None] * tiles + tile, tile < tiles, 0.0)
        start += BLOCK
    sums = tl.sum(running, 1)
    distilled, labelled = tl.sum(tl.where(part == 0, sums, 0.0)), tl.sum(tl.where(part == 1, sums, 0.0))
    count, total_weight = tl.sum(tl.where(part == 2, sums, 0.0)), tl.sum(tl.where(part == 3, sums, 0.0))
    _store_loss(statistics, loss, rows, distilled, labelled, count, total_weight, MEAN)


@kernel
def _backward(
    clean: tl.tensor,
    adv: tl.tensor,
    target: tl.tensor,
    weight: tl.tensor,
    statistics: tl.tensor,
    upstream: tl.tensor,
    clean_gradient: tl.tensor,
    adv_gradient: tl.tensor,
    rows: tl.tensor,
    points: tl.tensor,
    ignore_index: tl.tensor,
    distill_scale: tl.tensor,
    label_scale: tl.tensor,
    temperature: tl.tensor,
    smoothing: tl.tensor,
    CLASSES: tl.constexpr,
    HARD: tl.constexpr,
    DENSE: tl.constexpr,
    SYMMETRIC: tl.constexpr,
    TEMPERED: tl.constexpr,
    PER_ROW: tl.constexpr,
    DETACH_CLEAN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    real: tl.constexpr = statistics.dtype.element_ty
    ACROSS: tl.constexpr = (CLASSES + COLUMNS - 1) // COLUMNS
    # Last tile first: what the forward pass read last is still in the cache.
    tile = tl.num_programs(0) - 1 - tl.program_id(0)
    row, inside, first = _rows((tile // ACROSS).to(tl.int64), rows, points, CLASSES, ROWS)
    row, inside = row[:, None], inside[:, None]
    column = (tile % ACROSS) * COLUMNS + tl.arange(0, COLUMNS)
    offsets = first[:, None] + _class_offset(column, points)[None, :]
    mask = inside & (column < CLASSES)[None, :]
    stride = tl.cast(rows, tl.int64) + 1
    a = tl.load(clean + offsets, mask, 0.0).to(real) - tl.load(statistics + row, inside, 0.0)
    b = tl.load(adv + offsets, mask, 0.0).to(real) - tl.load(statistics + stride + row, inside, 0.0)
    label, kept, label_weight = _labels(target, weight, row, inside, ignore_index, CLASSES, HARD, real)

    incoming = tl.load(upstream + row, inside, 0.0) if PER_ROW else tl.load(upstream)
    distill_scale = incoming * distill_scale * temperature / tl.load(statistics + rows)
    label_scale = incoming * label_scale / tl.load(statistics + stride + rows)

    log_p = a - tl.load(statistics + 2 * stride + row, inside, 0.0)
    log_q = b - tl.load(statistics + 3 * stride + row, inside, 0.0)
    p, q = tl.exp(log_p), tl.exp(log_q)
    shares = tl.zeros((ROWS, COLUMNS), real)
    if DENSE:
        shares = _dense_shares(target, weight, offsets, column, mask, smoothing, CLASSES, HARD, real)
    if HARD:
        shares += tl.where(column[None, :] == label, label_weight * (1 - smoothing), 0.0)
    total_share = tl.load(statistics + 7 * stride + row, inside, 0.0)
    to_clean = label_scale * (total_share * p - shares)
    to_adv = label_scale * (total_share * q - shares)

    if TEMPERED:
        log_p = a / temperature - tl.load(statistics + 4 * stride + row, inside, 0.0)
        log_q = b / temperature - tl.load(statistics + 5 * stride + row, inside, 0.0)
        p, q = tl.exp(log_p), tl.exp(log_q)
    to_adv += distill_scale * _graph(0.0, q - p, SYMMETRIC)
    if not DETACH_CLEAN:
        entropy = tl.load(statistics + 6 * stride + row, inside, 0.0)
        to_clean -= _weigh(distill_scale * p, _graph(log_p, log_q, SYMMETRIC) + entropy)
    tl.store(clean_gradient + offsets, tl.where(kept, to_clean, 0.0), mask)
    tl.store(adv_gradient + offsets, tl.where(kept, to_adv, 0.0), mask)


@triton.jit
def _rows(
    tile: tl.tensor, rows: tl.tensor, points: tl.tensor, CLASSES: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """A tile's rows, which of them exist, and the offsets of their first logits."""
    if points is None:
        row = tile * ROWS + tl.arange(0, ROWS)
        inside, first = row < rows, row * CLASSES
    else:
        # A tile stays within one cloud, so that the compiler sees that its points are contiguous.
        tiles = (points + ROWS - 1) // ROWS
        cloud, point = tile // tiles, tile % tiles * ROWS + tl.arange(0, ROWS)
        row, inside, first = cloud * points + point, point < points, cloud * points * CLASSES + point
    return row, inside, first


@triton.jit
def _class_offset(column: tl.tensor, points: tl.tensor) -> tl.tensor:
    return column if points is None else column.to(tl.int64) * points


@triton.jit
def _weigh(share: tl.tensor, value: tl.tensor) -> tl.tensor:
    """`share * value`, where 0·∞ is 0."""
    return tl.where(share == 0, 0.0, share * value)


@triton.jit
def _graph(of_p: tl.tensor, of_q: tl.tensor, SYMMETRIC: tl.constexpr) -> tl.tensor:
    """Combine logarithms as the adversarial graph does: qᵀq or pᵀq."""
    return 2 * of_q if SYMMETRIC else of_p + of_q


@triton.jit
def _labels(
    target: tl.tensor,
    weight: tl.tensor,
    row: tl.tensor,
    inside: tl.tensor,
    ignore_index: tl.tensor,
    CLASSES: tl.constexpr,
    HARD: tl.constexpr,
    real: tl.constexpr,
) -> tl.tensor:
    """Each row's label, whether the row counts, and its weight in the mean."""
    label, kept = row, inside
    if HARD:
        label = tl.where(inside, tl.load(target + row, inside, 0), ignore_index)
        kept = (label != ignore_index) & (label >= 0) & (label < CLASSES)
    label_weight = kept.to(real)
    if HARD and weight is not None:
        label_weight = tl.load(weight + label, kept, 0.0).to(real)
    return label, kept, label_weight


@triton.jit
def _dense_shares(
    target: tl.tensor,
    weight: tl.tensor,
    offsets: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    smoothing: tl.tensor,
    CLASSES: tl.constexpr,
    HARD: tl.constexpr,
    real: tl.constexpr,
) -> tl.tensor:
    """The weighted target of a tile, but for a hard label's own share."""
    shares = mask.to(real) * smoothing / CLASSES
    if not HARD:
        shares += tl.load(target + offsets, mask, 0.0).to(real) * (1 - smoothing)
    if weight is not None:
        shares *= tl.load(weight + column, column < CLASSES, 0.0).to(real)[None, :]
    return shares


@triton.jit
def _store_loss(
    statistics: tl.tensor,
    loss: tl.tensor,
    rows: tl.tensor,
    distilled: tl.tensor,
    labelled: tl.tensor,
    count: tl.tensor,
    total_weight: tl.tensor,
    MEAN: tl.constexpr,
) -> None:
    if MEAN:
        count = tl.where(count != 0, count, 1.0)
        total_weight = tl.where(total_weight != 0, total_weight, 1.0)
        tl.store(loss, distilled / count + labelled / total_weight)
        _store_denominators(statistics, rows, count, total_weight)
    else:
        tl.store(loss, distilled + labelled)
        _store_denominators(statistics, rows, 1.0, 1.0)


@triton.jit
def _store_denominators(
    statistics: tl.tensor, rows: tl.tensor, count: tl.tensor, total_weight: tl.tensor
) -> None:
    entry = tl.arange(0, 8)
    tl.store(
        statistics + entry * (tl.cast(rows, tl.int64) + 1) + rows, tl.where(entry == 0, count, total_weight)
    )
