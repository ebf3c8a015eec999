"""Classifying files with a run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from desenat_integrations.data.loading import load_file
from desenat_integrations.evaluation import predict
from desenat_integrations.runs import Run, load_model
from desenat_integrations.runs.other_data import check_suits
from desenat_integrations.tasks import CLASSIFICATION, NO_ANSWER


def classify_files(
    run: Run, files: Sequence[Path], *, z_up: bool | None = None, **options: Any
) -> list[str | None]:
    """Each file's class, or None where the logits hold NaN. `options` are those of `predict`."""
    if run.settings.task != CLASSIFICATION.name:
        raise ValueError(
            f"{run} labels {run.settings.task}, and predict gives classes: call it with load_model"
        )
    numbers = predict(load_model(run), clouds_for(run, files, z_up=z_up), **options)
    return [None if number == NO_ANSWER else run.classes[number] for number in numbers.tolist()]


def clouds_for(run: Run, files: Sequence[Path], *, z_up: bool | None = None) -> Tensor:
    """Files of one shape each, read as in training. A model of xyz alone ignores further columns."""
    options = run.preparation if z_up is None else replace(run.preparation, z_up=z_up)
    clouds = [load_file(file, options) for file in files]
    for file, cloud in zip(files, clouds, strict=True):
        check_suits(run, file, cloud.shape[1], ())
    return torch.stack(clouds)
