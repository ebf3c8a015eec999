"""Put a finished run into the package in half precision, or score one that is there.

python -m bench.pretrained ship NAME RUN
python -m bench.pretrained score NAME DATA
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from bench.pages import RESULTS
from desenat_integrations import ModelNet40C, PointCloudC, ShapeNetC, evaluate, load_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations._support.files import read_json, write_json
from desenat_integrations._support.tensors import write_tensors
from desenat_integrations.runs import open_run
from desenat_integrations.runs.folder import RECORD, SEEN
from desenat_integrations.runs.pretrained_models import FOLDER, PREFIX
from desenat_integrations.runs.shapes import read_split
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.workflows.sets import generated_sets

SAMPLE = 80


def ship(name, folder):
    run, target = open_run(folder), FOLDER / name
    record = read_json(folder / RECORD, "run")
    for key in ("data", "init"):
        if (path := record["settings"][key]) and not path.startswith(PREFIX):
            record["settings"][key] = Path(path).name
    target.mkdir(parents=True, exist_ok=True)
    write_json(target / RECORD, "run", record)
    save_weights(open_run(PREFIX + name), load_model(run).half(), run.seconds(), run.temperature())
    write_tensors(target / SEEN, "seen", {"signatures": run.seen_shapes().half().unique(dim=0)})


def on_sample(name, data):
    """What a test can recompute in seconds."""
    run = open_run(PREFIX + name)
    shapes = read_split(replace(run.settings, data=str(data)), "test", run.settings.num_points, subset=SAMPLE)
    benchmark = ShapeNetC if run.category_parts else PointCloudC
    report = evaluate(load_model(run), benchmark.generate(shapes, seed=0))
    return {"clean": report.clean, "moa": report.moa}


def score(name, data):
    run = open_run(PREFIX + name)
    tests = [(ShapeNetC, False)] if run.category_parts else [(PointCloudC, True), (ModelNet40C, False)]
    figures = {"track": run.track, "sample": on_sample(name, data), "tests": {}}
    for benchmark, unforeseen in tests:
        sets = generated_sets(run, benchmark, data, viewpoint=unforeseen)
        report = evaluate(load_model(run), sets, saliency=unforeseen, batch_size=128)
        figures["tests"][report.conditions.benchmark] = {
            "shapes": len(report.labels),
            **{key: getattr(report, key) for key in ("clean", "moa", "class_means", "accuracy", "saliency")},
        }
    path = RESULTS / "pretrained" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(figures, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["ship", "score"])
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    {"ship": ship, "score": score}[arguments.job](arguments.name, arguments.folder)
