"""Scoring one model on clean and corrupted clouds."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from desenat_integrations._support.files import PathLike
from desenat_integrations.analysis.measures import pruning_curve
from desenat_integrations.benchmarks import corrupt
from desenat_integrations.data import PointDataset, fingerprint
from desenat_integrations.data.signatures import are_among
from desenat_integrations.runs import Run, load_model, open_run
from desenat_integrations.runs.shapes import take_subset
from desenat_integrations.scores import attribute, scores_path
from desenat_integrations.scores.scoring import weights_fingerprint

# The paper's three kinds, from the benchmark that does not also rescale the shape.
CORRUPTIONS = ("pointcloud_c/rotate", "pointcloud_c/jitter", "pointcloud_c/dropout_local")


@dataclass(frozen=True, eq=False)
class Analysis:
    """One model's Shapley values on one set of clouds.

    Attributes:
        name: the model's.
        condition: `"clean"`, or a corruption and its severity.
        shapes: the clouds as the model saw them.
        scores: `(S, N)`.
        pruned: the accuracy left after dropping 0, 10, ..., 50 % of the points, highest scores first.
        pruned_at_random: the same for random points.
    """

    name: str
    condition: str
    shapes: PointDataset
    scores: Tensor
    pruned: list[float]
    pruned_at_random: list[float]


def analyse(
    model: nn.Module,
    dataset: PointDataset,
    *,
    name: str = "model",
    corruptions: Sequence[str] = CORRUPTIONS,
    severity: int = 5,
    permutations: int = 16,
    seed: int = 0,
    cache: PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Analysis]:
    """Score a dataset as it is and under each corruption. Join several models' lists to compare them.

    Args:
        seed: fixes the corruptions, the permutations and the random pruning, alike for every model.
        cache: a folder, such as the model's run, in whose `scores` the values are kept for the next call.
        options: the other arguments of `desenat_integrations.scores.attribute`.
    """
    if isinstance(corruptions, str):
        raise TypeError(f"corruptions must be a list of names, such as [{corruptions!r}]")
    sets = {"clean": dataset}
    for corruption in corruptions:
        points = corrupt(
            dataset.points,
            corruption,
            severity,
            seed=seed,
            num_points=dataset.points.shape[1],
            meshes=dataset.meshes,
        )
        sets[f"{corruption} {severity}"] = PointDataset(points, dataset.labels, dataset.classes)
    options |= {"permutations": permutations, "seed": seed}
    analyses, weights = [], weights_fingerprint(model)[:8]
    with TemporaryDirectory() if cache is None else nullcontext(cache) as folder:
        for condition, shapes in sets.items():
            clouds = shapes.points, shapes.labels
            path = scores_path(folder, f"analysis-{weights}-{fingerprint(*clouds)[:8]}", **options)
            scores = attribute(model, shapes, path, progress=progress, **options).clone()
            chance = torch.rand(scores.shape, generator=torch.Generator().manual_seed(seed))
            curves = pruning_curve(model, *clouds, scores), pruning_curve(model, *clouds, chance)
            analyses.append(Analysis(name, condition, shapes, scores, *curves))
    return analyses


def analyse_runs(
    paths: Sequence[Path], clouds: int, data: Path | None = None, **reading: Any
) -> list[Analysis]:
    """Analyse each run on so many of its test clouds, on a GPU if there is one."""
    runs = {path.resolve(): open_run(path).reading_as(reading) for path in paths}
    for run in runs.values():
        run.task.check_classifier(f"analysing {run}")
    sets = [take_subset(_unseen(run, run.shapes_for("test", data)), clouds) for run in runs.values()]
    unique_names = len({home.name for home in runs}) == len(runs)
    analyses = []
    for (home, run), shapes in zip(runs.items(), sets, strict=True):
        model = load_model(run, device="cuda" if torch.cuda.is_available() else "cpu")
        name = home.name if unique_names else str(run.path)
        analyses += analyse(model, shapes, name=name, cache=run.path, progress=True)
    return analyses


def _unseen(run: Run, shapes: PointDataset) -> PointDataset:
    seen = are_among(shapes.signatures(), run.seen_shapes()) & (not shapes.published)
    if seen.all():
        raise ValueError(
            f"{run} was trained on all {len(seen):,} of the test shapes: give others with --data"
        )
    return shapes.select((~seen).nonzero()[0].tolist())
