"""What streaming from disk costs. Each check exits with 1 if it misses its target.

python -m bench.streaming memory            a million shapes; needs 25 GB in the temporary folder
python -m bench.streaming epoch MODELNET40  streamed epochs beside resident ones
"""

import argparse
import io
import os
import resource
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import torch

from desenat_integrations import create_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs import Settings
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.runs.shapes import open_shapes
from desenat_integrations.training import train
from desenat_integrations.training.methods import METHODS, Job
from desenat_integrations.training.methods.standard import Standard
from desenat_integrations.training.stepper import Stepper

MOST_BYTES, MOST_RATIO = 2e9, 1.15
BLOCK = 1000


def write_archive(path, count):
    """An `.npz` that repeats one block of synthetic shapes, without holding more than that block."""
    block = synthetic_shapes(BLOCK)
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, *block.points.shape[1:])}
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("train_points.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for first in range(0, count, BLOCK):
                member.write(block.points[: count - first].numpy().tobytes())
        np.save(labels := io.BytesIO(), np.resize(block.labels.numpy(), count))
        archive.writestr("train_labels.npy", labels.getvalue())


def train_briefly(data, steps):
    """In a new process, write the cache and train. Return the losses, and the process's peak in bytes."""
    losses = []

    class Brief(Standard, name="brief"):
        def forward(self, batch):
            if len(losses) == steps:
                raise KeyboardInterrupt
            loss = super().forward(batch)
            losses.append(loss.item())
            return loss

    keep_freed_memory()
    folder = data.parent
    settings = Settings(data=str(data), method="brief", normalize=False, stream=True, cache=str(folder))
    with suppress(KeyboardInterrupt):
        train(settings, folder / "run", cpu=True)
    return losses, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def memory(shapes, steps):
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
        write_archive(data := Path(folder, "shapes.npz"), shapes)
        print(f"{shapes:,} shapes of 1,024 points: {data.stat().st_size / 1e9:.1f} GB", flush=True)
        losses, peak = process.submit(train_briefly, data, steps).result()
    first, last = np.mean(losses[:10]), np.mean(losses[-10:])
    print(f"{len(losses)} steps of pointnet2_tiny; loss {first:.2f} to {last:.2f}")
    print(f"peak resident memory, with the writing of the cache: {peak / 1e9:.2f} GB")
    return len(losses) == steps and peak <= MOST_BYTES


def stepper_for(settings):
    shapes, accelerator, size = open_shapes(settings), accelerator_for(cpu=True), settings.batch_size
    steps = settings.epochs * (len(shapes) // size)
    job = Job(
        len(shapes.classes), len(shapes), (size, 1024, 3), settings.epochs, steps, 0.0, accelerator.device
    )
    torch.manual_seed(0)
    method = METHODS["standard"](create_model(settings.model, job.classes), job, {})
    return Stepper(method, shapes, None, settings, accelerator)


def clocks():
    """The wall clock, and the CPU time of this process and of its workers that have ended."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def time_steps(stepper, steps):
    order, started = torch.randperm(len(stepper.targets)), clocks()
    stepper.start_epoch(order)
    for _ in range(steps):
        stepper.step()
    # This ends the workers, whose time is counted only then.
    stepper.start_epoch(order)
    return clocks() - started


def epoch(data, rounds, subset, workers):
    """Whole epochs, by turns. The cache is written before, and so lies in the system's page cache."""
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as cache:
        usual = {"data": data, "method": "standard", "subset": subset, "cache": cache, "epochs": rounds + 1}
        steppers = {
            "resident": stepper_for(Settings(**usual)),
            "streamed": stepper_for(Settings(**usual, stream=True, workers=workers)),
        }
        for stepper in steppers.values():
            time_steps(stepper, 2)
        times = np.array([[time_steps(s, len(s.batches)) for s in steppers.values()] for _ in range(rounds)])
    print(f"pointnet2_tiny, {len(stepper.targets):,} shapes, {torch.get_num_threads()} thread(s)")
    ratios = np.median(times / times[:, :1], axis=0)
    for place, name in enumerate(steppers):
        wall, cpu = (median(times[:, place, clock]) for clock in range(2))
        print(f"{name}: {wall:.1f} s ({ratios[place, 0]:.3f}×), CPU {cpu:.1f} s ({ratios[place, 1]:.3f}×)")
    return ratios.max() <= MOST_RATIO


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    checks = parser.add_subparsers(required=True)
    (command := checks.add_parser("memory")).set_defaults(check=memory)
    command.add_argument("--shapes", type=int, default=1_000_000)
    command.add_argument("--steps", type=int, default=200)
    (command := checks.add_parser("epoch")).set_defaults(check=epoch)
    command.add_argument("data")
    command.add_argument("--rounds", type=int, default=2)
    command.add_argument("--subset", type=int)
    command.add_argument("--workers", type=int)
    arguments = vars(parser.parse_args())
    sys.exit(not arguments.pop("check")(**arguments))
