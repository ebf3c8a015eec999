"""The paper's method with scanner damage and clutter in its view, beside `scan_damage` at equal compute.

python -m bench.paper_on_scans DATA --out FOLDER [--tune] [--precision bf16]

DATA holds kitti_objects and modelnet40. --tune scores the variants of the method on held-out KITTI streets.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

from torch import nn

from bench import streets
from bench.pages import RESULTS
from desenat_aug import DesenAT, GraphSelfDistillLoss, RandomDamage, ShapleyFilter, SpatialPerturb
from desenat_integrations import ModelNet40C, PointCloudC, evaluate, load_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.runs import Settings
from desenat_integrations.training import train
from desenat_integrations.training.methods.scan_damage import ScanDamage
from desenat_integrations.workflows.sets import generated_sets

FILE = RESULTS / "paper_on_scans.jsonl"
CLUTTER = {"clumps": 0.15, "scatter": 0.2}
HELD_OUT = ("00", "09")
# One pass a step gets these epochs, and two passes get half as many.
EPOCHS = {"KITTI": 30, "ModelNet40": 6}
TEST_SHAPES = 400
VARIANTS = {
    "as published": {},
    "no warp": {"warp": False},
    "no warp, a fixed teacher": {"warp": False, "alpha": 0.5, "temperature": 2.0, "detach_clean": True},
}
CHOSEN = VARIANTS["no warp, a fixed teacher"]
ARMS = {
    "scan_damage": None,
    "desenat_online": CHOSEN,
    "random points dropped": CHOSEN | {"drop": "random"},
    "no distillation": CHOSEN | {"alpha": 0.0},
}


class View(nn.Module):
    def __init__(self, scan, warp):
        super().__init__()
        self.scan, self.warp = scan, SpatialPerturb() if warp else nn.Identity()

    def forward(self, points):
        return self.scan(self.warp(points))[0]


class OnlineOnScans(ScanDamage, name="online_on_scans", track="open"):
    """`desenat_online`, with a clean view at any heading, and a second view that is scanned too."""

    defaults = ScanDamage.defaults | {"drop": "highest", "warp": True}
    defaults |= {"alpha": 1.0, "temperature": 1.0, "detach_clean": False}

    def __init__(self, model, job, options):
        super().__init__(model, job, options)
        loss = {name: options[name] for name in ("alpha", "temperature", "detach_clean")}
        self.heading = RandomDamage({"yaw": 1.0, "stretch": 0.7}, kinds={"yaw": 180, "stretch": 1.3})
        self.step = DesenAT(
            model,
            filter=ShapleyFilter(drop=options["drop"], mode="repeat"),
            perturb=View(self._scanned, options["warp"]),
            loss=GraphSelfDistillLoss(label_smoothing=job.label_smoothing, **loss),
            scorer="online",
        )

    def forward(self, batch):
        return self.step(self.heading(batch.points), batch.labels).loss


def trained(name, data, options, seed, out, precision):
    """The run, and the processor's seconds for it."""
    settings = Settings(
        data=data,
        method="scan_damage" if options is None else "online_on_scans",
        options={"chance": CLUTTER} | (options or {}),
        epochs=EPOCHS[name] // (1 if options is None else 2),
        precision=precision,
        seed=seed,
    )
    start = time.process_time()
    return train(settings, out, cpu=True), time.process_time() - start


def on_streets(run, data):
    return {cut: streets.score(run, data / cut)["accuracy"] for cut in streets.CUTS}


def on_benchmarks(run):
    sets = [generated_sets(run, benchmark, subset=TEST_SHAPES) for benchmark in (PointCloudC, ModelNet40C)]
    first, second = (evaluate(load_model(run), each, batch_size=128) for each in sets)
    return {"clean": first.clean, "pointcloud_c": first.moa, "modelnet40_c": second.moa}


def record(**row):
    with FILE.open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)


def tune(kitti, out, precision):
    for cut in streets.CUTS:
        streets.hold_out(kitti / cut, HELD_OUT, out / "data" / cut)
    for arm, options in ({"scan_damage": None} | VARIANTS).items():
        data = out / "data" / streets.CUTS[0]
        run, seconds = trained("KITTI", data, options, 0, out / "tune" / arm, precision)
        figures = on_streets(run, out / "data")
        record(data="held-out streets", arm=arm, seed=0, precision=precision, seconds=seconds, **figures)


def compare(kitti, modelnet, out, precision):
    """Rows that the file has are not made again."""
    rows = map(json.loads, FILE.read_bytes().splitlines() if FILE.exists() else ())
    done = {(row["seed"], row["data"], row["arm"]) for row in rows}
    for name, seed, arm in product(EPOCHS, range(3), ARMS):
        if (seed, name, arm) not in done:
            data = kitti / streets.CUTS[0] if name == "KITTI" else modelnet
            run, seconds = trained(name, data, ARMS[arm], seed, out / f"{name} {arm} {seed}", precision)
            figures = on_streets(run, kitti) if name == "KITTI" else on_benchmarks(run)
            record(data=name, arm=arm, seed=seed, precision=precision, seconds=seconds, **figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--precision", default="fp32", help="bf16 is quicker where the processor has it")
    given = parser.parse_args()
    keep_freed_memory()
    if given.tune:
        tune(given.data / "kitti_objects", given.out, given.precision)
    else:
        compare(given.data / "kitti_objects", given.data / "modelnet40", given.out, given.precision)
