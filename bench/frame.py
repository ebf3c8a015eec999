"""What stray points and missing returns cost a pretrained model, through `desenat predict`.

python -m bench.frame MODELNET40
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from bench.pages import RESULTS
from desenat_integrations import load_dataset
from desenat_integrations.cli import app
from desenat_integrations.runs.machine import versions

MODEL = "pretrained:modelnet40-open"
# The shape stands eight radii from the scanner.
PLACE = np.array([8.0, 0, 0])


def with_strays(scan, count, nearest, farthest, random):
    directions = random.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    strays = PLACE + directions * random.uniform(nearest, farthest, (count, 1))
    return np.insert(scan, random.integers(len(scan), size=count), strays, axis=0)


FAULTS = {
    "clean": lambda scan, random: scan,
    "one stray at 5 radii": lambda scan, random: with_strays(scan, 1, 5, 5, random),
    "5 % strays at 1.2 to 6 radii": lambda scan, random: with_strays(scan, 54, 1.2, 6, random),
    "a third of the rows at 0,0,0": lambda scan, random: np.insert(scan, np.arange(0, 1024, 2), 0, axis=0),
}


def accuracy(folder, truth, *flags):
    lines = CliRunner().invoke(app, ["predict", MODEL, str(folder), *flags], catch_exceptions=False).stdout
    return float(
        np.mean([line.split("\t")[1] == name for line, name in zip(lines.splitlines(), truth, strict=True)])
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    test = load_dataset(parser.parse_args().data, "test")
    truth, random, figures = [test.classes[label] for label in test.labels], np.random.default_rng(0), {}
    for name, fault in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            for row, shape in enumerate(test.points.numpy()):
                np.save(Path(folder, f"{row:04}.npy"), fault(shape + PLACE, random))
            figures[name] = {
                "default": accuracy(folder, truth, "--up", "y"),
                "no_drop_strays": accuracy(folder, truth, "--up", "y", "--no-drop-strays"),
            }
        print(name, figures[name], flush=True)
    record = {"model": MODEL, "shapes": len(truth), "accuracy": figures, "versions": versions()}
    (RESULTS / "frame.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
