"""The trainer's step. As a program, it takes one for each line of its input.

It uses only what release 0448c8f has too, so that `test_training.py` can run it on either source.
"""

import sys

import torch

from desenat_integrations import create_model
from desenat_integrations._support.allocator import keep_freed_memory
from desenat_integrations.data.synthetic import synthetic_shapes
from desenat_integrations.runs.ranks import accelerator_for
from desenat_integrations.training.methods import METHODS, Job
from desenat_integrations.training.recipes import resolve_settings
from desenat_integrations.training.stepper import Stepper

SHAPES = 384


def trainer_step(**given):
    """The step of `desenat train` with these settings. Any scores are already stored."""
    keep_freed_memory()
    settings, shapes = resolve_settings({"data": "unread"} | given), synthetic_shapes(SHAPES)
    accelerator, batch = accelerator_for(cpu=True), settings.batch_size
    job = Job(40, SHAPES, (batch, 1024, 3), 1000, 1000 * (SHAPES // batch), 0.2, accelerator.device)
    method = METHODS[settings.method](create_model(settings.model), job, settings.options)
    scores = torch.rand(SHAPES, 1024) if "scores" in settings.options else None
    stepper = Stepper(method, shapes, scores, settings, accelerator)
    stepper.start_epoch(torch.randperm(SHAPES))
    return stepper.step


if __name__ == "__main__":
    step = trainer_step(model="edgemax_s", method="damage", optimizer="muon", batch_size=32)
    for _ in sys.stdin:
        step()
        print(flush=True)
