"""Recipes for a user's own scans, validated on whole held-out streets of KITTI objects' `train` folders.

python -m bench.streets KITTI_OBJECTS [RECIPE ...] [--epochs N] [--seed N]
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from bench.pages import RESULTS
from desenat_integrations import load_dataset, load_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.training import train
from desenat_integrations.training.recipes import resolve_settings

FOLDS = (("00", "09"), ("01", "05"))
CUTS = ("segmented", "boxed")
READING = {"up": "z", "normalize": True, "num_points": 1024}
RECIPES = {
    "any heading": {"method": "damage", "augment": "scale_shift", "options": {"kinds": ["yaw"], "chance": 1}},
    "scan_damage": {"method": "scan_damage"},
    "fewer views": {"method": "scan_damage", "options": {"chance": {"views": 0.2, "rings": 0.1}}},
    "more ground": {"method": "scan_damage", "options": {"chance": {"ground": 0.5, "neighbour": 0.3}}},
}


def hold_out(source, streets, target):
    """Copy `train`'s files into a dataset whose test split is `streets`. A name starts with its street."""
    for file in source.glob("*/train/*.npy"):
        copy = target / file.parts[-3] / ("test" if file.name.startswith(streets) else "train") / file.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


@torch.no_grad()
def validate(data, recipe, streets, epochs, seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for cut in CUTS:
            hold_out(data / cut, streets, folder / cut)
        common = {"data": str(folder / CUTS[0]), "model": "edgemax_s", "preset": "strong", **READING}
        settings = resolve_settings(common, RECIPES[recipe], {"epochs": epochs, "seed": seed})
        with torch.enable_grad():
            model = load_model(train(settings, folder / "run", cpu=True))
        row = {"recipe": recipe, "held_out": list(streets), "epochs": epochs, "seed": seed}
        for cut in CUTS:
            shapes = load_dataset(folder / cut, "test", **READING)
            answers = torch.cat([model(points).argmax(1) for points in shapes.points.split(64)])
            row |= {"scans": len(answers), cut: (answers == shapes.labels).double().mean().item()}
        return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES), metavar="RECIPE")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    keep_freed_memory()
    for recipe in arguments.recipes:
        for streets in FOLDS:
            row = validate(arguments.data, recipe, streets, arguments.epochs, arguments.seed)
            with (RESULTS / "streets.jsonl").open("a", encoding="utf-8") as file:
                print(json.dumps(row), file=file)
