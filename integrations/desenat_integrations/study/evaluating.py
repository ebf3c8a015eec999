"""A study's task of scoring one run."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from desenat_integrations.benchmarks.layout import MAX_BYTES
from desenat_integrations.evaluation import evaluate
from desenat_integrations.runs import Settings, open_run
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.study.plan import Evaluation, Study
from desenat_integrations.study.results import Result
from desenat_integrations.workflows.reports import about_run, report_path
from desenat_integrations.workflows.sets import generated_sets, stored_sets


def evaluate_run(
    study: Study,
    folder: Path,
    evaluation: Evaluation,
    source: Path,
    path: Path,
    known: dict[str, Any],
    cpu: bool,
    progress: bool,
) -> None:
    """Evaluate a run on the data or files at `source`. Its report goes into it, and the result to `path`."""
    started, run, request = time.perf_counter(), open_run(folder), known["request"]
    model = evaluation.load(run, accelerator_for(cpu=cpu).device)
    # A defence may draw, and its result must not depend on what this worker did before.
    torch.manual_seed(run.settings.seed)
    if (seed := request["shapes"]["benchmark_seed"]) is None:
        limit, about = max(MAX_BYTES, run.settings.max_bytes), about_run(run, source)
        sets = stored_sets(run, evaluation.kind, source, up_is_stated=False, max_bytes=limit)
    else:
        shapes: dict[str, Any] = {"split": study.split, "subset": study.test_subset, "seed": seed}
        sets = generated_sets(run, evaluation.kind, source, protocol=evaluation.protocol, **shapes)
        about = about_run(run)
    report = evaluate(model, sets, name=known["row"], about=about, progress=progress, **evaluation.options)
    report.save(report_path(run.path, report))
    Result(
        **known | {"request": request | {"settings": without_path(run.settings)}},
        **{name: getattr(report, name) for name in ("clean", "moa", "accuracy", "saliency", "class_means")},
        **{name: getattr(run, name) for name in ("track", "hardware", "versions")},
        test_time=evaluation.test_time,
        test=str(report.conditions),
        # Without the note on test-time changes, which a table gives once for all its rows.
        notes=replace(report, test_time=()).notes,
        official_mce=report.mce,
        seconds=run.seconds() | {"evaluation": time.perf_counter() - started},
    ).save(path)
    torch.cuda.empty_cache()


def without_path(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.stored().items() if name not in ("data", "cache")}
