"""The loss as a registered op, and the choice of its backend."""

from typing import Any

import torch
from torch import Tensor

from desenat_kernels.backend import Backend, dispatch, needs_torch, use_numba, use_triton
from desenat_kernels.distill import reference
from desenat_kernels.distill.reference import LossOptions, as_rows, loss_dtype, statistics_size
from desenat_kernels.internals import is_plain

# With fewer points a cloud than this, a kernel that reads along them would be mostly padding.
_FEWEST_POINTS = 16

_INPUTS = (
    "Tensor clean, Tensor adv, Tensor? target, Tensor? weight, float distill_scale, float label_scale, "
    "bool symmetric, float temperature, bool detach_clean, float label_smoothing, SymInt ignore_index, "
    "str reduction, str backend"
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

    - `"auto"` uses torch for float64 logits, for a target or weight that needs a gradient, in forward mode
      and under `torch.func`. On a CPU it also does under `torch.compile`, and copies half precision to
      float32.
    - A second derivative is computed in torch.
    - If the two logits differ in layout, or N is below 16, they are copied.
    - In Triton a new number of classes compiles once more; a new batch size does not.
    - A label out of range is a device assertion on a GPU, and an `IndexError` on a CPU.
    """
    shape = clean.shape
    if len(shape) == 3 and (adv.stride(1) == 1 or shape[2] < _FEWEST_POINTS):
        loss = distill_loss(*as_rows(clean, adv, target), weight, options, backend=backend)
        return loss.view(shape[0], shape[2]) if options.reduction == "none" else loss
    inputs = clean, adv, target, weight
    learned_target = (target is not None and target.requires_grad) or (
        weight is not None and weight.requires_grad
    )
    if learned_target and backend == "triton":
        raise ValueError('backend="triton" gives no gradient to target or weight: detach them, or use "auto"')
    # The kernels take their settings as float32, which float64 logits would notice.
    too_precise = backend == "auto" and loss_dtype(clean, adv) == torch.float64
    plain = is_plain(*inputs)
    if shape[0] == 0 or learned_target or too_precise or (not plain and needs_torch(backend, *inputs)):
        return reference.distill_loss(*inputs, options)
    # As one argument, since autograd spends time on each.
    rest = target, weight, options, backend
    if use_triton(backend, clean):
        return _Eager.apply(clean, adv, rest) if plain else forward_op(*inputs, *options, backend)[0]
    if plain and use_numba(backend, clean):
        return _Eager.apply(clean.float(), adv.float(), rest)
    return reference.distill_loss(*inputs, options)


class _Eager(torch.autograd.Function):
    """Calls the kernels directly: the dispatch of the registered ops takes longer than the kernels do."""

    @staticmethod
    def forward(ctx: Any, clean: Tensor, adv: Tensor, rest: tuple[Any, ...]) -> Tensor:
        target, weight, options, backend = rest
        loss, statistics = dispatch(__package__, "forward", backend, clean, adv, target, weight, options)
        ctx.save_for_backward(statistics, clean, adv, target, weight)
        ctx.settings = options, backend
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        options, backend = ctx.settings
        # A second derivative, or a batch of gradients, needs steps that torch can follow.
        backend = backend if is_plain(upstream) and not torch.is_grad_enabled() else "torch"
        return *dispatch(__package__, "backward", backend, upstream, *ctx.saved_tensors, options), None


@torch.library.custom_op(
    "desenat::distill_forward", mutates_args=(), schema=f"({_INPUTS}) -> (Tensor, Tensor)"
)
def forward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    return dispatch(__package__, "forward", inputs[-1], *inputs[:4], LossOptions(*inputs[4:-1]))


@torch.library.custom_op(
    "desenat::distill_backward",
    mutates_args=(),
    schema=f"(Tensor upstream, Tensor statistics, {_INPUTS}) -> (Tensor, Tensor)",
)
def backward_op(*inputs: Any) -> tuple[Tensor, Tensor]:
    return dispatch(__package__, "backward", inputs[-1], *inputs[:6], LossOptions(*inputs[6:-1]))


@forward_op.register_fake
def _(clean: Tensor, adv: Tensor, *inputs: Any) -> tuple[Tensor, Tensor]:
    positions, dtype = (clean.shape[0], *clean.shape[2:]), loss_dtype(clean, adv)
    loss = clean.new_empty(positions if inputs[-2] == "none" else (), dtype=dtype)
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
