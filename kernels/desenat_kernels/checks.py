"""Argument checks that all three packages share. None reads a tensor's values, so none waits for a GPU."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

INTEGER_DTYPES = (
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt, Integral)) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, got {value!r}")


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, above: bool = False
) -> None:
    """`value` must be finite and in [low, high], or in (low, high] with `above`."""
    if not (
        isinstance(value, (float, int, Real))
        and low <= value <= high  # type: ignore[operator]
        and value != math.inf
        and not (above and value == low)
    ):
        interval = f"{'(' if above else '['}{low}, {high}{')' if high == math.inf else ']'}"
        raise ValueError(f"{name} must be a number in {interval}, got {value!r}")


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")


def check_floating(name: str, value: Tensor) -> None:
    if not (isinstance(value, Tensor) and value.dtype.is_floating_point):
        check_tensor(name, value)
        raise TypeError(f"{name} must be floating point, got {value.dtype}")


def check_integer(name: str, value: Tensor) -> None:
    check_tensor(name, value)
    if value.dtype not in INTEGER_DTYPES:
        raise TypeError(f"{name} must hold integers, got {value.dtype}")


def check_same_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    if value.device != other.device:
        raise ValueError(
            f"{name} and {other_name} must be on one device, got {value.device} and {other.device}"
        )


def check_points(points: Tensor, *, channels_first: bool = False, name: str = "points") -> Tensor:
    """Check a batch of clouds in its declared layout, and return it as `(B, N, 3+F)`."""
    check_floating(name, points)
    layout = "(B, 3+F, N)" if channels_first else "(B, N, 3+F)"
    if points.ndim != 3:
        raise ValueError(f"{name} must be {layout}, got {tuple(points.shape)}")
    clouds = points.transpose(1, 2) if channels_first else points
    _, count, channels = clouds.shape
    if count == 0:
        raise ValueError(f"{name} must hold at least one point a cloud, got {tuple(points.shape)}")
    if channels > 64 and count <= 9:
        raise ValueError(
            f"{name} must be {layout}, but {tuple(points.shape)} looks transposed: "
            f"transpose it, or pass channels_first={not channels_first} where that is an option"
        )
    if channels < 3:
        raise ValueError(f"{name} must be {layout} with xyz first, got {tuple(points.shape)}")
    return clouds
