"""Score a ModelNet40 classifier on real scans, among all its classes, and on CAD shapes at any heading.

python -m bench.real_scans RUN DATA [--split train]

DATA holds kitti_objects, dales_objects and modelnet40. Only the figures of the test split are stored.
"""

import argparse
import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import torch

from bench.pages import RESULTS
from bench.streets import calibration_error
from desenat_integrations import load_dataset, load_model
from desenat_integrations.data.clouds import rotate_upright
from desenat_integrations.options.reading import ROTATIONS
from desenat_integrations.runs.upright import possible_axes, upright_log_odds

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
    confidence, answers = in_batches(model, points).softmax(1).max(1)
    right = (answers == labels).numpy()
    return {
        "accuracy": right.mean(),
        "scans": len(right),
        "ece": calibration_error(confidence.numpy(), right),
    }


def at_any_heading(points):
    angles = math.tau * torch.rand(len(points), 1, generator=torch.Generator().manual_seed(0))
    (x, y, z), cos, sin = points.unbind(2), angles.cos(), angles.sin()
    return torch.stack([x * cos + z * sin, y, z * cos - x * sin], 2)


def found_axis(model, points, up):
    """How often `--up auto` is right about ten random scans, if `up` is up in their files."""
    odds = in_batches(partial(upright_log_odds, model), rotate_upright(points, up))
    groups = torch.rand(GROUPS, len(odds), generator=torch.Generator().manual_seed(0)).argsort(1)[:, :GROUP]
    return mean(possible_axes(odds[group])[0] == up for group in groups)


def score(model, data, split):
    scans = {name: read(model, data / folder, split) for name, folder in SETS.items()}
    figures = {"accuracy": {}, "up": {}}
    for test, (name, kind) in TESTS.items():
        points, kinds = scans[name]
        chosen = points[torch.tensor([each == kind for each in kinds])]
        figures["accuracy"][test] = accuracy(model, chosen, model.classes.index(kind))
    shapes = load_dataset(data / "modelnet40", "test" if split == "test" else "val", normalize=True)
    figures["accuracy"]["CAD, any heading"] = accuracy(model, at_any_heading(shapes.points), shapes.labels)
    for name, (points, _) in scans.items() if getattr(model, "upright", None) else ():
        figures["up"][name] = {up: found_axis(model, points, up) for up in ROTATIONS}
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
