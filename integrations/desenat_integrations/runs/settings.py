"""Everything that decides a run's weights."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, get_type_hints

from desenat_integrations._support.names import check_name
from desenat_integrations.data.clouds import SAMPLINGS
from desenat_integrations.data.columns import as_columns
from desenat_integrations.data.limits import MAX_BYTES, MAX_CLASSES
from desenat_integrations.tasks import TASKS
from desenat_kernels.checks import check_count

# They say where the data lies and how a step is executed, not what is learnt, so a run may change them.
# `suffixes` and `sampling` can change what is read, but the run's fingerprint of its shapes then tells.
_LIMITS = ("max_bytes", "max_memory", "max_classes")
RECORDED_READING = ("suffixes", "sampling")
_INCIDENTAL = ("data", "compile", "cuda_graph", "stream", "cache", "workers", *RECORDED_READING, *_LIMITS)
_LATER_READING = ("columns", "drop_nan", "scale_colors", "test_share", "split_seed", "part_column")
# The settings that `load_dataset` takes under the same names, alike for every split.
READING = ("normalize", "z_up", "xyz_only", *_LATER_READING, *RECORDED_READING, *_LIMITS)


class Default(str):
    """A setting's value that the user did not give, so that an initial run's may replace it."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A run's settings; docs/training.md describes each. The defaults are the `quick` recipe."""

    data: str
    model: str = Default("pointnet2_tiny")
    task: str = "classes"
    init: str | None = None
    method: str = "desenat_sd"
    epochs: int = 10
    seed: int = 0
    split: str = "train"
    subset: int | None = None
    num_points: int = 1024
    train_points: int | None = None
    normalize: bool | None = None
    z_up: bool = False
    xyz_only: bool = False
    columns: str | Sequence | None = None
    part_column: str | int | None = None
    drop_nan: bool = False
    scale_colors: bool = False
    test_share: float | None = None
    split_seed: int = 0
    suffixes: str | Sequence | None = None
    sampling: str | None = None
    max_bytes: int = MAX_BYTES
    max_memory: int | None = None
    max_classes: int = MAX_CLASSES
    stream: bool = False
    cache: str | None = None
    workers: int | None = None
    augment: str = "none"
    batch_size: int = 32
    optimizer: str = "adamw"
    lr: float = 5e-3
    weight_decay: float = 0.05
    schedule: str = "one_cycle"
    clip: float = 0.0
    label_smoothing: float = 0.0
    precision: str = "fp32"
    tf32: bool = True
    compile: bool = False
    cuda_graph: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    model_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.init, os.PathLike):
            object.__setattr__(self, "init", os.fspath(self.init))
        for name, kind in get_type_hints(Settings).items():
            value = getattr(self, name)
            if kind is float and type(value) is int:
                object.__setattr__(self, name, float(value) if value.bit_length() < 1000 else math.inf)
            else:
                check_type(name, value, dict if name.endswith("options") else kind)
        # One spelling for each, whether it came from a flag, TOML or Python.
        if self.columns is not None:
            object.__setattr__(self, "columns", list(as_columns(self.columns) or ()))
        if isinstance(self.part_column, str) and self.part_column.isdecimal():
            object.__setattr__(self, "part_column", int(self.part_column))
        if self.suffixes is not None:
            listed = self.suffixes.split(",") if isinstance(self.suffixes, str) else self.suffixes
            object.__setattr__(self, "suffixes", [str(suffix).strip().lower() for suffix in listed])
        for name in ("epochs", "num_points", "train_points", "batch_size", "subset", *_LIMITS):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("seed", "split_seed", "workers", "lr", "weight_decay", "clip", "label_smoothing"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {getattr(self, name)}")
        if self.label_smoothing > 1:
            raise ValueError(f"label_smoothing must be at most 1, got {self.label_smoothing}")
        if self.stream and self.cuda_graph:
            raise ValueError("cuda_graph needs the shapes on the device, so it cannot go with stream")
        if (self.train_points or 0) > self.num_points:
            raise ValueError(
                f"train_points must be at most num_points, {self.num_points}, got {self.train_points}"
            )
        check_name("task", self.task, TASKS)
        if self.stream and self.task == "parts":
            raise ValueError(
                "parts are held in memory, so they cannot go with stream: train on a subset (--subset)"
            )
        if self.sampling is not None:
            check_name("sampling", self.sampling, SAMPLINGS)
        check_name("training split", self.split, ("train", "fit", "trainval"))
        check_name("schedule", self.schedule, ("one_cycle", "cosine", "linear"))
        check_name("augmentation", self.augment, ("none", "scale_shift"))
        check_name("optimizer", self.optimizer, ("adamw", "muon"))
        check_name("precision", self.precision, ("fp32", "bf16", "fp16"))

    def stored(self) -> dict[str, Any]:
        """The settings as they read back from JSON, where tuples are lists."""
        try:
            return json.loads(json.dumps(asdict(self)))
        except TypeError as error:
            raise ValueError(f"options must be numbers, text, booleans or lists of them: {error}") from error


# Records of version 1 may lack these, which then have their defaults.
_OPTIONAL = {
    name: getattr(Settings, name)
    for name in ("augment", "optimizer", "init", "task", "train_points", *_LATER_READING)
}


def check_type(name: str, value: object, kind: Any) -> None:
    """`isinstance`, except that `true` is not a number."""
    if not isinstance(value, kind) or (isinstance(value, bool) and kind not in (bool, bool | None)):
        raise ValueError(f"{name} must be {getattr(kind, '__name__', kind)}, got {value!r}")


def essentials(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings that two runs must share to be the same run, flattened."""
    flat = {}
    for name, value in stored.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": inner for key, inner in value.items()})
        elif name not in _INCIDENTAL and (name, value) not in _OPTIONAL.items():
            flat[name] = value
    return flat


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Name what differs between two sets of stored settings; empty if nothing does."""
    old, new = _OPTIONAL | essentials(old), _OPTIONAL | essentials(new)
    # Another method has other options, and listing them would bury the cause.
    names = ["method"] if old.get("method") != new.get("method") else {**old, **new}
    return "; ".join(
        f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"
        for name in names
        if old.get(name) != new.get(name)
    )
