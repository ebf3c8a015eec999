"""The loss in closed form, in plain torch."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import nll_loss


class LossOptions(NamedTuple):
    """`distill_scale * L_KD + label_scale * (CE(p, y) + CE(q, y))`, and how each term is formed."""

    distill_scale: float = 1.0
    label_scale: float = 1.0
    symmetric: bool = False
    temperature: float = 1.0
    detach_clean: bool = False
    label_smoothing: float = 0.0
    ignore_index: int = -100
    reduction: str = "mean"


def loss_dtype(clean: Tensor, adv: Tensor) -> torch.dtype:
    return torch.float64 if torch.float64 in (clean.dtype, adv.dtype) else torch.float32


def statistics_size(shape: torch.Size) -> int:
    """What Triton's forward kernel leaves for the backward one: 8 numbers a position, and denominators."""
    return 8 * (shape[0] * (shape[2] if len(shape) == 3 else 1) + 1)


def check_labels(target: Tensor, classes: int, ignore_index: int) -> None:
    bad = target[((target < 0) | (target >= classes)) & (target != ignore_index)]
    if bad.numel():
        raise IndexError(f"Target {int(bad[0])} is out of bounds for {classes} classes.")


def as_rows(clean: Tensor, adv: Tensor, target: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """`(B, C, N)` logits and their target with a row for each point: views, if the classes lie together."""
    if target is not None:
        target = target.mT.flatten(0, 1) if target.is_floating_point() else target.flatten()
    return clean.mT.flatten(0, 1), adv.mT.flatten(0, 1), target


def forward(clean: Tensor, adv: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """In place of a kernel that failed. `backward` here reads no statistics."""
    loss = distill_loss(clean, adv, *rest)
    return loss, loss.new_full((statistics_size(clean.shape),), math.nan)


def backward(upstream: Tensor, _: Tensor, clean: Tensor, adv: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    """The gradients of both logits, in steps that can be differentiated again."""
    pull_back = torch.func.vjp(lambda clean, adv: distill_loss(clean, adv, *rest), clean, adv)[1]
    return tuple(gradient.contiguous() for gradient in pull_back(upstream))


def distill_loss(
    clean: Tensor, adv: Tensor, target: Tensor | None, weight: Tensor | None, options: LossOptions
) -> Tensor:
    if clean.dim() == 3:
        loss = distill_loss(*as_rows(clean, adv, target), weight, options)
        return loss.view(clean.shape[0], clean.shape[2]) if options.reduction == "none" else loss
    dtype = loss_dtype(clean, adv)
    if clean.dtype != dtype or adv.dtype != dtype:
        clean, adv = clean.to(dtype), adv.to(dtype)
    if weight is not None:
        weight = weight.to(dtype)
    log_p, log_q = clean.log_softmax(1), adv.log_softmax(1)
    joint = log_p + log_q  # both cross-entropies at once
    per_row = options.reduction == "none"
    kept = None if target is None or target.is_floating_point() else target != options.ignore_index

    if options.distill_scale == 0:  # skipped, not multiplied by 0: the term may be infinite
        distill = joint.new_zeros(joint.shape[0] if per_row else ())
    else:
        terms = _distill_terms(log_p, log_q, joint, kept, options)
        distill = terms.sum(1) if per_row else terms.sum()
    scale = -options.distill_scale * options.temperature**2
    if scale != -1:
        distill = distill * -scale

    count = max(joint.shape[0], 1) if kept is None else kept.sum().clamp_min_(1)
    if target is None or options.label_scale == 0:
        return -distill / count if options.reduction == "mean" else -distill
    labels = _cross_entropies(joint, target, weight, kept, options)
    if options.label_scale != 1:
        labels = labels * options.label_scale
    if options.reduction != "mean":
        return labels - distill
    if weight is None or kept is None:
        return (labels - distill) / count
    total_weight = (weight[target * kept] * kept).sum()
    return labels / total_weight.masked_fill(total_weight == 0, 1) - distill / count


def _distill_terms(
    log_p: Tensor, log_q: Tensor, joint: Tensor, kept: Tensor | None, options: LossOptions
) -> Tensor:
    """`(R, C)` terms that add up to −L_KD: p·log(pq), or p·log(qq) for the symmetric graph."""
    if options.temperature != 1:
        log_p = (log_p / options.temperature).log_softmax(1)
        log_q = (log_q / options.temperature).log_softmax(1)
    if options.detach_clean:
        log_p = log_p.detach()
    if options.symmetric:
        joint = 2 * log_q
    elif options.temperature != 1 or options.detach_clean:
        joint = log_p + log_q
    p = log_p.exp()
    counts = p.bool()  # 0·log 0 is 0
    if kept is not None:
        counts = counts & kept.unsqueeze(1)
    return p * torch.where(counts, joint, 0)


def _cross_entropies(
    joint: Tensor, target: Tensor, weight: Tensor | None, kept: Tensor | None, options: LossOptions
) -> Tensor:
    """CE(p, y) + CE(q, y), for each row or summed."""
    smoothing, per_row = options.label_smoothing, options.reduction == "none"
    if kept is None:
        shares = target.to(joint.dtype) * (1 - smoothing) + smoothing / joint.shape[1]
        return _against_shares(joint, shares, weight, per_row)
    hard = nll_loss(
        joint, target, weight, ignore_index=options.ignore_index, reduction="none" if per_row else "sum"
    )
    if smoothing == 0:
        return hard
    shares = kept.unsqueeze(1).to(joint.dtype) * (smoothing / joint.shape[1])
    return (1 - smoothing) * hard + _against_shares(joint, shares, weight, per_row)


def _against_shares(joint: Tensor, shares: Tensor, weight: Tensor | None, per_row: bool) -> Tensor:
    if weight is not None:
        shares = shares * weight
    terms = -shares * joint.masked_fill((shares == 0) & joint.isinf(), 0)
    return terms.sum(1) if per_row else terms.sum()
