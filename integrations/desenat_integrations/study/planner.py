"""From a study to the tasks that are still to do."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from desenat_integrations._support.names import check_name
from desenat_integrations.benchmarks import Benchmark, find_benchmark
from desenat_integrations.data import PointDataset
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.runs.folder import RECORD, begun_run
from desenat_integrations.runs.pretrained_models import weights_digest
from desenat_integrations.runs.settings import differences, essentials
from desenat_integrations.runs.shapes import open_shapes, read_split, shapes_fingerprint
from desenat_integrations.study.evaluating import evaluate_run, without_path
from desenat_integrations.study.plan import Evaluation, Study, Trial, file_name
from desenat_integrations.study.pool import Task
from desenat_integrations.study.results import read_result
from desenat_integrations.training.methods import find_method
from desenat_integrations.training.methods.adversarial import ESTIMATOR
from desenat_integrations.training.methods.base import pick
from desenat_integrations.training.recipes import baseline_settings
from desenat_integrations.training.stages import score, train
from desenat_integrations.workflows.sets import benchmark_source, usual_protocol

# In epochs of standard training. Only the order of tasks depends on them.
_SCORING_COST, _EVALUATION_COST = 10, 1


@dataclass
class Planner:
    """Makes each task once, however many rows need it.

    `files` maps a benchmark's name to a folder to evaluate on, in place of generated sets.
    """

    study: Study
    out: Path
    results: Path
    files: Mapping[str, Path] = field(default_factory=dict)
    jobs: int = 1
    cpu: bool = False

    def __post_init__(self) -> None:
        used = sorted({each.benchmark for trial in self.study.trials for each in trial.evaluations})
        for benchmark, folder in self.files.items():
            check_name("benchmark of this study", benchmark, used)
            find_benchmark(benchmark).check_exists(folder, "leave out --files to generate the sets")
            if self.study.split != "test" or self.study.test_subset:
                raise ValueError(
                    "--files holds a whole test set, so it goes with neither val nor test_subset"
                )
        # Every row reads the data alike, but may train on a subset.
        self._reading = reading = replace(self.study.trials[0].settings, subset=None)
        tested = read_split(reading, self.study.split, reading.num_points, subset=self.study.test_subset)
        self._trained, self._tested = (
            shapes_fingerprint(part)[:16] for part in (open_shapes(reading), tested)
        )
        self._sets = {name: self._identify_sets(name, tested) for name in used}
        self._protocol = usual_protocol(reading, self.study.split)
        self._records = sorted((self.out / "runs").glob(f"*/{RECORD}"))
        self._tasks: dict[str, Task] = {}
        # A release may replace a pretrained model's weights, and a user may train a run again.
        starts = {trial.settings.init for trial in self.study.trials}
        self._initial = {init: init and weights_digest(open_run(init).weights_path) for init in starts}
        # Bars and lines from several workers would overwrite one another.
        self._how = {"cpu": self.cpu, "progress": self.jobs == 1}
        # A row and a baseline may be one run, and then the row says how it is executed.
        self._rows = {self._folder(trial.settings): trial.settings for trial in self.study.trials}

    def plan(self) -> tuple[list[Task], dict[str, str]]:
        """The tasks that lead to missing results, and why any stored result is not the one asked for."""
        conflicts = {}
        for trial in self.study.trials:
            for given in trial.evaluations:
                usual = "official" if given.benchmark in self.files else self._protocol
                evaluation = replace(given, protocol=given.protocol or usual)
                path = self.results / f"{trial.name}.{evaluation.name}.json"
                request = self._request(trial, evaluation)
                if not path.exists():
                    self._evaluation(trial, evaluation, request, path)
                    continue
                stored = read_result(path).request
                found = [differences(stored[part], request[part]) for part in request if part in stored]
                if difference := "; ".join(filter(None, found)):
                    conflicts[path.stem] = (
                        f"{path} is of another run or other sets: {difference}. "
                        "Delete it, rename the row, or choose another --results."
                    )
        return list(self._tasks.values()), conflicts

    def _identify_sets(self, name: str, tested: PointDataset) -> dict[str, Any]:
        """What tells one benchmark's sets from all others."""
        kind, seed = find_benchmark(name), self.study.benchmark_seed
        sets = {
            "scored_split": self.study.split,
            "benchmark_seed": seed,
            "training_fingerprint": self._trained,
            "generator": 1,
        }
        if name in self.files:
            return sets | {
                "benchmark_seed": None,
                "scored_fingerprint": _files_digest(kind, self.files[name]),
            }
        if kind.random_subset:
            tested = benchmark_source(self._reading, kind, self.study.split, self.study.test_subset)
        version = kind.generator_version(tested, self._reading.num_points)
        return sets | {"scored_fingerprint": self._tested, "generator": version}

    def _request(self, trial: Trial, evaluation: Evaluation) -> dict[str, dict[str, Any]]:
        return {
            "settings": without_path(trial.settings),
            "evaluation": evaluation.stored() | {"saliency": evaluation.saliency or None},
            "shapes": self._sets[evaluation.benchmark],
            "init": {"weights": self._initial[trial.settings.init]},
        }

    def _evaluation(self, trial: Trial, evaluation: Evaluation, request: dict[str, Any], path: Path) -> None:
        result = {"row": trial.row, "position": trial.position, "request": request, "jobs": self.jobs}
        source = self.files.get(evaluation.benchmark) or Path(trial.settings.data)
        job = partial(
            evaluate_run, self.study, self._folder(trial.settings), evaluation, source, path, result
        )
        needs = self._training(trial.settings)
        # Urgent, because weights may not outlast the machine, and a result does.
        self._add(
            Task(f"evaluate {path.stem}", partial(job, **self._how), _EVALUATION_COST, needs, urgent=True)
        )

    def _training(self, settings: Settings) -> list[Task]:
        folder = self._folder(settings)
        settings = self._rows.get(folder, settings)
        if (begun := begun_run(folder)) and begun.finished:
            return []
        baseline, needs = None, []
        if standard := baseline_settings(settings):
            baseline = self._folder(standard)
            estimator = ", ".join(
                f"{key}={value}" for key, value in pick(settings.options, ESTIMATOR).items()
            )
            scoring = partial(score, settings, baseline, **self._how)
            needs = self._add(
                Task(f"score {baseline.name} ({estimator})", scoring, _SCORING_COST, self._training(standard))
            )
        job = partial(train, settings, folder, baseline=baseline, **self._how)
        cost = settings.epochs * find_method(settings.method).cost
        return self._add(Task(f"train {folder.name}", job, cost, needs))

    def _folder(self, settings: Settings) -> Path:
        """Named after what it holds, so that equal runs are one run, also across studies."""
        wanted, initial = essentials(settings.stored()), self._initial[settings.init]
        name = f"{file_name(settings.model)}.{settings.method}.seed{settings.seed}"
        # A folder's name may be from a release with other settings.
        for record in (record for record in self._records if record.parent.name.startswith(f"{name}.")):
            with suppress(ValueError):
                run = open_run(record.parent)
                if essentials(run.settings.stored()) == wanted and run.fingerprint.startswith(self._trained):
                    copy = run.initial()
                    if (copy and weights_digest(copy.weights_path)) == initial:
                        return run.path
        return self.out / "runs" / f"{name}.{_digest([wanted, self._trained, *filter(None, [initial])])}"

    def _add(self, task: Task) -> list[Task]:
        return [self._tasks.setdefault(task.name, task)]


def _files_digest(benchmark: type[Benchmark], folder: Path) -> str:
    """Of what a folder's sets hold, wherever it lies."""
    digest = hashlib.sha256()
    for name in benchmark.set_names():
        if (path := folder / benchmark.layout.file_name(*name)).exists():
            for values in benchmark.read_file(path):
                digest.update(b"" if values is None else np.ascontiguousarray(values).data)
    return digest.hexdigest()[:16]


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]
