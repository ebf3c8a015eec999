"""Compare settings of each defence on the validation split, to choose its defaults.

python -m bench.defences RUN DATA RESULTS.json

RUN must be trained on the "fit" split. Settings that RESULTS.json already holds are not scored again.
"""

import argparse
from pathlib import Path

import torch

from desenat_integrations import PointCloudC, PointDataset, load_dataset, load_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations._support.files import read_json, write_json
from desenat_integrations.defences import AverageViews, Refocus, RemoveOutliers
from desenat_integrations.evaluation import predict

SHAPES = 400
SETTINGS = [
    (RemoveOutliers, {"neighbours": 2, "deviations": 1.1}),
    (RemoveOutliers, {"neighbours": 2, "deviations": 2.0}),
    (RemoveOutliers, {"neighbours": 2, "deviations": 2.5}),
    (RemoveOutliers, {"neighbours": 2, "deviations": 3.0}),
    (RemoveOutliers, {"neighbours": 8, "deviations": 2.0}),
    (Refocus, {"keep": 0.99, "influence": "pooling"}),
    (Refocus, {"keep": 0.98, "influence": "pooling"}),
    (Refocus, {"keep": 0.95, "influence": "pooling"}),
    (Refocus, {"keep": "adaptive", "influence": "pooling"}),
    (Refocus, {"keep": 0.95, "influence": "gradient"}),
    (AverageViews, {"patches": 4, "patch_keep": 0.9, "subsets": 0}),
    (AverageViews, {"patches": 2, "patch_keep": 0.9, "subsets": 4, "subset_keep": 0.75}),
    (AverageViews, {"patches": 0, "subsets": 4, "subset_keep": 0.85}),
    (AverageViews, {"patches": 0, "subsets": 4, "subset_keep": 0.75}),
    (AverageViews, {"patches": 0, "subsets": 4, "subset_keep": 0.5}),
]


def validation_sets(data):
    """The labels, and one set a corruption, in which the severity cycles from shape to shape."""
    split = load_dataset(data, split="val")
    chosen = torch.randperm(len(split.labels), generator=torch.Generator().manual_seed(0))[:SHAPES]
    benchmark = PointCloudC.generate(PointDataset(split.points[chosen], split.labels[chosen], split.classes))
    sets = {}
    for name, severity in benchmark.sets:
        shapes = torch.arange(SHAPES) if name == "clean" else torch.arange(severity - 1, SHAPES, 5)
        sets.setdefault(name, []).append((shapes, benchmark.load(name, severity)[shapes]))
    return benchmark.labels, sets


def hits(model, labels, sets):
    """`(sets, shapes)`: 1 where the model is right. The clean set comes first."""
    right = torch.zeros(len(sets), len(labels))
    for row, parts in zip(right, sets.values(), strict=True):
        for shapes, points in parts:
            row[shapes] = (predict(model, points) == labels[shapes]).float()
    return right


def figures(right, undefended, names):
    gain = (right - undefended)[1:].mean(0)
    return {
        "accuracy": {name: round(row.mean().item(), 4) for name, row in zip(names, right, strict=True)},
        "gain": round(gain.mean().item(), 4),
        "standard_error": round(gain.std().item() / len(gain) ** 0.5, 4),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    keep_freed_memory()
    known = read_json(arguments.results, "defences") if arguments.results.exists() else {}
    model, (labels, sets) = load_model(arguments.run), validation_sets(arguments.data)
    undefended = hits(model, labels, sets)
    results = {"none": figures(undefended, undefended, sets)}
    if known.get("none", results["none"]) != results["none"]:
        parser.error(f"{arguments.results} was measured on another model or other data")
    for defence, options in SETTINGS:
        name = f"{defence.__name__}({', '.join(f'{key}={value!r}' for key, value in options.items())})"
        results[name] = known.get(name) or figures(
            hits(defence(model, **options), labels, sets), undefended, sets
        )
        write_json(arguments.results, "defences", known | results)
        print(name, results[name], flush=True)


if __name__ == "__main__":
    main()
