"""Score a ModelNet40 classifier on real scans, among all its classes, and on CAD shapes at any heading.

python -m bench.real_scans RUN DATA [--split train]

DATA holds kitti_objects, dales_objects and modelnet40. Only the figures of the test split are stored.
"""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path

import torch

from bench.pages import RESULTS
from desenat_integrations import load_dataset, load_model

FILE = RESULTS / "real_scans.json"
SETS = {"KITTI": "kitti_objects/segmented", "KITTI, boxed": "kitti_objects/boxed", "DALES": "dales_objects"}
# A set, and a class that it shares with ModelNet40.
TESTS = {
    "KITTI cars": ("KITTI", "car"),
    "KITTI people": ("KITTI", "person"),
    "DALES cars": ("DALES", "car"),
    "KITTI cars, boxed": ("KITTI, boxed", "car"),
    "KITTI people, boxed": ("KITTI, boxed", "person"),
}
GROUP, GROUPS = 10, 1000


def read(model, folder, split, name="*"):
    """The z-up scans as `desenat predict --up z` prepares them, and their classes."""
    files, prepare = sorted(folder.glob(f"{name}/{split}/*.npy")), replace(model.preparation, up="z")
    return torch.stack([prepare(file) for file in files]), [file.parts[-3] for file in files]


@torch.no_grad()
def in_batches(function, points):
    return torch.cat([function(batch) for batch in points.split(64)])


def accuracy(model, points, labels):
    right = in_batches(model, points).argmax(1) == labels
    return {"accuracy": right.double().mean().item(), "scans": len(right)}


def at_any_heading(points):
    angles = math.tau * torch.rand(len(points), 1, generator=torch.Generator().manual_seed(0))
    (x, y, z), cos, sin = points.unbind(2), angles.cos(), angles.sin()
    return torch.stack([x * cos + z * sin, y, z * cos - x * sin], 2)


def upright_log_odds(model, points):
    """`(B, 6)`: with each of the six directions taken as up, the right one first."""
    x, y, z = points.unbind(2)
    rotated = (x, y, z), (x, -y, -z), (-y, x, z), (y, -x, z), (x, z, -y), (x, -z, y)
    return torch.stack([in_batches(model.upright_log_odds, torch.stack(each, 2)) for each in rotated], 1)


def vote(odds, size):
    """How often the log-odds of a random group of scans add up to the right direction."""
    groups = torch.rand(GROUPS, len(odds), generator=torch.Generator().manual_seed(0)).argsort(1)[:, :size]
    return (odds[groups].sum(1).argmax(1) == 0).double().mean().item()


def score(model, data, split):
    scans = {name: read(model, data / folder, split) for name, folder in SETS.items()}
    figures = {"accuracy": {}, "up": {}}
    for test, (name, kind) in TESTS.items():
        points, kinds = scans[name]
        chosen = points[torch.tensor([each == kind for each in kinds])]
        figures["accuracy"][test] = accuracy(model, chosen, model.classes.index(kind))
    shapes = load_dataset(data / "modelnet40", "test" if split == "test" else "val", normalize=True)
    figures["accuracy"]["CAD, any heading"] = accuracy(model, at_any_heading(shapes.points), shapes.labels)
    for name, (points, kinds) in scans.items() if getattr(model, "upright", None) else ():
        odds = upright_log_odds(model, points)
        by_class = {kind: odds[torch.tensor([each == kind for each in kinds])] for kind in sorted({*kinds})}
        figures["up"][name] = {
            "one": (odds.argmax(1) == 0).double().mean().item(),
            "ten": vote(odds, GROUP),
            "ten of a class": {kind: vote(own, GROUP) for kind, own in by_class.items()},
        }
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    arguments = parser.parse_args()
    figures = score(load_model(arguments.run), arguments.data, arguments.split)
    print(json.dumps(figures, indent=1))
    if arguments.split == "test":
        stored = json.loads(FILE.read_bytes()) if FILE.exists() else {}
        FILE.write_text(json.dumps(stored | {arguments.run: figures}, indent=1) + "\n", encoding="utf-8")
