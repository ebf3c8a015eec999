"""The loss as a registered op, and the choice of its backend."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, triton_module, use_triton
from desenat_kernels.distill import reference
from desenat_kernels.distill.reference import LossOptions, loss_dtype

# What the forward kernel leaves for the backward one: this many numbers a row, and a column of denominators.
STATISTICS = 8

_INPUTS = (
    "Tensor clean, Tensor adv, Tensor? target, Tensor? weight, float distill_scale, float label_scale, "
    "bool symmetric, float temperature, bool detach_clean, float label_smoothing, SymInt ignore_index, "
    "str reduction"
)


def distill_loss(
    clean: Tensor,
    adv: Tensor,
    target: Tensor | None,
    weight: Tensor | None,
    options: LossOptions,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """Self-distillation and both cross-entropies of `(R, C)` logits, in O(C) a row.

    `target` is `(R,)` int64, `(R, C)` probabilities or None, and `weight` is `(C,)` or None. This is the
    unchecked op beneath `desenat_aug.functional.graph_self_distill_loss`.

    In Triton, one launch yields every term, accumulating in float32, and one more writes both gradients.
    Results repeat exactly. Its limits:

    - `"auto"` uses torch for float64 logits, and for a target or weight that needs a gradient.
    - A second derivative raises: use `backend="torch"`.
    - A new number of classes compiles once more; a new batch size does not.
    - A label out of range is a device assertion on a GPU, and an `IndexError` on a CPU.
    """
    if not use_triton(backend, clean) or clean.shape[0] == 0:
        return reference.distill_loss(clean, adv, target, weight, options)
    learns_targets = (target is not None and target.requires_grad) or (
        weight is not None and weight.requires_grad
    )
    if learns_targets and backend == "triton":
        raise ValueError('backend="triton" gives no gradient to target or weight: detach them, or use "auto"')
    # The kernel takes its settings as float32, which float64 logits would notice.
    if backend == "auto" and (learns_targets or clean.dtype == torch.float64):
        return reference.distill_loss(clean, adv, target, weight, options)
    if torch.compiler.is_compiling():
        return forward_op(clean, adv, target, weight, *options)[0]
    return _Eager.apply(clean, adv, target, weight, options)


class _Eager(torch.autograd.Function):
    """The same launches as the registered ops, whose dispatch takes longer than the kernels do."""

    @staticmethod
    def forward(
        ctx: Any,
        clean: Tensor,
        adv: Tensor,
        target: Tensor | None,
        weight: Tensor | None,
        options: LossOptions,
    ) -> Tensor:
        loss, statistics = triton_module("distill.launch").forward(clean, adv, target, weight, options)
        ctx.save_for_backward(statistics, clean, adv, target, weight)
        ctx.options = options
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError('the Triton loss has no second derivative: use backend="torch"')
        return (
            *triton_module("distill.launch").backward(upstream, *ctx.saved_tensors, ctx.options),
            None,
            None,
            None,
        )


@torch.library.custom_op(
    "desenat::distill_forward", mutates_args=(), schema=f"({_INPUTS}) -> (Tensor, Tensor)"
)
def forward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    return triton_module("distill.launch").forward(*inputs[:4], LossOptions(*inputs[4:]))


@torch.library.custom_op(
    "desenat::distill_backward",
    mutates_args=(),
    schema=f"(Tensor upstream, Tensor statistics, {_INPUTS}) -> (Tensor, Tensor)",
)
def backward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    return triton_module("distill.launch").backward(*inputs[:6], LossOptions(*inputs[6:]))


@forward_op.register_fake
def _(clean: Tensor, adv: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    rows, dtype = clean.shape[0], loss_dtype(clean, adv)
    shape = (rows,) if inputs[-1] == "none" else ()
    return clean.new_empty(shape, dtype=dtype), clean.new_empty((STATISTICS, rows + 1), dtype=dtype)


@backward_op.register_fake
def _(
    upstream: Tensor, statistics: Tensor, clean: Tensor, adv: Tensor, *inputs: Any
) -> tuple[Tensor, Tensor]:
    return clean.new_empty(clean.shape), adv.new_empty(adv.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs[:4])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[4:]


def _backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *backward_op(upstream, *ctx.saved_tensors, *ctx.options), *[None] * (2 + len(ctx.options))


forward_op.register_autograd(_backward, setup_context=_save)
