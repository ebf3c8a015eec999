"""Evaluating a run, as `desenat evaluate` and a study do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import torch
from torch import nn

from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks import find_benchmark
from desenat_integrations.defences import DEFENCES
from desenat_integrations.evaluation.evaluator import check_test
from desenat_integrations.options.declaring import check_type
from desenat_integrations.runs import Run, load_model
from desenat_integrations.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One way of evaluating a run. `defence` and `model_options` are changes made at test time.

    Without a `protocol`, the data decides between the official and the deployed one.
    """

    benchmark: str
    protocol: str | None = None
    saliency: bool = False
    defence: str | None = None
    defence_options: dict[str, Any] = field(default_factory=dict)
    model_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        task = find_benchmark(self.benchmark).task
        check_type("saliency", self.saliency, bool)
        check_test(task, self.protocol, self.saliency)
        check_type("defence_options", self.defence_options, dict)
        check_type("model_options", self.model_options, dict)
        if self.defence is not None:
            task.check_classifier("a defence")
            check_name("defence", self.defence, DEFENCES)
            _, *options = signature(DEFENCES[self.defence]).parameters
            for option in self.defence_options:
                check_name(f"{self.defence} option", option, options)
        elif self.defence_options:
            raise ValueError("a defence's options have no effect without a defence")

    @property
    def test_time(self) -> list[str]:
        """The changes, in words for a table."""
        changes = _describe(self.model_options)
        if self.defence is not None:
            arguments = ", ".join(_describe(self.defence_options))
            changes.append(f"{self.defence} ({arguments})" if arguments else self.defence)
        return changes

    def check_task(self, task: Task, who: object) -> None:
        if (own := find_benchmark(self.benchmark).task.name) != task.name:
            raise ValueError(
                f"{who} is for {task.name}, and {self.benchmark} scores {own}: "
                f"choose the benchmark {task.benchmarks[0]} (--benchmark)"
            )

    def load(self, run: Run, device: str | torch.device = "cpu") -> nn.Module:
        """The run's model, with the changes made."""
        self.check_task(run.task, run)
        return self.defend(load_model(run, device=device, **self.model_options))

    def defend(self, model: nn.Module) -> nn.Module:
        if self.defence is None:
            return model
        try:
            return DEFENCES[self.defence](model, **self.defence_options)
        except TypeError as error:
            raise ValueError(f"{self.defence}: {error}") from error

    @property
    def options(self) -> dict[str, Any]:
        """The arguments for `evaluate`."""
        return {"protocol": self.protocol, "saliency": self.saliency, "test_time": self.test_time}


def _describe(options: Mapping[str, Any]) -> list[str]:
    return [name if value is True else f"{name}={value}" for name, value in options.items()]
