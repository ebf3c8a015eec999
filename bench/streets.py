"""Train on KITTI objects, and score through `desenat predict`'s path on other streets.

python -m bench.streets KITTI_OBJECTS RECIPE --out FOLDER [--seed N] [--hold-out 00,09]

With --hold-out those streets of `train` are scored, for choosing a recipe. Without it `test` is.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

from bench.pages import RESULTS
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.runs import Settings
from desenat_integrations.training import train
from desenat_integrations.workflows.predicting import Trained
from desenat_integrations.workflows.scan_files import classify_files

FILE = RESULTS / "streets.jsonl"
CUTS = ("segmented", "boxed")
_ANY_HEADING = {"method": "damage", "augment": "scale_shift", "options": {"kinds": ["yaw"], "chance": 1}}
RECIPES = {
    "default": {},
    "fine-tuned": {"init": "pretrained:modelnet40-scans"},
    "no size": {"size": False},
    "any heading": _ANY_HEADING,
    "any heading, no size": _ANY_HEADING | {"size": False},
}
_BINS = 15


def hold_out(source, streets, target):
    """Copy `train`'s files into a dataset whose test split is `streets`. A name starts with its street."""
    for file in source.glob("*/train/*.npy"):
        copy = target / file.parts[-3] / ("test" if file.name.startswith(streets) else "train") / file.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def calibration_error(confidence, right):
    """The expected calibration error (Guo et al., 2017), over bins of equal width."""
    bins = np.ceil(np.asarray(confidence) * _BINS).astype(int)
    return float(np.abs(np.bincount(bins, np.subtract(confidence, right))).sum() / len(bins))


def score(run, folder):
    files = sorted(folder.glob("*/test/*.npy"))
    answers = list(classify_files(Trained.of(run), files, 1))
    right = [answer["class"] == file.parts[-3] for answer, file in zip(answers, files, strict=True)]
    confidence = [answer["probabilities"][answer["class"]] for answer in answers]
    return {"scans": len(files), "accuracy": np.mean(right), "ece": calibration_error(confidence, right)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recipe", choices=list(RECIPES))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hold-out", default="")
    given = parser.parse_args()
    keep_freed_memory()
    data = given.out / "data" if given.hold_out else given.data
    for cut in CUTS if given.hold_out else ():
        hold_out(given.data / cut, tuple(given.hold_out.split(",")), data / cut)
    settings = Settings(data=data / CUTS[0], seed=given.seed, **RECIPES[given.recipe])
    run = train(settings, given.out / "run", cpu=True, progress=True)
    row = {"recipe": given.recipe, "streets": given.hold_out or "test", "seed": given.seed}
    row |= {"epochs": run.settings.epochs} | {cut: score(run, data / cut) for cut in CUTS}
    with FILE.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)
