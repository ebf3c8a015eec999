"""Train each backbone briefly on real ModelNet40, on a CPU, to show that it learns.

python -m bench.learning DATA RESULTS.json [--into docs/backbones.md]

Backbones that RESULTS.json already holds are not trained again.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F

from bench.pages import markdown_table, replace_section
from desenat_integrations import create_model, load_dataset
from desenat_integrations._files import read_json, write_json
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


SETTINGS = {
    "pointnet2_tiny": Setting(40, 1024, 2),
    "pointnet": Setting(40, 256, 2),
    "pointnet2_ssg": Setting(10, 128, 1),
    "pointnet2_msg": Setting(10, 64, 1),
    "pointmeta_s": Setting(10, 256, 1),
    "dgcnn": Setting(10, 128, 1),
    "apes_global": Setting(10, 128, 1),
    "apes_local": Setting(10, 128, 1),
}


def load(data, split, setting):
    dataset = load_dataset(data, split=split, num_points=setting.points)
    if setting.classes == len(dataset.classes):
        return dataset.points, dataset.labels
    wanted = torch.tensor([dataset.classes.index(name) for name in TEN_CLASSES])
    shapes, labels = (dataset.labels[:, None] == wanted).nonzero(as_tuple=True)
    return dataset.points[shapes], labels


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


def measure(name, data):
    setting = SETTINGS[name]
    training, (points, labels) = load(data, "train", setting), load(data, "test", setting)
    torch.manual_seed(0)
    model = create_model(name, setting.classes)
    started = time.process_time()
    train(model, *training, setting.epochs)
    trained = time.process_time()
    correct = predict(model, points, batch_size=32) == labels
    return setting._asdict() | {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "training_seconds": trained - started,
        "seconds_a_cloud": (time.process_time() - trained) / len(points),
        "accuracy": correct.float().mean().item(),
    }


def table(results):
    header = [
        "Backbone",
        "Parameters",
        "Classes",
        "Points",
        "Epochs",
        "Training",
        "Inference a cloud",
        "Accuracy",
    ]
    rows = [
        [
            f"`{name}`",
            *(f"{result[key]:,}" for key in ("parameters", *Setting._fields)),
            f"{result['training_seconds']:.0f} s",
            f"{result['seconds_a_cloud'] * 1e3:.1f} ms",
            f"{result['accuracy'] * 100:.1f} %",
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
    results = read_json(arguments.results, "learning", 1) if arguments.results.exists() else {}
    for name in SETTINGS:
        if name not in results:
            results[name] = measure(name, arguments.data)
            write_json(arguments.results, "learning", 1, results)
            print(name, results[name], flush=True)
    print(table(results))
    if arguments.into:
        replace_section(arguments.into, "learning", table(results))


if __name__ == "__main__":
    main()
