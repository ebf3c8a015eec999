"""Train each backbone briefly on real ModelNet40, on a CPU, to show that it learns.

python -m bench.learning DATA RESULTS.json [--into docs/backbones.md]

Backbones that RESULTS.json already holds are not trained again. Times are CPU time on one thread.
Each result has a validation accuracy, by which a setting is to be judged, and the test accuracy.
"""

import argparse
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

from bench.pages import markdown_table, replace_section
from desenat_integrations import create_model, load_dataset
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations._support.files import read_json, write_json
from desenat_integrations.evaluation import predict

# The classes of ModelNet10.
TEN_CLASSES = (
    "bathtub",
    "bed",
    "chair",
    "desk",
    "dresser",
    "monitor",
    "night_stand",
    "sofa",
    "table",
    "toilet",
)
BATCH = 16


class Setting(NamedTuple):
    classes: int
    points: int
    epochs: int
    most_shapes_a_class: int | None = None


SETTINGS = {
    "pointnet2_tiny": Setting(40, 512, 2),
    "pointnet": Setting(40, 256, 2),
    "pointnet2_ssg": Setting(10, 1024, 1, 200),
    "pointnet2_msg": Setting(10, 64, 1, 200),
    "pointmeta_s": Setting(10, 128, 1),
    "dgcnn": Setting(10, 64, 1),
    "apes_global": Setting(10, 64, 1, 200),
    "apes_local": Setting(10, 64, 1, 200),
}


def load(data, split, setting):
    dataset = load_dataset(data, split=split, num_points=setting.points)
    if setting.classes == len(dataset.classes):
        return dataset.points, dataset.labels
    wanted = torch.tensor([dataset.classes.index(name) for name in TEN_CLASSES])
    shapes, labels = (dataset.labels[:, None] == wanted).nonzero(as_tuple=True)
    return dataset.points[shapes], labels


def first_of_each_class(points, labels, count):
    kept = torch.cat([(labels == label).nonzero()[:count, 0] for label in labels.unique()])
    return points[kept], labels[kept]


def train(model, points, labels, epochs):
    steps = len(points) // BATCH
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=epochs * steps, pct_start=0.1)
    for _ in range(epochs):
        for batch in torch.randperm(len(points)).split(BATCH)[:steps]:
            optimiser.zero_grad()
            shuffled = points[batch][:, torch.randperm(points.shape[1])]
            F.cross_entropy(model(shuffled), labels[batch]).backward()
            optimiser.step()
            schedule.step()


def accuracy(model, points, labels):
    return (predict(model, points, batch_size=32) == labels).float().mean().item()


@torch.no_grad()
def seconds_a_cloud(model, points):
    model.eval()
    return min(timeit.repeat(lambda: model(points), timer=time.process_time, repeat=3, number=1)) / len(
        points
    )


def measure(name, data):
    setting = SETTINGS[name]
    points, labels = load(data, "fit", setting)
    if setting.most_shapes_a_class:
        points, labels = first_of_each_class(points, labels, setting.most_shapes_a_class)
    torch.manual_seed(0)
    model = create_model(name, setting.classes)
    started = time.process_time()
    train(model, points, labels, setting.epochs)
    return {
        "classes": setting.classes,
        "points": setting.points,
        "epochs": setting.epochs,
        "training_seconds": time.process_time() - started,
        "training_shapes": len(labels),
        "validation_accuracy": accuracy(model, *load(data, "val", setting)),
        "test_accuracy": accuracy(model, *load(data, "test", setting)),
        "seconds_a_cloud": seconds_a_cloud(model, load_dataset(data, "val", num_points=1024).points[:4]),
    }


def table(results):
    header = [
        "Backbone",
        "Classes",
        "Shapes",
        "Points",
        "Epochs",
        "Training",
        "Validation",
        "Test",
        "Inference",
    ]
    rows = [
        [
            f"`{name}`",
            *(f"{result[key]:,}" for key in ("classes", "training_shapes", "points", "epochs")),
            f"{result['training_seconds']:.0f} s",
            f"{result['validation_accuracy'] * 100:.1f} %",
            f"{result['test_accuracy'] * 100:.1f} %",
            f"{result['seconds_a_cloud'] * 1e3:.1f} ms",
        ]
        for name, result in results.items()
    ]
    return markdown_table(header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--into", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    results = read_json(arguments.results, "learning", 1) if arguments.results.exists() else {}
    for name in SETTINGS:
        if name not in results:
            results[name] = measure(name, arguments.data)
            write_json(arguments.results, "learning", 1, results)
            print(f"{name}: validation {results[name]['validation_accuracy']:.1%}", flush=True)
    print(table(results))
    if arguments.into:
        replace_section(arguments.into, "learning", table(results))


if __name__ == "__main__":
    main()
