"""A model that was trained elsewhere: a factory, a file of weights, and how to call it."""

import sys
import warnings
from dataclasses import dataclass, field, replace
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from desenat_aug.calling import call_model
from desenat_aug.inference import eval_mode
from desenat_integrations._support.checkpoints import load_weights
from desenat_integrations._support.names import import_object
from desenat_integrations.adapters import ChannelsFirst, SelectLogits
from desenat_integrations.adapters.wrappers import OneHotCategories, PartsLast
from desenat_integrations.benchmarks import Benchmark
from desenat_integrations.data import PointDataset
from desenat_integrations.evaluation.inputs import without_sizes
from desenat_integrations.models import create_model
from desenat_integrations.options.commands import CheckpointOptions
from desenat_integrations.runs import Settings
from desenat_integrations.runs.shapes import read_split, training_parts
from desenat_integrations.tasks import Task, find_task
from desenat_integrations.workflows.predicting import Trained


@dataclass(frozen=True, init=False)
class Checkpoint(CheckpointOptions):
    model: str
    weights: Path
    model_options: dict = field(default_factory=dict)

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        if self.model.partition(":")[0].endswith(".py"):
            raise ValueError(f"name the model as Python would, such as models.net:Net, not {self.model}")
        if not self.weights.is_file():
            raise FileNotFoundError(f"there is no file of weights at {self.weights}")

    def about(self, test_data: Path) -> dict[str, str]:
        """What a page says of it. How it was trained is not known."""
        return {"backbone": self.model, "track": "undeclared", "tested on": test_data.resolve().name}

    def for_sets(
        self, sets: Benchmark, device: torch.device, settings: Settings | None
    ) -> tuple[nn.Module, Benchmark]:
        """The model for `sets`, and these by its classes and parts. `settings` name their dataset."""
        trained_parts, names = training_parts(settings) if settings else None, self._names()
        sets = without_sizes(sets)
        sets.task = sets.task.with_parts(trained_parts)
        sets = sets.renumbered(names) if names else sets
        sample = sets.load(*sets.sets[0])[:2].to(device, copy=True)
        model, width = self._load(sample, sets.task, len(sets.classes) or int(sets.labels.max()) + 1, names)
        sets.task.check_spare_logits(self.weights, width, sets.classes, bool(settings and not trained_parts))
        return model, sets

    def trained(self, reading: dict[str, Any], data: Path | None) -> Trained:
        """The model as a run would give it, with the classes, channels and parts of any `data`."""
        settings = Settings(data=data or "", task=self.task, **reading)
        classes, task, preparation = self._names(), find_task(self.task), settings.preparation
        if data is not None:
            shapes = _any_split(settings, task)
            assert shapes.preparation is not None
            classes, task = classes or shapes.classes, task.given(shapes.category_parts)
            preparation = replace(
                preparation, columns=shapes.preparation.columns, names=shapes.preparation.names
            )
        else:
            task.check("without data")
        size = (2, settings.num_points, len(preparation.channel_names))
        sample = torch.rand(size, generator=torch.Generator()) - 0.5
        model, width = self._load(sample, task, len(classes), classes)
        return Trained(model.eval(), preparation, classes or [*map(str, range(width))], task)

    def _names(self) -> list[str]:
        names = [] if self.class_names is None else [name.strip() for name in self.class_names.split(",")]
        if len({*names} - {""}) < len(names):
            raise ValueError(f"--class-names must name each class once, got {self.class_names!r}")
        return names

    def _load(
        self, sample: torch.Tensor, task: Task, classes: int, names: list[str]
    ) -> tuple[nn.Module, int]:
        """The model, wrapped to take our clouds, and its number of logits, once it has answered `sample`."""
        sizes = task.sizes(classes) | {"in_channels": sample.shape[2]}
        sizes = {name: size for name, size in sizes.items() if size}
        if (self.one_hot and "num_categories" not in sizes) or (self.parts_last and task.axes < 2):
            raise ValueError(
                "--one-hot and --parts-last are for part models, with --benchmark shapenet_c or --task parts"
            )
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
        width = self._try(model.to(sample.device), sample, task)
        if (named := len(task.class_names(names))) and width != named:
            raise ValueError(f"{self.weights} tells {width} classes apart, but {named} are named")
        vars(model)["desenat_task"] = task
        return model, width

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
        sizes = sizes | {name.removesuffix("es"): sizes[name] for name in sizes.keys() & {"num_classes"}}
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

    def _try(self, model: nn.Module, sample: torch.Tensor, task: Task) -> int:
        """The number of logits. A model that is called wrongly fails here, with the flags that may help."""
        categories = task.inputs(sample.new_zeros(len(sample), dtype=torch.int64))
        dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), None)
        try:
            with eval_mode(model), torch.no_grad():
                logits = call_model(model, sample.to(dtype or sample.dtype), categories)
        except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
            advice = {
                "--channels-first if it takes (B, 3+F, N)": not self.channels_first,
                "--xyz-only if it takes no further channels": sample.shape[2] > 3,
                "--one-hot if it takes its categories so": categories is not None and not self.one_hot,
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
        if (
            logits.dim() == 3
            and not self.parts_last
            and logits.shape[1] == sample.shape[1] != logits.shape[2]
        ):
            raise ValueError(f"{self.model} returns (B, N, P) = {tuple(logits.shape)}: pass --parts-last")
        return logits.shape[1]


def _any_split(settings: Settings, task: Task) -> PointDataset:
    """Enough of the data, however it is split, to tell its classes, channels and parts."""
    settings = replace(settings, test_share=0.01, group_copies=False)
    with warnings.catch_warnings(action="ignore"):
        try:
            few = read_split(settings, split := "trainval", settings.num_points, 2)
        except (FileNotFoundError, ValueError):
            few = read_split(settings, split := "test", settings.num_points, 2)
        return task.if_per_point(lambda: read_split(settings, split, settings.num_points)) or few
