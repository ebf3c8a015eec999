"""What a study's workers do besides training."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from desenat_integrations.benchmarks import Benchmark, find_benchmark, write_benchmark
from desenat_integrations.benchmarks.layout import MAX_BYTES
from desenat_integrations.data import PointDataset
from desenat_integrations.evaluation import evaluate
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.study.plan import Evaluation, Study, Trial
from desenat_integrations.study.results import Result
from desenat_integrations.workflows.reports import about_run, report_path
from desenat_integrations.workflows.sets import (
    benchmark_source,
    check_prepared_alike,
    generated_sets,
    suit_to,
)


def source_shapes(study: Study, benchmark: type[Benchmark]) -> PointDataset:
    return benchmark_source(reading(study), benchmark, study.split, study.test_subset)


def reading(study: Study) -> Settings:
    """Settings that read all of the study's data, as each of its rows does."""
    return replace(study.trials[0].settings, subset=None)


def generate(study: Study, benchmark: str, folder: Path) -> None:
    kind, num_points = find_benchmark(benchmark), reading(study).num_points
    shapes = source_shapes(study, kind)
    # Several studies may share a folder, so one waits for another.
    write_benchmark(shapes, kind, folder, seed=study.benchmark_seed, num_points=num_points, wait=True)


def evaluate_run(
    study: Study,
    trial: Trial,
    evaluation: Evaluation,
    *,
    run_folder: Path,
    files: Path | None,
    request: dict[str, dict[str, Any]],
    result: Path,
    jobs: int,
    cpu: bool,
    progress: bool,
) -> None:
    """Evaluate a finished run. Its full report goes into the run, and the small result to `result`."""
    started = time.perf_counter()
    run = open_run(run_folder)
    model = evaluation.load(run, accelerator_for(cpu=cpu).device)
    # A defence may draw, and its result must not depend on what this worker did before.
    torch.manual_seed(run.settings.seed)
    kind = find_benchmark(evaluation.benchmark)
    if files is None:
        options: dict[str, Any] = {
            "split": study.split,
            "subset": study.test_subset,
            "seed": study.benchmark_seed,
        }
        sets = generated_sets(run, kind, Path(trial.settings.data), protocol=evaluation.protocol, **options)
    else:
        check_prepared_alike(run, files, up_is_stated=False)
        sets = suit_to(run, kind(files, max_bytes=max(MAX_BYTES, trial.settings.max_bytes)), files)
    about = about_run(run, None if request["shapes"]["benchmark_seed"] is not None else files)
    report = evaluate(model, sets, name=trial.row, about=about, progress=progress, **evaluation.options)
    report.save(report_path(run.path, report))
    Result(
        row=trial.row,
        position=trial.position,
        request=request | {"settings": without_path(run.settings)},
        test_time=evaluation.test_time,
        test=str(report.conditions),
        # Without the note on test-time changes, which a table gives once for all its rows.
        notes=replace(report, test_time=()).notes,
        clean=report.clean,
        moa=report.moa,
        official_mce=report.mce,
        accuracy=report.accuracy,
        saliency=report.saliency,
        class_means=report.class_means,
        track=about["track"],
        seconds=run.seconds() | {"evaluation": time.perf_counter() - started},
        hardware=run.hardware,
        jobs=jobs,
        versions=run.versions,
    ).save(result)
    torch.cuda.empty_cache()


def without_path(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.stored().items() if name not in ("data", "cache")}
