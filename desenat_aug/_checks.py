"""Checks of the three modules' settings and inputs. None waits for a GPU."""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from desenat_kernels import LossOptions
from desenat_kernels.checks import (
    check_choice,
    check_floating,
    check_integer,
    check_number,
    check_same_device,
    check_tensor,
)
from desenat_kernels.internals import assert_on_device

Range = tuple[float, float]


def check_range(
    name: str, value: float | Range, high: float = math.inf, *, above_zero: bool = False
) -> Range:
    """A `(low, high)` pair of numbers from 0 to `high`. One number stands for both ends."""
    ends = tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value, value)
    for end in ends:
        check_number(name, end, 0, high, above=above_zero)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{name} must be a number or a pair (low, high) with low <= high, got {value!r}")
    return float(ends[0]), float(ends[1])


def check_keep(keep: float | Tensor, mode: str, clouds: Tensor) -> None:
    if not isinstance(keep, Tensor):
        check_number("keep", keep, 0, 1, above=True)
    elif mode == "shrink" or keep.dim() != 0:
        raise ValueError(
            f'keep must be a number, or in "repeat" mode a 0-d tensor, got {keep!r} in {mode!r} mode'
        )
    else:
        check_same_device("keep", keep, "points", clouds)


def check_scores(scores: Tensor, shape: tuple[int, int], device: torch.device) -> None:
    if not (isinstance(scores, Tensor) and scores.shape == shape and scores.device == device):
        _refuse("scores", scores, shape, device, "(B, N) = ")


def _refuse(name: str, value: Tensor, shape: tuple[int, ...], device: torch.device, axes: str = "") -> None:
    check_tensor(name, value)
    if value.shape != shape:
        raise ValueError(f"{name} must be {axes}{shape}, got {tuple(value.shape)}")
    raise ValueError(f"points and {name} must be on one device, got {device} and {value.device}")


def check_lengths(lengths: Tensor, clouds: Tensor) -> Tensor:
    check_integer("lengths", lengths)
    batch, total, _ = clouds.shape
    if lengths.shape != (batch,):
        raise ValueError(f"lengths must be (B,) = ({batch},), got {tuple(lengths.shape)}")
    check_same_device("points", clouds, "lengths", lengths)
    lengths = lengths.long()
    valid = ((lengths >= 1) & (lengths <= total)).all()
    if not lengths.is_cpu or torch.compiler.is_compiling():
        assert_on_device(valid, "lengths must be from 1 to N")
    elif not valid:
        raise ValueError(f"lengths must be from 1 to N = {total}, got {lengths.min()} to {lengths.max()}")
    return lengths


def check_warp(
    matrix: Tensor | None, noise: Tensor | None, batch: int, size: int, device: torch.device
) -> None:
    if matrix is None:
        raise ValueError("noise needs a matrix too; the identity adds the noise alone")
    check_floating("matrix", matrix)
    if matrix.shape != (batch, 3, 3) or matrix.device != device:
        _refuse("matrix", matrix, (batch, 3, 3), device)
    if noise is not None:
        check_floating("noise", noise)
        if noise.shape != (batch, size, 3) or noise.device != device:
            _refuse("noise", noise, (batch, size, 3), device)


def check_normals(normals: slice, channels: int | None = None) -> int:
    """The first of the three channels that hold normals."""
    if not (
        isinstance(normals, slice)
        and isinstance(normals.start, int)
        and normals.start >= 3
        and normals.stop == normals.start + 3
        and normals.step in (None, 1)
    ):
        raise ValueError(
            f"normals must be a slice of three channels after xyz, such as slice(3, 6), got {normals}"
        )
    if channels is not None and normals.stop > channels:
        raise ValueError(
            f"normals are channels {normals.start} to {normals.stop - 1}, but points have {channels}"
        )
    return normals.start


def loss_options(
    alpha: float,
    graph: str,
    temperature: float,
    detach_clean: bool,
    label_smoothing: float,
    ignore_index: int,
    reduction: str,
    labelled: bool,
) -> LossOptions:
    """The loss's settings, checked, as the op takes them."""
    check_number("alpha", alpha, 0, 2)
    check_choice("graph", graph, ("paper", "symmetric"))
    check_number("temperature", temperature, 0, above=True)
    check_number("label_smoothing", label_smoothing, 0, 1)
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if not isinstance(ignore_index, (int, Integral)):
        raise ValueError(f"ignore_index must be an integer, got {ignore_index!r}")
    scales = (alpha, 2 - alpha) if labelled else (1.0, 0.0)
    symmetric = graph == "symmetric"
    return LossOptions(
        *scales, symmetric, temperature, bool(detach_clean), label_smoothing, ignore_index, reduction
    )


_known_loss_options = lru_cache(maxsize=256, typed=True)(loss_options)


def cached_loss_options(settings: tuple[Any, ...]) -> LossOptions:
    if not torch.compiler.is_compiling():
        try:
            return _known_loss_options(*settings)
        except TypeError:  # an unhashable setting, which the checks name
            pass
    return loss_options(*settings)


def check_logit_pair(clean: Tensor, adv: Tensor, weight: Tensor | None) -> None:
    check_floating("clean_logits", clean)
    check_floating("adv_logits", adv)
    shape = clean.shape
    if len(shape) < 2 or shape[1] == 0 or shape != adv.shape:
        raise ValueError(
            "clean_logits and adv_logits must have one shape, (B, C) or (B, C, ...), "
            f"got {tuple(shape)} and {tuple(adv.shape)}"
        )
    check_same_device("clean_logits", clean, "adv_logits", adv)
    if weight is not None:
        check_floating("weight", weight)
        if weight.shape != shape[1:2]:
            raise ValueError(f"weight must be (C,) = ({shape[1]},), got {tuple(weight.shape)}")
        check_same_device("the logits", clean, "weight", weight)


def check_target(target: Tensor, logits: Tensor) -> Tensor:
    """Probabilities as they are, or int64 indices without the class axis."""
    check_tensor("target", target)
    check_same_device("the logits", logits, "target", target)
    shape, dtype = logits.shape, target.dtype
    positions = (shape[0],) if len(shape) == 2 else (shape[0], *shape[2:])
    if dtype.is_floating_point:
        if target.shape == shape:
            return target
    else:
        if dtype != torch.int64:
            check_integer("target", target)
            target = target.long()
        if target.shape == positions:
            return target
        if len(shape) == 2 and target.shape == (shape[0], 1):
            return target.squeeze(1)
    raise ValueError(
        f"target must be integer class indices of shape {positions} "
        f"or probabilities of shape {tuple(shape)}, got {target.dtype} of shape {tuple(target.shape)}"
    )
