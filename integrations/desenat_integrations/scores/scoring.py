"""A dataset's score file, whose header says what it belongs to. A kill loses one batch of it."""

import hashlib
import inspect
import sys
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from filelock import FileLock
from torch import Tensor, nn

from desenat_aug import shapley_values
from desenat_integrations._support.files import PathLike, undamaged
from desenat_integrations._support.names import check_name
from desenat_integrations._support.progress import with_progress
from desenat_integrations._support.tensors import read_tensors, tensor_bytes, write_tensors
from desenat_integrations.data import PointDataset, fingerprint
from desenat_integrations.inference import default_batch_size, rank_among, without_ddp
from desenat_integrations.tasks import task_of
from desenat_kernels.checks import check_count

_DEFAULTS = {
    name: inspect.signature(shapley_values).parameters[name].default
    for name in ("regions", "permutations", "payoff", "removal", "turn", "shortcut", "empty_payoff")
}
_OTHER = {
    "data": "other points or labels, or the same in another order",
    "model": "a model with other weights",
}


def attribute(
    model: nn.Module,
    dataset: PointDataset,
    path: PathLike,
    *,
    seed: int = 0,
    batch_size: int | None = None,
    progress: bool = False,
    distributed: bool = False,
    **options: Any,
) -> Tensor:
    """Store the Shapley values of a dataset at `path`, on the model's device, and return them as `(S, N)`.

    A finished file is read back, and an unfinished one is continued. One made from other data, weights,
    seed or options is refused. A second process that wants the same file waits for the first. A model
    with `category_parts`, as a loaded part model has, is told the categories and scored on the `parts`.

    Args:
        seed: with the batch size, it fixes the permutations.
        batch_size: clouds in one call of the model; by default 32 on a CPU and 256 on a GPU.
        distributed: share the clouds among the ranks of `torch.distributed`, which must all see `path`.
        options: `regions`, `permutations`, `payoff`, `removal`, `turn`, `shortcut` and `empty_payoff` of
            `shapley_values`. The file records them, so none may be a tensor or a function.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be an nn.Module, whose weights the file records, got {type(model).__name__}"
        )
    if batch_size is not None:
        check_count("batch_size", batch_size)
    model = without_ddp(model)
    path, options = Path(path), _with_defaults(options)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name the score file, such as scores.safetensors in it")
    data = fingerprint(dataset.points, dataset.labels)
    targets = (task := task_of(model)).targets(dataset)
    origin = {"data": data, "model": weights_fingerprint(model), "seed": seed, **options}
    rank, ranks = rank_among(distributed)
    barrier = dist.barrier if ranks > 1 else lambda: None

    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.with_name(f"{path.name}.parts")
    with FileLock(path.with_name(f".{path.name}.lock")) if rank == 0 and not path.exists() else nullcontext():
        barrier()
        if path.exists():
            return _read_for(path, origin)["scores"]
        missing = torch.ones(len(dataset), dtype=torch.bool)
        for part in _parts(folder):
            missing[_read_for(part, origin)["rows"]] = False
        barrier()

        weight = next(model.parameters(), dataset.points)
        batch_size = batch_size or default_batch_size(weight.device)
        batches = [rows for rows in missing.nonzero()[:, 0].split(batch_size) if len(rows)][rank::ranks]
        if progress and rank == 0 and not missing.all():
            print(f"Continuing after {int((~missing).sum()):,} of {len(missing):,} clouds", file=sys.stderr)
        for rows in with_progress(batches, "Scoring", show=progress and rank == 0):
            started, first = time.perf_counter(), int(rows[0])
            stream = np.random.SeedSequence([seed % 2**64, first]).generate_state(1)
            scores = shapley_values(
                model,
                dataset.points[rows].to(weight),
                targets[rows].to(weight.device),
                point_labels=targets.dim() == 2,
                inputs=task.inputs(dataset.labels[rows].to(weight.device)),
                batch_size=batch_size,
                generator=torch.Generator().manual_seed(int(stream[0])),
                **options,
            )
            if not scores.isfinite().all():
                raise ValueError(f"the model gave NaN or infinity on part of a cloud from number {first} on")
            tensors = {"rows": rows.clone(), "scores": scores.float().cpu()}
            seconds = (time.perf_counter() - started) / ranks
            write_tensors(folder / f"{first}.safetensors", "scores", tensors, origin=origin, seconds=seconds)
        barrier()
        if rank == 0:
            _join(folder, path, origin, dataset.points.shape[:2])
        barrier()
    return _read_for(path, origin)["scores"]


def scores_path(run: PathLike, split: str, *, seed: int = 0, **options: Any) -> Path:
    """Where a run keeps its model's scores for a split: the name holds whatever differs from the defaults.

    >>> scores_path("run", "train", seed=1, regions=32, permutations=8).name
    'train-seed=1-permutations=8.safetensors'
    """
    options.pop("batch_size", None)
    chosen, usual = {"seed": seed, **_with_defaults(options)}, {"seed": 0, **_DEFAULTS}
    unusual = "".join(f"-{name}={value}" for name, value in chosen.items() if value != usual[name])
    return Path(run) / "scores" / f"{split}{unusual}.safetensors"


def _with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        check_name("option", name, _DEFAULTS)
        if not isinstance(value, int | float | str | None):
            raise TypeError(
                f"a score file cannot record {name} as a {type(value).__name__}: call shapley_values"
            )
    return {**_DEFAULTS, **options}


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.safetensors"))


def _join(folder: Path, path: Path, origin: Mapping[str, Any], shape: torch.Size) -> None:
    scores, parts, found = torch.empty(shape), _parts(folder), 0
    for part in parts:
        tensors = _read_for(part, origin)
        scores[tensors["rows"]] = tensors["scores"]
        found += len(tensors["rows"])
    if found != len(scores):
        raise ValueError(f"{folder} holds {found} of {len(scores)} clouds: every rank must see this folder")
    write_tensors(path, "scores", {"scores": scores}, origin=origin, seconds=sum(map(scoring_seconds, parts)))
    if parts:
        rmtree(folder)


def load_scores(path: PathLike, dataset: PointDataset) -> Tensor:
    """Read the `(S, N)` scores that `attribute` stored for exactly this dataset. Any other is refused."""
    return _read_for(Path(path), {"data": fingerprint(dataset.points, dataset.labels)})["scores"]


def scoring_seconds(path: PathLike) -> float:
    """How long the stored scores took, over every start of the job."""
    return _read(Path(path))[2]


def weights_fingerprint(model: nn.Module) -> str:
    """A SHA-256 of the weights without their names, which wrappers change."""
    digest = hashlib.sha256()
    for weight in model.state_dict().values():
        if isinstance(weight, Tensor) and weight.numel():
            digest.update(tensor_bytes(weight))
    return digest.hexdigest()


def _read_for(path: Path, origin: Mapping[str, Any]) -> dict[str, Tensor]:
    """Read a score file, whose origin must agree with every entry of `origin`."""
    tensors, stored, _ = _read(path)
    for key, wanted in origin.items():
        if stored.get(key) != wanted:
            other = _OTHER.get(key, f"{key}={stored.get(key)!r}, not {wanted!r}")
            raise ValueError(f"{path} holds scores for {other}. Score into another file, or delete it.")
    return tensors


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any], float]:
    if not path.is_file():
        raise FileNotFoundError(
            f"no finished score file at {path}: `desenat attribute` writes or finishes one"
        )
    tensors, entries = read_tensors(path, "scores")
    with undamaged(path):
        return tensors | {"scores": tensors["scores"]}, dict(entries["origin"]), float(entries["seconds"])
