"""Batched masking, warping and noise as registered ops, and the choice of their backend."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, define_op, dispatch, forces_torch, needs_torch, use_triton
from desenat_kernels.clouds import exact_dtype, gather_points, warp
from desenat_kernels.internals import is_plain
from desenat_kernels.masking import reference

# The kernels count a cloud's numbers in 32 bits.
_MOST_NUMBERS = 2**30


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

    Triton takes one launch, or six for clouds of over 16,384 points (ten with float64 scores). On a CPU numba
    takes linear time. `"auto"` sorts with torch under `torch.func`, in forward mode and for a cloud of over
    2³⁰ numbers, which `"triton"` refuses.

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
    batch, total, channels = points.shape
    if scores.shape != (batch, total) or not 1 <= size <= total:
        raise ValueError(
            f"scores must be (B, N) = {(batch, total)} and size from 1 to N, "
            f"got {tuple(scores.shape)} and {size}"
        )
    inputs = points, scores, size, counts, lengths, keep_highest, matrix, noise
    has_kernel = use_triton(backend, points) or (points.is_cpu and not forces_torch(backend))
    if has_kernel and batch > 0 and not needs_torch(backend, points, matrix, noise):
        if total * channels <= _MOST_NUMBERS:
            if _learns(points, matrix, noise) or not is_plain(points, scores, counts, lengths, matrix, noise):
                return mask_op(points, scores.detach(), *inputs[2:], backend)
            # The registered op's dispatch takes longer than the kernel does.
            return dispatch(__package__, "select", backend, *inputs)
        if backend == "triton":
            raise ValueError(
                f"Triton takes clouds of up to 2³⁰ numbers, got {total} points of {channels} channels"
            )
    return reference.select(*inputs)


def warp_points(points: Tensor, matrix: Tensor, noise: Tensor | None) -> Tensor:
    """`warp`. On a CPU it has a kernel, as BLAS is slow with three columns."""
    if points.is_cpu and is_plain(points, matrix, noise) and not _learns(points, matrix, noise):
        return dispatch(__package__, "warp", "auto", points, matrix, noise)
    return warp(points, matrix, noise)


def gaussian_noise(seeds: Tensor, levels: Tensor, size: int) -> Tensor:
    """`(B, size, 3)` noise on a CPU, from `(B,)` int64 seeds and float32 standard deviations.

    torch's generator makes one number at a time there, whereas a hash makes a vector of them.
    """
    pairs = (3 * size + 1) // 2
    if needs_torch("auto"):
        noise = reference.draw_noise(seeds, levels, pairs)
    else:
        # Inside an op, no compiler sees the integer overflow on which the hash relies.
        noise = (_draw_noise if is_plain(seeds, levels) else noise_op)(seeds, levels, pairs)
    return noise.flatten(1)[:, : 3 * size].unflatten(1, (size, 3))


def _draw_noise(seeds: Tensor, levels: Tensor, pairs: int) -> Tensor:
    return dispatch(__package__, "draw_noise", "auto", seeds, levels, pairs)


noise_op = define_op("draw_noise")(_draw_noise)


@torch.library.register_fake(noise_op)
def _(seeds: Tensor, levels: Tensor, pairs: int) -> Tensor:
    return levels.new_empty((levels.shape[0], 2, pairs))


def _learns(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)


@define_op("mask_points")
def mask_op(
    points: Tensor,
    scores: Tensor,
    size: int,
    counts: Tensor | None,
    lengths: Tensor | None,
    keep_highest: bool,
    matrix: Tensor | None,
    noise: Tensor | None,
    backend: str,
) -> tuple[Tensor, Tensor]:
    inputs = points, scores, size, counts, lengths, keep_highest, matrix, noise
    return dispatch(__package__, "select", backend, *inputs)


@torch.library.register_fake(mask_op)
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
        moved = upstream.narrow(2, 0, 3)
        if ctx.needs_input_grad[6]:
            to_matrix = gather_points(points[..., :3], indices).to(moved.dtype).mT @ moved
        if ctx.needs_input_grad[7]:
            to_noise = moved
        upstream = warp(upstream, matrix.mT, None)
    to_points = upstream.new_zeros(points.shape).scatter_add(
        1, indices.unsqueeze(2).expand_as(upstream), upstream
    )
    return to_points.to(points.dtype), None, None, None, None, None, to_matrix, to_noise, None


torch.library.register_autograd(mask_op, _backward, setup_context=_save)
