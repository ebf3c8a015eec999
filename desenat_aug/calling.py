"""Models that take more than points, or return more than logits."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

# What a model takes after the points: one tensor, a tuple of arguments, or a mapping of keyword arguments.
Inputs = Tensor | tuple[Any, ...] | Mapping[str, Any] | None


def call_model(model: Callable[..., Any], points: Tensor, inputs: Inputs) -> Any:
    if inputs is None:
        return model(points)
    if isinstance(inputs, Mapping):
        return model(points, **inputs)
    return model(points, inputs) if isinstance(inputs, Tensor) else model(points, *inputs)


def map_inputs(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    """Apply `change` to the tensors that have a row for each cloud."""

    def changed(value: Any) -> Any:
        return change(value) if isinstance(value, Tensor) and value.dim() else value

    if isinstance(inputs, Mapping):
        return {name: changed(value) for name, value in inputs.items()}
    return tuple([changed(value) for value in inputs]) if isinstance(inputs, tuple) else changed(inputs)


def check_inputs(inputs: Inputs, batch: int) -> None:
    def check(value: Tensor) -> Tensor:
        if value.shape[0] != batch:
            raise ValueError(f"each tensor in inputs must start with B = {batch}, got {tuple(value.shape)}")
        return value

    if not (inputs is None or isinstance(inputs, (Tensor, tuple, Mapping))):
        raise TypeError(f"inputs must be a tensor, a tuple or a mapping, got {type(inputs).__name__}")
    map_inputs(inputs, check)


def select_logits(outputs: Any, select: int | str | None, argument: str = "select") -> Tensor:
    """The logits among a model's outputs, by position, key or attribute. With None they are all there is."""
    if select is None:
        if not isinstance(outputs, Tensor):
            raise TypeError(
                f"the model must return a tensor of logits, got {type(outputs).__name__}; name them with "
                "select=, or see desenat_integrations.adapters for models that return something else"
            )
        return outputs
    if isinstance(outputs, (tuple, list)) and isinstance(select, int):
        logits = outputs[select] if -len(outputs) <= select < len(outputs) else None
    elif isinstance(outputs, Mapping):
        logits = outputs.get(select)
    else:
        logits = None if isinstance(outputs, Tensor) else getattr(outputs, str(select), None)
    if not isinstance(logits, Tensor):
        raise ValueError(f"the model returned {_describe(outputs)}, with no tensor at {argument}={select!r}")
    return logits


def _describe(outputs: Any) -> str:
    kind = type(outputs).__name__
    if isinstance(outputs, Mapping):
        return f"a {kind} with the keys {list(outputs)}"
    if isinstance(outputs, (tuple, list)):
        return f"a {kind} of ({', '.join(type(output).__name__ for output in outputs)})"
    return f"a {kind}"
