"""Tile sizes and launches of the loss's Triton kernels."""

from functools import lru_cache

import torch
from torch import Tensor

from desenat_kernels.distill import triton_kernels as kernels
from desenat_kernels.distill.op import STATISTICS
from desenat_kernels.distill.reference import LossOptions, loss_dtype
from desenat_kernels.launching import Launcher, power_of_two

_forward = Launcher(kernels.forward, asserts=True)
_finish = Launcher(kernels.finish)
_backward = Launcher(kernels.backward)


@lru_cache(maxsize=256)
def forward_tile(rows: int, classes: int) -> tuple[int, int, int]:
    """Rows and columns of a tile, and its warps. A batch that fits one tile needs no second launch."""
    columns = power_of_two(classes)
    if max(power_of_two(rows), 32) * columns <= 4096:
        return 4096 // columns, columns, 8
    if columns > 1024:
        return 1, 2048, 4
    return 1024 // columns, columns, 2


@lru_cache(maxsize=256)
def backward_tile(classes: int) -> tuple[int, int, int]:
    columns = min(power_of_two(classes), 1024)
    return 1024 // columns, columns, 4


def forward(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics that `backward` needs."""
    rows, classes = clean.shape
    if target is not None and not (target.is_cuda or target.is_floating_point()):
        _check_labels(target, classes, options.ignore_index)
    dtype, reduces = loss_dtype(clean, adv), options.reduction != "none"
    tile_rows, tile_columns, warps = forward_tile(rows, classes)
    tiles = -(-rows // tile_rows)
    loss = clean.new_empty(() if reduces else (rows,), dtype=dtype)
    statistics = clean.new_empty((STATISTICS, rows + 1), dtype=dtype)
    partial_sums = clean.new_empty((4, tiles), dtype=dtype) if reduces and tiles > 1 else None
    _forward(
        tiles,
        warps,
        (*_contiguous(clean, adv, target, weight), statistics, loss, partial_sums),
        _numbers(rows, options),
        (*_constants(classes, target, options), options.reduction == "mean", tile_rows, tile_columns),
    )
    if partial_sums is not None:
        _finish(1, 8, (statistics, loss, partial_sums), (rows, tiles), (options.reduction == "mean", 2048))
    return loss, statistics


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
    rows, classes = clean.shape
    tile_rows, tile_columns, warps = backward_tile(classes)
    inputs = _contiguous(clean, adv, target, weight)
    gradients = torch.empty_like(inputs[0]), torch.empty_like(inputs[1])
    _backward(
        -(-rows // tile_rows) * -(-classes // tile_columns),
        warps,
        (*inputs, statistics, upstream.contiguous(), *gradients),
        _numbers(rows, options),
        (*_constants(classes, target, options), options.detach_clean, tile_rows, tile_columns),
    )
    return gradients


def _contiguous(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    return (
        clean.contiguous(),
        adv.contiguous(),
        None if target is None else target.contiguous(),
        None if weight is None else weight.contiguous(),
    )


def _numbers(rows: int, options: LossOptions) -> tuple[int | float, ...]:
    return (
        rows,
        options.ignore_index,
        float(options.distill_scale),
        float(options.label_scale),
        float(options.temperature),
        float(options.label_smoothing),
    )


def _constants(classes: int, target: Tensor | None, options: LossOptions) -> tuple[int | bool, ...]:
    soft = target is not None and target.is_floating_point()
    hard = target is not None and not soft
    dense = soft or (hard and options.label_smoothing > 0)
    return classes, hard, dense, options.symmetric, options.temperature != 1, options.reduction == "none"


def _check_labels(target: Tensor, classes: int, ignore_index: int) -> None:
    """On a GPU the kernel asserts this; the interpreter skips assertions."""
    bad = target[((target < 0) | (target >= classes)) & (target != ignore_index)]
    if bad.numel():
        raise IndexError(f"Target {int(bad[0])} is out of bounds for {classes} classes.")
