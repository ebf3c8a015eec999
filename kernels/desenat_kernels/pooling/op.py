"""The maximum over neighbours as a registered op.

An engine has `forward(values, neighbours)`, which also returns the int32 row that won each channel, and
`backward(upstream, winners, size)`. Both get contiguous tensors of at least one element.
"""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, define_op, dispatch, forces_torch, needs_torch
from desenat_kernels.checks import check_floating, check_integer, check_same_device
from desenat_kernels.pooling import reference


def neighbour_max(values: Tensor, neighbours: Tensor, *, backend: Backend = "auto") -> Tensor:
    """The maximum of each channel over each list of neighbours, without gathering them first.

    The neighbour listed first wins a tie and takes the whole gradient. NaN wins, as in torch.

    The Triton backward uses atomic adds, so its rounding varies between runs, unless torch's deterministic
    mode is on.

    Shapes: `values` `(B, N, C)` and `neighbours` `(B, M, K)`, from 0 to N - 1, to `(B, M, C)`.

    >>> neighbour_max(torch.tensor([[[1.0, 9], [5, 2], [7, 7]]]), torch.tensor([[[0, 1], [2, 1]]]))
    tensor([[[5., 9.],
             [7., 7.]]])
    """
    check_floating("values", values)
    check_integer("neighbours", neighbours)
    check_same_device("values", values, "neighbours", neighbours)
    if not (
        values.dim() == neighbours.dim() == 3
        and values.shape[0] == neighbours.shape[0]
        and values.shape[1] > 0
        and neighbours.shape[2] > 0
    ):
        raise ValueError(
            "values must be (B, N, C) and neighbours (B, M, K), with N and K at least 1, "
            f"got {tuple(values.shape)} and {tuple(neighbours.shape)}"
        )
    if forces_torch(backend) or needs_torch(backend, values) or 0 in (values.numel(), neighbours.numel()):
        return reference.neighbour_max(values, neighbours.long())
    return _forward(values, neighbours.long(), backend)[0]


@define_op("neighbour_max")
def _forward(values: Tensor, neighbours: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    return dispatch(__package__, "forward", backend, values.contiguous(), neighbours.contiguous())


@define_op("neighbour_max_backward")
def _backward(upstream: Tensor, winners: Tensor, size: int, backend: str) -> Tensor:
    return dispatch(__package__, "backward", backend, upstream.contiguous(), winners, size)


@torch.library.register_fake(_forward)
def _(values: Tensor, neighbours: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    shape = (*neighbours.shape[:2], values.shape[2])
    return values.new_empty(shape), values.new_empty(shape, dtype=torch.int32)


@torch.library.register_fake(_backward)
def _(upstream: Tensor, winners: Tensor, size: int, backend: str) -> Tensor:
    return upstream.new_empty((upstream.shape[0], size, upstream.shape[2]))


def _save_forward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1])
    ctx.size, ctx.backend = inputs[0].shape[1], inputs[2]
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
    if upstream is None:
        return None, None, None
    if needs_torch("auto", upstream):
        return reference.backward(upstream, ctx.saved_tensors[0], ctx.size), None, None
    return _backward(upstream, *ctx.saved_tensors, ctx.size, ctx.backend), None, None


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _second_gradient(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
    return upstream.gather(1, ctx.saved_tensors[0].long()), None, None, None


torch.library.register_autograd(_forward, _gradient, setup_context=_save_forward)
torch.library.register_autograd(_backward, _second_gradient, setup_context=_save_backward)
