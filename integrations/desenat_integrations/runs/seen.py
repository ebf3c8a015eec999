"""The shapes that a run's weights were trained on, so that they are never scored on them."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.data.signatures import WIDTH
from desenat_integrations.runs.shapes import Shapes, shapes_fingerprint

if TYPE_CHECKING:
    from desenat_integrations.runs.folder import Run

SEEN = "seen.safetensors"


def remember(run: "Run", shapes: Shapes, initial: "Run | None") -> None:
    """Store the signatures of the training shapes, with those that the initial run had seen."""
    own = shapes.signatures().flatten(0, 1)
    known = own if initial is None else torch.cat([own, initial.seen_shapes()])
    write_tensors(_path(run), "seen", {"signatures": known.unique(dim=0)})


def seen_by(run: "Run") -> Tensor:
    """`(M, WIDTH)` signatures. A run that has stored none gets them from its data, if that is unchanged."""
    if _path(run).exists():
        return read_tensors(_path(run), "seen")[0]["signatures"].float()
    earlier = [initial.seen_shapes() for initial in filter(None, [run.initial()])]
    with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
        if shapes_fingerprint(shapes := run.load_data()) == run.fingerprint:
            return torch.cat([shapes.signatures().flatten(0, 1), *earlier])
    warnings.warn(
        f"{run} has no record of its training shapes, and {run.settings.data} no longer holds them, "
        "so they cannot be left out of a test",
        stacklevel=2,
    )
    return torch.cat([torch.empty(0, WIDTH), *earlier])


def _path(run: "Run") -> Path:
    return run.weights_path.with_name(SEEN)
