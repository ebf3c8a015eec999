"""The damage and the scanner as one registered op, and the choice of their engine."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, check_backend, dispatch, needs_torch
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.damage import reference
from desenat_kernels.damage.spec import KINDS, DamageOptions
from desenat_kernels.scanner import reference as scanner_reference

Damaged = tuple[Tensor, Tensor, Tensor]


def damage_points(
    points: Tensor, seeds: Tensor, options: DamageOptions, *, backend: Backend = "auto"
) -> Damaged:
    """Damage `(B, N, 3+F)` clouds, as `(B,)` int64 seeds below 2³² decide.

    Returns as many points, their sources, and the `(B,)` factors of framing. `desenat_aug.RandomDamage`
    checks the input. Only the reference has a gradient, so it takes the points that need one.
    """
    check_backend(backend)
    learns = points.requires_grad and torch.is_grad_enabled()
    if learns and backend == "triton":
        raise ValueError('backend="triton" gives the points no gradient: use "auto"')
    exact = points.to(exact_dtype(points))
    if points.shape[0] == 0:
        damaged, sources, scales = exact.clone(), *_allocate(exact)[1:]
    elif learns or needs_torch(backend, points):
        damaged, sources, scales = _stages(reference.damage, scanner_reference.scan, exact, seeds, options)
    else:
        # Inductor needs minutes for the reference, so that too runs inside the op. Eager calls skip the
        # op, whose dispatch takes longer than a small cloud does.
        run = damage_op if torch.compiler.is_compiling() else _launch
        damaged, sources, scales = run(exact.detach(), seeds, backend, *options)
    return damaged.to(points.dtype), sources, scales


def _stages(damage: Any, scan: Any, points: Tensor, seeds: Tensor, options: DamageOptions) -> Damaged:
    points, sources = damage(points, seeds, options.of(slice(len(KINDS))))
    if len(options.chances) == len(KINDS):
        return points, sources, points.new_ones(len(points))
    return scan(points, sources, seeds, options.of(slice(len(KINDS), None)))


def _launch(points: Tensor, seeds: Tensor, backend: str, *options: Any) -> Damaged:
    damage = partial(dispatch, "desenat_kernels.damage", "damage", backend)
    scan = partial(dispatch, "desenat_kernels.scanner", "scan", backend)
    return _stages(damage, scan, points.contiguous(), seeds.contiguous(), DamageOptions(*options))


def _allocate(points: Tensor, *_: Any) -> Damaged:
    sources = points.new_empty(points.shape[:2], dtype=torch.int64)
    return points.new_empty(points.shape), sources, points.new_empty(points.shape[:1])


_SCHEMA = (
    "(Tensor points, Tensor seeds, str backend, float[] chances, float[] strengths, int up, int normals, "
    "bool normalized, bool mirror, bool frame) -> (Tensor, Tensor, Tensor)"
)
damage_op = torch.library.custom_op("desenat::damage_points", _launch, mutates_args=(), schema=_SCHEMA)
damage_op.register_fake(_allocate)
