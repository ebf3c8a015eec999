"""The damage as a registered op, and the choice of its engine."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, check_backend, dispatch, needs_torch
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.damage import reference
from desenat_kernels.damage.spec import DamageOptions


def damage_points(
    points: Tensor, seeds: Tensor, options: DamageOptions, *, backend: Backend = "auto"
) -> tuple[Tensor, Tensor]:
    """Damage `(B, N, 3+F)` clouds, as `(B,)` int64 seeds below 2³² decide: as many points, and their sources.

    This is the op beneath `desenat_aug.RandomDamage`, which checks the input. Only the reference has a
    gradient, so it takes the points that need one.
    """
    check_backend(backend)
    if points.shape[0] == 0:
        return points.clone(), seeds.new_empty(points.shape[:2])
    learns = points.requires_grad and torch.is_grad_enabled()
    if learns and backend == "triton":
        raise ValueError('backend="triton" gives the points no gradient: use "auto"')
    exact = points.to(exact_dtype(points))
    if learns or needs_torch(backend, points):
        damaged, sources = reference.damage(exact, seeds, options)
    else:
        # Inductor needs minutes for the reference, so that too runs inside the op. Eager calls skip the
        # op, whose dispatch takes longer than a small cloud does.
        run = damage_op if torch.compiler.is_compiling() else _launch
        damaged, sources = run(exact.detach(), seeds, *options, backend)
    return damaged.to(points.dtype), sources


def _launch(
    points: Tensor,
    seeds: Tensor,
    chances: list[float],
    strengths: list[float],
    up: int,
    normals: int,
    normalized: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    options = DamageOptions(chances, strengths, up, normals, normalized)
    return dispatch(__package__, "damage", backend, points.contiguous(), seeds.contiguous(), options)


def _allocate(points: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return points.new_empty(points.shape), points.new_empty(points.shape[:2], dtype=torch.int64)


damage_op = torch.library.custom_op("desenat::damage_points", _launch, mutates_args=())
damage_op.register_fake(_allocate)
