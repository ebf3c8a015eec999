"""Running a model over a benchmark."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from desenat_aug.inference import Model
from desenat_integrations._support.clouds import with_coordinates
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations.benchmarks import CLEAN, Benchmark, SetName
from desenat_integrations.benchmarks.deployed import DEPLOYED
from desenat_integrations.corruptions.steps import OFFICIAL_POINTS, scaled
from desenat_integrations.data import fingerprint
from desenat_integrations.evaluation.conditions import Conditions
from desenat_integrations.evaluation.inputs import as_model_takes
from desenat_integrations.evaluation.mistakes import most_confident
from desenat_integrations.evaluation.report import Report
from desenat_integrations.evaluation.saliency import DROPPED, drop_salient
from desenat_integrations.inference import Device, Predictor, predictor
from desenat_integrations.tasks import NO_ANSWER, Task
from desenat_kernels.checks import check_count
from desenat_kernels.clouds import to_unit_ball

# Enough for a picture, and for every point of an official cloud.
_EXAMPLE_POINTS = 2048


def evaluate(
    model: Model,
    benchmark: Benchmark,
    *,
    protocol: str | None = None,
    batch_size: int | None = None,
    device: Device = None,
    progress: bool = False,
    distributed: bool = False,
    name: str | None = None,
    test_time: Sequence[str] = (),
    saliency: bool = False,
    about: Mapping[str, str] | None = None,
    explain: int = 0,
    keep_seen: bool = False,
) -> Report:
    """Evaluate a model on every set of a benchmark, with one set in memory at a time.

    A plain function is refused if two equal calls give different answers.

    Args:
        model: maps `(B, N, 3+F)` points to `(B, C)` logits, for any N. A module runs in eval mode and is
            left as it was. For a benchmark of parts it maps points and `(B,)` categories to `(B, P, N)`.
        benchmark: the sets of a `PointCloudC`, a `ModelNet40C`, a `ShapeNetC` or your own `Benchmark`.
        protocol: by default the sets' own. `"official"` feeds every point as stored. `"paper"` does as
            the DesenAT release does: it fits each cloud to the unit ball and keeps the first 1,024 points,
            which drops all added points.
            A report of parts has both forms of mIoU, and `"paconv"` makes mIoU over all parts the main one.
        batch_size: clouds a model call, halved while the GPU runs out of memory. Default: 32 on a CPU,
            256 elsewhere.
        device: where to run. Default: where the model is.
        progress: show a bar on a terminal.
        distributed: share the shapes among the ranks of `torch.distributed`. Every rank must call this with
            the same weights, buffers and data, and gets the whole report.
        name: of the model in the report. Default: its class's or function's.
        test_time: names of changes made to the model after training, such as a defence.
        saliency: also drop the 100 and 200 most salient of every 1,024 clean points, which takes 20 backward
            passes a batch. The model must be differentiable.
        about: facts for the HTML page, such as `{"dataset": ..., "method": ..., "backbone": ...}`.
        explain: for the page's gallery, keep so many of a classifier's most confident mistakes on the clean
            set, with their Shapley values. Each takes about 250 forward passes.
        keep_seen: score the shapes that a model from `load_model` was trained on too. They are always
            counted, and a published test set is always scored whole.

    Example:
        >>> import torch
        >>> from desenat_integrations import PointCloudC
        >>> from desenat_integrations.data.synthetic import synthetic_shapes
        >>> shapes = synthetic_shapes(20, num_points=64)
        >>> guess = lambda points: torch.zeros(len(points), len(shapes.classes))
        >>> report = evaluate(guess, PointCloudC.generate(shapes, seed=0))
        >>> len(report.accuracy["jitter"]), report.mce
        (5, None)
    """
    if not isinstance(benchmark, Benchmark):
        raise TypeError(
            "benchmark must be a Benchmark's sets, such as PointCloudC(folder) or "
            f"PointCloudC.generate(dataset), got {type(benchmark).__name__}"
        )
    protocol = protocol or benchmark.protocol
    check_test(benchmark.task, protocol, saliency)
    if explain:
        check_count("explain", explain)
    if (protocol == DEPLOYED) != (benchmark.protocol == DEPLOYED):
        raise ValueError(
            f"the {DEPLOYED} protocol corrupts scans before they are prepared, so it goes with the sets that "
            "`desenat evaluate` makes from --data, and they go with no other"
        )
    if saliency and CLEAN not in benchmark.sets:
        raise ValueError("saliency drops points from the clean set, which these files lack")
    sets, seen = as_model_takes(model, benchmark, keep_seen, device)
    task, labels = sets.task.given(sets.category_parts, protocol), sets.labels
    pictured = {corruption: (corruption, severity) for corruption, severity in sets.sets}.values()
    predictions: dict[SetName, np.ndarray] = {}
    point_counts, examples, example_parts, other_scores, explained = {}, {}, {}, {}, {}
    probabilities, mistaken = None, {}
    with predictor(model, task, batch_size, device, distributed) as run:
        for key in with_progress(sets.sets, sets.name, show=progress):
            points, parts = sets.load_with_parts(*key)
            point_counts[key] = total = points.shape[1]
            if not predictions:
                # Models with and without the size as an input take the same test.
                digest = fingerprint(points[..., :-1] if sets.has_sizes else points, labels, parts)
            points = _as_in_paper(points) if protocol == "paper" else points
            truth = task.truth(parts, f"the set {key}")
            predicted, beside = run.outcomes(points, labels, parts).T.numpy().copy()
            if not predictions:
                task.check_labels(labels, run.classes)
                if (predicted == NO_ANSWER).all():
                    raise ValueError(f"the model's logits hold NaN for every cloud of the set {key[0]}")
            predictions[key] = predicted.astype(task.dtype)
            if task.other_form:
                other_scores[key] = beside
            if key == CLEAN and task.class_answers(predictions):
                rows = most_confident(labels.numpy(), predictions[key], beside, explain)
                probabilities, mistaken = beside, {row: points[row].to("cpu", copy=True) for row in rows}
            if key in pictured:
                examples[key] = _example(points[0, :, :3])
                if truth is not None:
                    answered = run(points[:1], labels[:1])[0]
                    example_parts[key] = _example(torch.stack([truth[0, : len(answered)].cpu(), answered], 1))
            if saliency and key == CLEAN:
                like = labels.new_empty(len(labels), len(DROPPED))
                answers = run.map(partial(_worst_case, run), like, points, labels)
                for (test, count), column in zip(DROPPED.items(), answers.unbind(-1), strict=True):
                    predictions[test, 0], point_counts[test, 0] = column.numpy(), total - scaled(count, total)
            # Or the next set would be loaded beside this one.
            del points, parts, truth
        # Last, so that a model that draws random numbers scores the same with and without this.
        for row, cloud in with_progress(list(mistaken.items()), "Explaining", show=progress):
            values = run.explain(cloud, int(predictions[CLEAN][row]), [int(labels[row])])
            explained[row] = _example(torch.cat([cloud[:, :3], values[:, None]], 1))
    conditions = Conditions(
        benchmark=benchmark.name,
        origin=benchmark.origin,
        seed=benchmark.seed,
        protocol=protocol,
        shapes=len(labels),
        num_points=point_counts.get(CLEAN),
        fingerprint=task.fingerprint(digest),
        generator=benchmark.generator,
        definition=benchmark.definition(),
    )
    return Report(
        name=getattr(model, "__name__", type(model).__name__) if name is None else name,
        conditions=conditions,
        labels=labels.numpy().copy(),
        predictions=predictions,
        point_counts=point_counts,
        test_time=(test_time,) if isinstance(test_time, str) else tuple(test_time),
        classes=sets.classes,
        examples=examples,
        example_parts=example_parts,
        files=tuple(sets.files or ()),
        seen=seen,
        seen_scored=len(labels) == len(benchmark.labels) and seen > 0,
        probabilities=probabilities,
        other_scores=other_scores,
        explained=explained,
        about={str(key): str(value) for key, value in (about or {}).items()},
    )


def check_test(task: Task, protocol: str | None, saliency: bool) -> None:
    if protocol is not None:
        check_name("protocol", protocol, (*task.protocols, DEPLOYED))
    if saliency:
        task.check_classifier("saliency")


def _worst_case(run: Predictor, points: Tensor, labels: Tensor) -> Tensor:
    logits = partial(run.logits, labels=labels)
    clouds = drop_salient(logits, points, labels)
    return torch.stack([run.task.predictions(logits(cloud)) for cloud in clouds], -1)


def _as_in_paper(points: Tensor) -> Tensor:
    """Centre and scale by all the points, outliers included, and only then cut."""
    return with_coordinates(points[:, :OFFICIAL_POINTS], to_unit_ball(points[..., :3])[:, :OFFICIAL_POINTS])


def _example(cloud: Tensor) -> np.ndarray:
    stride = math.ceil(len(cloud) / _EXAMPLE_POINTS)
    return cloud[::stride].cpu().numpy().copy()
