"""Batched masking as a registered op, and the choice of its backend."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, forces_torch, triton_module, use_triton
from desenat_kernels.clouds import exact_dtype, gather_points, warp
from desenat_kernels.masking import cpu, reference

# One program takes one cloud, so a few very large clouds leave most of a GPU idle and a sort wins.
_MOST_POINTS_FOR_AUTO = 16384


def mask_points(
    points: Tensor,
    scores: Tensor,
    size: int,
    *,
    counts: Tensor | None = None,
    lengths: Tensor | None = None,
    keep_highest: bool = False,
    matrix: Tensor | None = None,
    noise: Tensor | None = None,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """Keep each cloud's lowest-scoring points, in their order: `(B, size, D)` points and `(B, size)` indices.

    Of equal scores the lower index stays, and NaN is the highest. This is the op beneath
    `desenat_aug.functional`, which checks the input.

    For clouds of over 16,384 points, `"auto"` sorts with torch, as a few large clouds would leave most of a
    GPU idle. `"triton"` refuses a cloud of over 2³⁰ numbers.

    Args:
        points: `(B, N, D)`.
        scores: `(B, N)`, floating point.
        size: points in each output row, from 1 to N.
        counts: `(B,)` int64 survivors of each cloud, by default `size`. They fill their row in a cycle.
        lengths: `(B,)` int64 real points of each cloud; the rest are never chosen.
        keep_highest: keep the highest scores instead.
        matrix: `(B, 3, 3)`; the survivors' xyz become `xyz @ matrix + noise`.
        noise: `(B, size, 3)`, used only with `matrix`.
    """
    batch, total, _ = points.shape
    if scores.shape != (batch, total) or not 1 <= size <= total:
        raise ValueError(
            f"scores must be (B, N) = {(batch, total)} and size from 1 to N, "
            f"got {tuple(scores.shape)} and {size}"
        )
    if use_triton(backend, points) and batch > 0 and (backend == "triton" or total <= _MOST_POINTS_FOR_AUTO):
        inputs = (points, scores, size, counts, lengths, keep_highest, matrix, noise)
        learns = torch.is_grad_enabled() and any(
            tensor is not None and tensor.requires_grad for tensor in (points, matrix, noise)
        )
        # The registered op's dispatch takes longer than the kernel does.
        return mask_op(*inputs) if learns or torch.compiler.is_compiling() else _launch(*inputs)
    if points.is_cpu and lengths is None and batch > 0 and not forces_torch(backend):
        indices = cpu.survivors(scores.detach(), size, counts, keep_highest)
    else:
        indices = reference.survivors(scores, size, counts, lengths, keep_highest)
    kept = gather_points(points, indices)
    return (kept if matrix is None else warp(kept, matrix, noise)), indices


def _launch(
    points: Tensor,
    scores: Tensor,
    size: int,
    counts: Tensor | None,
    lengths: Tensor | None,
    keep_highest: bool,
    matrix: Tensor | None,
    noise: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return triton_module("masking.triton_kernels").launch(
        points, scores, size, counts, lengths, keep_highest, matrix, noise
    )


mask_op = torch.library.custom_op("desenat::mask_points", _launch, mutates_args=())


@mask_op.register_fake
def _(points: Tensor, scores: Tensor, size: int, *inputs: Any) -> tuple[Tensor, Tensor]:
    batch, _, channels = points.shape
    return points.new_empty((batch, size, channels)), points.new_empty((batch, size), dtype=torch.int64)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1], inputs[6])


def _backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    points, indices, matrix = ctx.saved_tensors
    upstream = upstream.to(exact_dtype(points))
    to_matrix = to_noise = None
    if matrix is not None:
        moved = upstream[..., :3]
        if ctx.needs_input_grad[6]:
            to_matrix = gather_points(points[..., :3], indices).to(moved.dtype).mT @ moved
        if ctx.needs_input_grad[7]:
            to_noise = moved
        upstream = warp(upstream, matrix.mT, None)
    to_points = upstream.new_zeros(points.shape).scatter_add(
        1, indices.unsqueeze(2).expand_as(upstream), upstream
    )
    return to_points.to(points.dtype), None, None, None, None, None, to_matrix, to_noise


mask_op.register_autograd(_backward, setup_context=_save)
