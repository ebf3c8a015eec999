"""Evaluating a run or a checkpoint, as `desenat evaluate` and a study do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks import Benchmark, find_benchmark
from desenat_integrations.benchmarks.layout import MAX_BYTES
from desenat_integrations.defences import DEFENCES
from desenat_integrations.evaluation import Report, evaluate
from desenat_integrations.evaluation.evaluator import check_test
from desenat_integrations.options.commands import SetOptions, VariantOptions
from desenat_integrations.runs import Run, Settings, load_model
from desenat_integrations.tasks import Task
from desenat_integrations.workflows.checkpoints import Checkpoint
from desenat_integrations.workflows.reports import about_run
from desenat_integrations.workflows.sets import (
    count_shapes,
    generate_sets,
    generated_sets,
    narrowed,
    stored_sets,
)

# Mistakes in the page's gallery. Explaining one takes as many passes as scoring seven shapes.
_EXPLAINED, _EXPLAINED_OF_SUBSET = 12, 3


@dataclass(frozen=True, init=False)
class Variant(VariantOptions):
    """`defence` and `model_options` are changes at test time. Without a `protocol`, the data decides."""

    benchmark: str

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        check_test(task := self.kind.task, self.protocol, self.saliency)
        if self.defence is not None:
            task.check_classifier("a defence")
            check_name("defence", self.defence, DEFENCES)
            _, *options = signature(DEFENCES[self.defence]).parameters
            for option in self.defence_options:
                check_name(f"{self.defence} option", option, options)
        elif self.defence_options:
            raise ValueError("a defence's options have no effect without a defence")

    @property
    def kind(self) -> type[Benchmark]:
        return find_benchmark(self.benchmark)

    @property
    def test_time(self) -> list[str]:
        """The changes, in words for a table."""
        changes = _describe(self.model_options)
        if self.defence is not None:
            arguments = ", ".join(_describe(self.defence_options))
            changes.append(f"{self.defence} ({arguments})" if arguments else self.defence)
        return changes

    def check_task(self, task: Task, who: object) -> None:
        if (own := self.kind.task.name) != task.name:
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


def evaluate_source(
    source: Run | Checkpoint,
    variant: Variant,
    chosen: SetOptions,
    reading: Mapping[str, Any],
    device: torch.device,
    **how: Any,
) -> Report:
    """What `desenat evaluate` reports. `reading` holds the user's reading options, and `how` `evaluate`'s."""
    kind, files, subset = variant.kind, chosen.files, chosen.subset
    generating: dict[str, Any] = {
        "protocol": variant.protocol,
        "seed": chosen.seed or 0,
        "viewpoint": chosen.viewpoint,
    }
    opening = {"partial": chosen.partial, "max_bytes": reading.get("max_bytes", MAX_BYTES)}
    if isinstance(source, Run):
        model, data = variant.load(source), files or chosen.data or source.data_path()
        if not (files or chosen.data or data.exists()):
            raise FileNotFoundError(
                f"{source} was trained on {data}, which is gone: say where it is with --data"
            )
        settings, name, about = source.settings_for(data), source.path.resolve().name, about_run(source, data)
        if files:
            sets = stored_sets(source, kind, files, up_is_stated="up" in reading, **opening)
        else:
            sets = generated_sets(source, kind, data, subset=subset, **generating)
    else:
        data = files or chosen.data or Path()
        settings = Settings(data=data, task=kind.task.name, **{"num_points": kind.usual_points, **reading})
        sets = kind(files, **opening) if files else generate_sets(settings, kind, subset=subset, **generating)
        source = replace(source, model_options=source.model_options | variant.model_options)
        model, sets = source.for_sets(sets, device, None if files else settings)
        model, name, about = variant.defend(model), source.weights.name, source.about(data)
        # Many models draw in eval mode too, as where farthest-point sampling starts.
        torch.manual_seed(0)
    whole = count_shapes(settings) if subset and not files else len(sets.labels)
    how |= {"name": name, "about": about, "explain": _EXPLAINED_OF_SUBSET if subset else _EXPLAINED}
    sets = narrowed(sets, subset, chosen.corruptions)
    report = evaluate(
        model, sets, device=device, distributed=True, keep_seen=chosen.keep_seen, **how | variant.options
    )
    is_partial = subset and subset < whole
    return replace(report, conditions=replace(report.conditions, subset_of=whole)) if is_partial else report


def _describe(options: Mapping[str, Any]) -> list[str]:
    return [name if value is True else f"{name}={value}" for name, value in options.items()]
