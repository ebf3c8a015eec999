"""The whole method at a size that two CPU cores finish in minutes."""

from math import ceil
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from desenat_aug import ShapleyFilter, SpatialPerturb
from desenat_integrations._support.files import replacing
from desenat_integrations._support.text import printable
from desenat_integrations.benchmarks import PointCloudC
from desenat_integrations.data import fingerprint, save_npz
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.evaluation import evaluate
from desenat_integrations.report import draw_cloud, print_reports
from desenat_integrations.report.clouds import view_radius
from desenat_integrations.runs import load_model
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.runs.shapes import load_shapes, take_subset
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.training.stages import score, train
from desenat_integrations.workflows.reports import about_run, report_path

# Small batches give a short run more steps, and half the regions take half the time to score.
_BATCH_SIZE, _REGIONS = 16, 16
_PICTURED_SHARE = 0.7


def run_demo(data: Path | None, out: Path, count: int, epochs: int, **reading: Any) -> None:
    """Train three models at equal compute, print their accuracy, and draw `out/adversarial_view.png`."""
    test_count = ceil(count / 4)
    source = f"real shapes from {printable(data)}" if data else "synthetic shapes"
    if data is None:
        data = out / f"synthetic-{count}.npz"
        save_npz(data, train=synthetic_shapes(count, seed=0), test=synthetic_shapes(test_count, seed=1))
        reading = {"up": "y"} | reading
    # DesenAT-sD makes two passes a step, so the others get twice its epochs.
    recipe = {"data": str(data), "subset": count, "epochs": 2 * epochs, "batch_size": _BATCH_SIZE}
    common = recipe, reading, {"size": False}
    default = resolve_settings(*common)
    standard = resolve_settings(*common, {"method": "standard", "augment": "scale_shift"})
    paper = {"method": "desenat_sd", "augment": "scale_shift", "options": {"regions": _REGIONS}}
    robust = resolve_settings(*common, paper, {"epochs": epochs})
    shapes, test = load_shapes(standard), take_subset(load_shapes(standard, "test"), test_count)
    sets = PointCloudC.generate(test)
    scope = f"{len(shapes):,} training and {len(test):,} test shapes, {2 * epochs} passes, one seed"
    print(f"A demonstration on {source}: {scope}.", flush=True)

    # A folder for each dataset and length, so that any demo can follow any other.
    folder = out / f"{fingerprint(shapes.points, shapes.labels)[:8]}-{count}-shapes-{2 * epochs}-passes"
    baseline = train(standard, folder / "standard", progress=True)
    runs = [baseline, train(robust, folder / "desenat_sd", baseline=baseline.path, progress=True)]
    runs.append(train(default, folder / default.method, progress=True))
    reports = []
    for run in runs:
        model = load_model(run, device=accelerator_for().device)
        reports.append(evaluate(model, sets, name=run.settings.method, about=about_run(run), progress=True))
        reports[-1].save(report_path(run.path, reports[-1]))
    print()
    print_reports(reports, baseline=reports[0])

    picture, scores = out / "adversarial_view.png", score(robust, baseline.path)
    # The shape that the baseline is surest of: its scores add up to the most.
    _draw(picture, *(values[scores.sum(1).argmax()] for values in (shapes.points, scores)))
    print(f"These are {source} ({scope}): a demonstration, not a benchmark.")
    print(
        "Each model made as many passes, and desenat_sd needed the baseline's scores too. scan_damage, the "
        "default, learns every heading as well, which real scans need and this test does not."
    )
    print(f"A cloud's scores and its adversarial view: {printable(picture)}\nThe runs: {printable(folder)}")


def _draw(path: Path, cloud: Tensor, scores: Tensor) -> None:
    kept = ShapleyFilter(keep=_PICTURED_SHARE)(cloud[None], scores[None])
    view = SpatialPerturb()(kept, generator=torch.Generator().manual_seed(0))[0]
    radius = max(view_radius(cloud), view_radius(view))
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    dots = draw_cloud(left, cloud, scores, radius=radius, size=9)
    figure.colorbar(dots, ax=left, location="left", shrink=0.6, ticks=[], label="low to high")
    draw_cloud(middle, kept[0], radius=radius, size=9)
    draw_cloud(right, view, radius=radius, size=9)
    left.set_title("Shapley scores")
    middle.set_title(f"The top {1 - _PICTURED_SHARE:.0%} dropped")
    right.set_title("Warped: the adversarial view")
    with replacing(path) as partial:
        figure.savefig(partial, dpi=120)
