"""Accuracy on real scans, as a report gives it and as a deployed model has it.

The loader shuffles, pads and thins each scan to 1,024 points. A scanner does none of that.

python -m bench.deployment DALES_OBJECTS bench/results/deployment.json
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch

from desenat_integrations import PointCloudC, evaluate, load_model
from desenat_integrations.data.clouds import z_up_to_y_up
from desenat_integrations.runs import Settings
from desenat_integrations.training import train


def as_scanned(file):
    """Every point in the file's order, in the unit ball."""
    xyz = np.load(file).astype(np.float64)
    xyz -= xyz.mean(0)
    return torch.from_numpy(z_up_to_y_up(xyz / np.linalg.norm(xyz, axis=1).max())).float()


@torch.no_grad()
def measure(data, backbone, seed):
    settings = Settings(data=str(data), model=backbone, method="damage", seed=seed, up="z", preset="strong")
    with tempfile.TemporaryDirectory() as folder, torch.enable_grad():
        run = train(settings, folder, cpu=True)
        model = load_model(run)
    report = evaluate(model, PointCloudC.generate(run.load_data("test"), seed=0))
    right = [
        model(as_scanned(file)[None]).argmax().item() == label
        for label, name in enumerate(run.classes)
        for file in sorted((data / name / "test").iterdir())
    ]
    figures = {"shapes": len(right), "reported": report.clean, "deployed": sum(right) / len(right)}
    return {"model": backbone, "seed": seed, **figures, "hardware": run.hardware, "versions": run.versions}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    arguments = parser.parse_args()
    rows = [
        measure(arguments.data, name, seed) for name in ("edgemax_s", "pointnet2_tiny") for seed in range(3)
    ]
    arguments.results.write_text(json.dumps(rows, indent=1) + "\n", encoding="utf-8")
