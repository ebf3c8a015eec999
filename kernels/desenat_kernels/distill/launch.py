"""Tile sizes and launches of the loss's Triton kernels."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from desenat_kernels.distill import triton_kernels as kernels
from desenat_kernels.distill.op import statistics_size
from desenat_kernels.distill.reference import LossOptions, check_labels
from desenat_kernels.launching import Launch, Launcher, power_of_two

_forward = Launcher(kernels.forward, asserts=True)
_finish = Launcher(kernels.finish)
_backward = Launcher(kernels.backward)


def forward_tile(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Rows and columns of a tile, and its warps. A batch that fits one tile needs no second launch."""
    columns = power_of_two(shape[1])
    if len(shape) == 3:
        return 128, min(columns, 8), 4
    # Many short rows are bound by instructions, not memory. For 40 classes on sm_90, a narrow tile takes 55 a
    # row, where one as wide as the row takes 155: it has no padding, and two threads share a row, not 16.
    if shape[0] >= 2**16 and columns <= 64 and shape[1] % 8 == 0:
        return 256, 8, 8
    if max(power_of_two(shape[0]), 32) * columns <= 4096:
        return 4096 // columns, columns, 8
    if columns > 1024:
        return 1, 2048, 4
    return 1024 // columns, columns, 2


def backward_tile(shape: tuple[int, ...]) -> tuple[int, int, int]:
    columns = min(power_of_two(shape[1]), 8 if len(shape) == 3 else 1024)
    return 1024 // columns, columns, 4


class Plan(NamedTuple):
    """All that calls with the same shape, dtypes, device and options have in common."""

    forward: Launch
    finish: Launch | None
    backward: Launch
    dtype: torch.dtype
    loss_shape: tuple[int, ...]
    workspace: int


@lru_cache(maxsize=2048)
def _plan(shape: torch.Size, options: LossOptions, device: int, *dtypes: Any) -> Plan:
    batch, classes, points = shape[0], shape[1], shape[2] if len(shape) == 3 else None
    rows, per_row, mean = batch * (points or 1), options.reduction == "none", options.reduction == "mean"
    clean, adv, target, _ = dtypes
    soft = target is not None and target.is_floating_point
    hard = target is not None and not soft
    dense = soft or (hard and options.label_smoothing > 0)
    scales = options.distill_scale, options.label_scale, options.temperature, options.label_smoothing
    numbers = rows, points, int(options.ignore_index), *map(float, scales)
    shared = classes, hard, bool(dense), bool(options.symmetric), bool(options.temperature != 1), per_row

    def tiles_of(tile_rows: int) -> int:
        return -(-batch // tile_rows) if points is None else batch * -(-points // tile_rows)

    *tile, warps = forward_tile(shape)
    tiles = tiles_of(tile[0])
    forward = _forward.bind(tiles, warps, numbers, (*shared, mean, tiles == 1, *tile))
    finish = None if per_row or tiles == 1 else _finish.bind(1, 8, (rows, tiles), (mean, 2048))
    *tile, warps = backward_tile(shape)
    programs = tiles_of(tile[0]) * -(-classes // tile[1])
    return Plan(
        forward,
        finish,
        _backward.bind(programs, warps, numbers, (*shared, bool(options.detach_clean), *tile)),
        torch.float64 if torch.float64 in (clean, adv) else torch.float32,
        (batch, *shape[2:]) if per_row else (),
        statistics_size(shape) + (4 * tiles if finish else 0),
    )


def _prepare(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[Plan, tuple[Any, ...]]:
    target_dtype = weight_dtype = None
    if target is not None:
        target, target_dtype = target.contiguous(), target.dtype
    if weight is not None:
        weight, weight_dtype = weight.contiguous(), weight.dtype
    plan = _plan(clean.shape, options, clean.get_device(), clean.dtype, adv.dtype, target_dtype, weight_dtype)
    return plan, (clean.contiguous(), adv.contiguous(), target, weight)


def forward(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """The loss, and a workspace that starts with the statistics that `backward` needs."""
    if target is not None and not (target.is_cuda or target.is_floating_point()):
        check_labels(target, clean.shape[1], options.ignore_index)  # the interpreter skips assertions
    plan, inputs = _prepare(clean, adv, target, weight, options)
    loss = clean.new_empty(size=plan.loss_shape, dtype=plan.dtype)
    statistics = loss.new_empty(plan.workspace)
    plan.forward((*inputs, statistics, loss))
    if plan.finish is not None:
        plan.finish((statistics, loss))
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
    """The gradients of both logits. `upstream` has the loss's dtype."""
    plan, inputs = _prepare(clean, adv, target, weight, options)
    gradients = torch.empty_like(inputs[0]), torch.empty_like(inputs[1])
    plan.backward((*inputs, statistics, upstream.contiguous(), *gradients))
    return gradients
