"""The scanner as a registered op, and the choice of its engine."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, dispatch, needs_torch
from desenat_kernels.clouds import exact_dtype
from desenat_kernels.scanner import reference
from desenat_kernels.scanner.spec import ScannerOptions


def scan_points(
    points: Tensor, sources: Tensor, seeds: Tensor, options: ScannerOptions, *, backend: Backend = "auto"
) -> tuple[Tensor, Tensor, Tensor]:
    """Scan what `damage_points` gave: as many points, their sources, and the `(B,)` factors of framing."""
    exact = points.to(exact_dtype(points))
    if points.shape[0] == 0:
        return points, sources, exact.new_ones(0)
    if (points.requires_grad and torch.is_grad_enabled()) or needs_torch(backend, points):
        scanned, sources, scales = reference.scan(exact, sources, seeds, options)
    else:
        run = scan_op if torch.compiler.is_compiling() else _launch
        scanned, sources, scales = run(exact.detach(), sources, seeds, *options, backend)
    return scanned.to(points.dtype), sources, scales


def _launch(
    points: Tensor,
    sources: Tensor,
    seeds: Tensor,
    chances: list[float],
    strengths: list[float],
    up: int,
    normals: int,
    mirror: bool,
    frame: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    options = ScannerOptions(chances, strengths, up, normals, mirror, frame)
    inputs = [tensor.contiguous() for tensor in (points, sources, seeds)]
    return dispatch(__package__, "scan", backend, *inputs, options)


def _allocate(points: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    sources = points.new_empty(points.shape[:2], dtype=torch.int64)
    return points.new_empty(points.shape), sources, points.new_empty(points.shape[:1])


scan_op = torch.library.custom_op("desenat::scan_points", _launch, mutates_args=())
scan_op.register_fake(_allocate)
