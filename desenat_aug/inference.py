"""Calling a user's model for its answers, and leaving it as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from desenat_aug.calling import Inputs, call_model
from desenat_kernels.clouds import gather_points

Model = Callable[..., Tensor]


@contextmanager
def eval_mode(model: Model) -> Iterator[None]:
    """Put a module in eval mode, then restore each submodule's own mode. A plain function is left alone.

    Modes go back through `train()`, in which a layer may do work: LoRA's takes its update out of the weights.
    """
    if not isinstance(model, nn.Module):
        yield
        return
    modes = [(module, module.training) for _, module in model.named_modules(remove_duplicate=False)]
    try:
        model.eval()
        yield
    finally:
        # Parents come first, so that a child in a mode of its own is set last.
        for module, training in modes:
            if module.training != training:
                module.train(training)
                module.training = training
        # Older torch keeps the weights that autocast cast without gradients, for a training pass to reuse.
        if not torch.compiler.is_compiling():
            torch.clear_autocast_cache()


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, got {type(model).__name__}")


def check_repeatable(model: Model, points: Tensor, inputs: Inputs = None) -> None:
    """Refuse a plain function whose answer changes between equal calls: it hides a module in train mode."""
    if isinstance(model, nn.Module):
        return
    with torch.no_grad():
        first, second = (call_model(model, points.clone(), inputs) for _ in range(2))
    # Not exact equality: atomic sums on a GPU change the last bits.
    if isinstance(first, Tensor) and not torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True):
        raise ValueError(
            "the model gave two answers for the same points, as dropout does in train mode. "
            "Pass the nn.Module itself, not a function around it, so that it can be put in eval mode."
        )


def check_logits(logits: object, batch: int) -> Tensor:
    """Check that a model returned `(B, C)` logits."""
    if not isinstance(logits, Tensor):
        raise TypeError(
            f"the model must return a (B, C) tensor of logits, got {type(logits).__name__}; "
            "desenat_integrations.adapters wraps models that return something else"
        )
    if logits.dim() != 2 or logits.shape[0] != batch:
        raise ValueError(f"the model must return (B, C) logits with B = {batch}, got {tuple(logits.shape)}")
    return logits


def check_per_point(name: str, value: Tensor, batch: int, total: int) -> None:
    """Check `(B, C, N)` logits, or the labels that go with them."""
    if value.dim() not in (2, 3) or (value.shape[0], value.shape[-1]) != (batch, total):
        raise ValueError(
            f"for a model that returns per-point logits, {name} must have B = {batch} first "
            f"and N = {total} last, got {tuple(value.shape)}"
        )


def at_sources(name: str, per_point: Tensor, sources: Tensor, total: int) -> Tensor:
    """`(B, C, N)` logits or `(B, N)` labels at the `(B, M)` points that a view came from."""
    check_per_point(name, per_point, sources.shape[0], total)
    if per_point.dim() == 2:
        return per_point.gather(1, sources)
    # As rows, which is how the loss reads them, and how most models hold them.
    return gather_points(per_point.mT, sources).mT
