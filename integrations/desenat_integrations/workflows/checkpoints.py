"""A model that was trained elsewhere: a factory, a file of weights, and how to call it."""

import sys
import warnings
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from desenat_aug.inference import eval_mode
from desenat_integrations._support.checkpoints import load_weights
from desenat_integrations._support.imports import import_object
from desenat_integrations.adapters import ChannelsFirst, SelectLogits
from desenat_integrations.adapters.inputs import OneHotCategories
from desenat_integrations.adapters.outputs import PartsLast
from desenat_integrations.benchmarks import Benchmark
from desenat_integrations.data.parts import count_parts
from desenat_integrations.models import create_model


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The attributes are the flags of `desenat evaluate`."""

    model: str
    weights: Path
    weights_key: str | None = None
    model_options: dict[str, Any] = field(default_factory=dict)
    channels_first: bool = False
    select: str | None = None
    one_hot: bool = False
    parts_last: bool = False

    def __post_init__(self) -> None:
        if self.model.partition(":")[0].endswith(".py"):
            raise ValueError(f"name the model as Python would, such as models.net:Net, not {self.model}")
        if not self.weights.is_file():
            raise FileNotFoundError(f"there is no file of weights at {self.weights}")

    def about(self, test_data: Path) -> dict[str, str]:
        """What a page says of it. How it was trained is not known."""
        return {"backbone": self.model, "track": "undeclared", "tested on": test_data.resolve().name}

    def load(self, sets: Benchmark, device: torch.device) -> nn.Module:
        """The model, sized for `sets` and wrapped to take them, once it has answered two of their clouds."""
        sample = sets.load(*sets.sets[0])[:2].to(device, copy=True)
        sizes = {
            "num_classes": len(sets.classes) or int(sets.labels.max()) + 1,
            "in_channels": sample.shape[2],
        }
        if sets.category_parts is not None:
            sizes["num_categories"] = len(sets.category_parts)
            sizes["num_classes"] = count_parts(sets.category_parts)
        elif self.one_hot or self.parts_last:
            raise ValueError("--one-hot and --parts-last are for part models, with --benchmark shapenet_c")
        model = self._build(sizes)
        try:
            load_weights(model, self.weights, self.weights_key)
        except ValueError as error:
            if "size mismatch" not in str(error):
                raise
            found = ", ".join(f"{name}={size}" for name, size in sizes.items())
            if ":" in self.model and callable(factory := import_object("model", self.model)):
                found += f", and {self.model} takes {signature(factory)}"
            raise ValueError(
                f"{error}\nThe data gives {found}. Set the model's sizes with --model-option."
            ) from error
        if self.select is not None:
            is_position = self.select.removeprefix("-").isdecimal()
            model = SelectLogits(model, int(self.select) if is_position else self.select)
        if self.parts_last:
            model = PartsLast(model)
        if self.one_hot:
            model = OneHotCategories(model, self.model_options.get("num_categories", sizes["num_categories"]))
        if self.channels_first:
            model = ChannelsFirst(model)
        width = self._try(model.to(device), sample, sets)
        if sets.classes and sets.category_parts is None and width > len(sets.classes):
            warnings.warn(
                f"{self.weights} tells {width} classes apart, and the data has {len(sets.classes)}: "
                "the figures mean nothing unless the two number them alike",
                stacklevel=1,
            )
        return model

    def _build(self, sizes: dict[str, int]) -> nn.Module:
        """A factory that was not written for this package gets only the sizes that it names."""
        module, colon, _ = self.model.partition(":")
        # Research repositories have their models import one another from their own folder.
        if "." in module and (folder := Path(*module.split(".")[:-1]).absolute()).is_dir():
            sys.path.append(str(folder))
        factory = import_object("model", self.model) if colon else None
        if not callable(factory) or isinstance(factory, nn.Module):
            return create_model(self.model, **sizes | self.model_options)
        accepted = signature(factory)
        sizes = sizes | {"num_class": sizes["num_classes"]}
        arguments = {name: size for name, size in sizes.items() if name in accepted.parameters}
        try:
            model = factory(**arguments | self.model_options)
        except (TypeError, KeyError) as error:
            raise ValueError(
                f"cannot build {self.model}{accepted}: {error}. Give arguments as --model-option KEY=VALUE"
            ) from error
        if not isinstance(model, nn.Module):
            raise ValueError(f"{self.model} must return an nn.Module, got {type(model).__name__}")
        return model

    def _try(self, model: nn.Module, sample: torch.Tensor, sets: Benchmark) -> int:
        """The number of logits. A model that is called wrongly fails here, with the flags that may help."""
        of_parts = sets.category_parts is not None
        categories = [sets.labels[:2].to(sample.device, copy=True)] * of_parts
        dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), None)
        try:
            with eval_mode(model), torch.no_grad():
                logits = model(sample.to(dtype or sample.dtype), *categories)
        except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
            advice = {
                "--channels-first if it takes (B, 3+F, N)": not self.channels_first,
                "--xyz-only if it takes no further channels": sample.shape[2] > 3,
                "--one-hot if it takes its categories so": of_parts and not self.one_hot,
            }
            flags = "".join(f"\nPass {flag}." for flag, may_help in advice.items() if may_help)
            raise ValueError(
                f"{self.model} failed on {tuple(sample.shape)} points: {str(error).strip()}{flags}"
            ) from error
        if not isinstance(logits, torch.Tensor):
            raise ValueError(
                f"{self.model} returns a {type(logits).__name__}: give the position or the key of its "
                "logits with --select, such as --select 0"
            )
        if of_parts and not self.parts_last and logits.shape[1:2] == sample.shape[1:2] != logits.shape[2:]:
            raise ValueError(f"{self.model} returns (B, N, P) = {tuple(logits.shape)}: pass --parts-last")
        return logits.shape[-1]
