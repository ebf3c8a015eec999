"""The deterministic halves of the three modules: every random draw is an argument."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from desenat_aug import _checks
from desenat_kernels import distill_loss, mask_points
from desenat_kernels.backend import Backend
from desenat_kernels.checks import check_choice, check_points
from desenat_kernels.clouds import exact_dtype, warp
from desenat_kernels.masking.op import warp_points

__all__ = ["graph_self_distill_loss", "rotation_matrix", "shapley_filter", "spatial_perturb"]

Graph = Literal["paper", "symmetric"]
Mode = Literal["shrink", "repeat"]
Reduction = Literal["mean", "sum", "none"]

MODES = ("shrink", "repeat")

# 0.29 * 100 is just under 29 in floating point.
_ROUNDING = 1e-9


def shapley_filter(
    points: Tensor,
    scores: Tensor,
    keep: float | Tensor,
    *,
    drop: Literal["highest", "lowest"] = "highest",
    mode: Mode = "shrink",
    lengths: Tensor | None = None,
    matrix: Tensor | None = None,
    noise: Tensor | None = None,
    channels_first: bool = False,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """`ShapleyFilter` at the ratio `keep`: the surviving points, and the `(B, M)` indices that they had.

    In `"repeat"` mode `keep` may be a 0-d tensor on the points' device. With `matrix` and `noise`, the
    survivors are moved as by `spatial_perturb`, in the same launch.

    >>> points = torch.arange(12.0).view(1, 4, 3)
    >>> shapley_filter(points, torch.tensor([[0.3, 0.9, 0.1, 0.3]]), 0.5)[1]
    tensor([[0, 2]])
    """
    clouds = check_points(points, channels_first=channels_first)
    check_choice("drop", drop, ("highest", "lowest"))
    check_choice("mode", mode, MODES)
    (batch, total, _), device = clouds.shape, clouds.device
    _checks.check_scores(scores, (batch, total), device)
    _checks.check_keep(keep, mode, clouds)
    size = total if mode == "repeat" else kept_count(float(keep), total)
    if matrix is not None or noise is not None:
        _checks.check_warp(matrix, noise, batch, size, device)
    if not scores.dtype.is_floating_point:
        # Their ranks, since float32 would round large integers together.
        scores = scores.long().contiguous()
        scores = torch.searchsorted(scores.sort().values, scores).float()
    counts = None
    if lengths is not None:
        lengths = _checks.check_lengths(lengths, clouds)
        counts = _kept_counts(keep, lengths)
    elif mode == "repeat" and isinstance(keep, Tensor):
        counts = (keep * size).long().expand(batch)
    elif mode == "repeat":
        counts = torch.full((batch,), kept_count(float(keep), size), device=device)
    limits: dict[str, Any] = {"counts": counts, "lengths": lengths, "keep_highest": drop == "lowest"}
    kept, indices = mask_points(clouds, scores, size, **limits, matrix=matrix, noise=noise, backend=backend)
    return kept.transpose(1, 2).contiguous() if channels_first else kept, indices


def kept_count(keep: float, total: int) -> int:
    return max(1, math.floor(keep * total + _ROUNDING))


def _kept_counts(keep: float | Tensor, lengths: Tensor) -> Tensor:
    """`kept_count` in fixed point of 62 bits: float32 is too coarse, and Apple's GPUs lack float64."""
    unit = 2**31
    high: int | Tensor
    low: int | Tensor
    if isinstance(keep, Tensor):
        scaled = keep.to(exact_dtype(keep)) * unit
        high, low = scaled.long(), (scaled.frac() * unit).long()
    else:
        high, low = divmod(int(keep * unit * unit), unit)
    return (lengths * high + lengths * low // unit + round(_ROUNDING * unit)) // unit


def spatial_perturb(
    points: Tensor,
    matrix: Tensor,
    noise: Tensor | None = None,
    *,
    normals: slice | None = None,
    channels_first: bool = False,
) -> Tensor:
    """`xyz @ matrix + noise`, for a `(B, 3, 3)` matrix and `(B, N, 3)` noise in either layout.

    >>> spatial_perturb(torch.ones(1, 1, 3), 2 * torch.eye(3)[None], torch.full((1, 1, 3), 0.5))
    tensor([[[2.5000, 2.5000, 2.5000]]])
    """
    clouds = check_points(points, channels_first=channels_first)
    _checks.check_warp(matrix, noise, clouds.shape[0], clouds.shape[1], clouds.device)
    moved = warp_points(clouds, matrix, noise)
    if normals is not None:
        start = _checks.check_normals(normals, clouds.shape[2])
        transformed = _transform_normals(clouds[..., start : start + 3], matrix)
        moved = torch.cat([moved[..., :start], transformed, moved[..., start + 3 :]], dim=2)
    return moved.transpose(1, 2).contiguous() if channels_first else moved


def _transform_normals(normals: Tensor, matrix: Tensor) -> Tensor:
    # The cofactors are the inverse transpose times the determinant; inverting would wait for the GPU.
    matrix = matrix.to(exact_dtype(normals))
    cofactors = torch.linalg.cross(matrix.roll(-1, 1), matrix.roll(-2, 1))
    sign = (matrix[:, :1] * cofactors[:, :1]).sum(2, keepdim=True).sign()
    transformed = warp(normals.to(matrix.dtype), cofactors * sign, None)
    return torch.nn.functional.normalize(transformed, dim=2).to(normals.dtype)


def rotation_matrix(angles: Tensor) -> Tensor:
    """`(B, 3, 3)` products Rx·Ry·Rz of right-handed rotations by `(B, 3)` angles, in radians."""
    if angles.shape[-1:] != (3,):
        raise ValueError(f"angles must be (B, 3), got {tuple(angles.shape)}")
    (cx, cy, cz), (sx, sy, sz) = angles.cos().unbind(-1), angles.sin().unbind(-1)
    rows = (
        (cy * cz, -cy * sz, sy),
        (cx * sz + sx * sy * cz, cx * cz - sx * sy * sz, -sx * cy),
        (sx * sz - cx * sy * cz, sx * cz + cx * sy * sz, cx * cy),
    )
    return torch.stack([entry for row in rows for entry in row], dim=-1).unflatten(-1, (3, 3))


def graph_self_distill_loss(
    clean_logits: Tensor,
    adv_logits: Tensor,
    target: Tensor | None = None,
    *,
    alpha: float = 1.0,
    graph: Graph = "paper",
    temperature: float = 1.0,
    detach_clean: bool = False,
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
) -> Tensor:
    """`GraphSelfDistillLoss` as a function."""
    settings = alpha, graph, temperature, detach_clean, label_smoothing, ignore_index, reduction
    return _loss(clean_logits, adv_logits, target, weight, (*settings, target is not None), backend)


def _loss(
    clean: Tensor,
    adv: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    settings: tuple[Any, ...],
    backend: Backend,
) -> Tensor:
    """`settings` are the arguments of `_checks.loss_options`."""
    options = _checks.cached_loss_options(settings)
    _checks.check_logit_pair(clean, adv, weight)
    if target is not None:
        target = _checks.check_target(target, clean)
    if clean.ndim <= 3:
        return distill_loss(clean, adv, target, weight, options, backend=backend)
    if target is not None:
        target = target.flatten(2 if target.is_floating_point() else 1)
    loss = distill_loss(clean.flatten(2), adv.flatten(2), target, weight, options, backend=backend)
    return loss.view(clean.shape[0], *clean.shape[2:]) if options.reduction == "none" else loss
