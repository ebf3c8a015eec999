"""The loss as a registered op, and the choice of its backend."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, choose_engine, is_plain, lazy_module
from desenat_kernels.distill import reference
from desenat_kernels.distill.reference import LossOptions, as_rows, loss_dtype

# With fewer points a cloud than this, a kernel that reads along them would be mostly padding.
_FEWEST_POINTS = 16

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
    """Self-distillation and both cross-entropies of `(B, C)` or `(B, C, N)` logits, in O(C) a position.

    `target` is int64 without the class axis, probabilities or None, and `weight` is `(C,)` or None. This is
    the unchecked op beneath `desenat_aug.functional.graph_self_distill_loss`.

    In Triton, and in numba on a CPU, one pass yields every term and one more writes both gradients. Logits
    are read in place, whether their classes or their points are contiguous. Results repeat exactly. Limits:

    - `"auto"` uses torch for float64 logits, for a target or weight that needs a gradient, and under
      `torch.func`. On a CPU it also does under `torch.compile`, and copies half precision to float32.
    - A second derivative is computed in torch.
    - If the two logits differ in layout, or N is below 16, they are copied.
    - In Triton a new number of classes compiles once more; a new batch size does not.
    - A label out of range is a device assertion on a GPU, and an `IndexError` on a CPU.
    """
    shape = clean.shape
    if len(shape) == 3 and (adv.stride(1) == 1 or shape[2] < _FEWEST_POINTS):
        loss = distill_loss(*as_rows(clean, adv, target), weight, options, backend=backend)
        return loss.view(shape[0], shape[2]) if options.reduction == "none" else loss
    engine = choose_engine(backend, clean)
    if engine == "reference" or shape[0] == 0:
        return reference.distill_loss(clean, adv, target, weight, options)
    if (target is not None and target.requires_grad) or (weight is not None and weight.requires_grad):
        if backend == "triton":
            raise ValueError(
                'backend="triton" gives no gradient to target or weight: detach them, or use "auto"'
            )
        return reference.distill_loss(clean, adv, target, weight, options)
    # The kernels take their settings as float32, which float64 logits would notice.
    if backend == "auto" and (clean.dtype is torch.float64 or adv.dtype is torch.float64):
        return reference.distill_loss(clean, adv, target, weight, options)
    if engine == "numba_kernels":
        if not is_plain(clean, adv, target, weight):
            return reference.distill_loss(clean, adv, target, weight, options)
        return _apply(
            clean.float(), adv.float(), (lazy_module("distill.numba_kernels"), target, weight, options)
        )
    if torch.compiler.is_compiling():
        return forward_op(clean, adv, target, weight, *options)[0]
    if torch._C._are_functorch_transforms_active():
        if backend == "triton":
            raise ValueError('backend="triton" cannot run under torch.func: use "auto"')
        return reference.distill_loss(clean, adv, target, weight, options)
    return _apply(clean, adv, (lazy_module("distill.launch"), target, weight, options))


def statistics_size(shape: torch.Size) -> int:
    """What Triton's forward kernel leaves for the backward one: 8 numbers a position, and denominators."""
    return 8 * (shape[0] * (shape[2] if len(shape) == 3 else 1) + 1)


class _Eager(torch.autograd.Function):
    """Calls the kernels directly: the dispatch of the registered ops takes longer than the kernels do."""

    @staticmethod
    def forward(ctx: Any, clean: Tensor, adv: Tensor, rest: tuple[Any, ...]) -> Tensor:
        engine, target, weight, options = rest
        loss, statistics = engine.forward(clean, adv, target, weight, options)
        ctx.save_for_backward(statistics, clean, adv, target, weight)
        ctx.settings = engine, options
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        engine, options = ctx.settings
        if not torch.is_grad_enabled() and is_plain(upstream):
            return *engine.backward(upstream, *ctx.saved_tensors, options), None
        # A second derivative, or a batch of gradients, needs steps that torch can follow.
        _, clean, adv, target, weight = ctx.saved_tensors
        with torch.enable_grad():
            # Views keep the two gradients apart where one tensor is, or depends on, the other.
            logits = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in (clean, adv)]
            loss = reference.distill_loss(logits[0], logits[1], target, weight, options)
        if not loss.requires_grad:
            return None, None, None
        again = torch.is_grad_enabled()
        return *torch.autograd.grad(loss, logits, upstream, create_graph=again, allow_unused=True), None


# `Function.apply` without its preparations for `torch.func`, which take as long as the rest of it.
_apply = super(torch.autograd.Function, _Eager).apply


@torch.library.custom_op(
    "desenat::distill_forward", mutates_args=(), schema=f"({_INPUTS}) -> (Tensor, Tensor)"
)
def forward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    loss, workspace = lazy_module("distill.launch").forward(*inputs[:4], LossOptions(*inputs[4:]))
    return loss, workspace[: statistics_size(inputs[0].shape)]


@torch.library.custom_op(
    "desenat::distill_backward",
    mutates_args=(),
    schema=f"(Tensor upstream, Tensor statistics, {_INPUTS}) -> (Tensor, Tensor)",
)
def backward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    return lazy_module("distill.launch").backward(*inputs[:6], LossOptions(*inputs[6:]))


@forward_op.register_fake
def _(clean: Tensor, adv: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    positions, dtype = (clean.shape[0], *clean.shape[2:]), loss_dtype(clean, adv)
    loss = clean.new_empty(positions if inputs[-1] == "none" else (), dtype=dtype)
    return loss, clean.new_empty(statistics_size(clean.shape), dtype=dtype)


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
