"""The run folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from desenat_aug.inference import eval_mode
from desenat_integrations._support.files import (
    PathLike,
    check_format,
    parse_json,
    read_json,
    undamaged,
    write_json,
    write_text,
)
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.data import PointDataset
from desenat_integrations.data.shapes import FIRST_SUFFIXES
from desenat_integrations.models import create_model
from desenat_integrations.runs.settings import Settings, check_type, differences
from desenat_integrations.runs.shapes import load_shapes
from desenat_integrations.runs.state import StoredState, pack_state

_VERSION = 1
_RECORD = "run.json"


@dataclass(frozen=True)
class Run:
    """A run's folder and what its `run.json` says."""

    path: Path
    settings: Settings
    classes: list[str]
    channels: int
    fingerprint: str
    hardware: str
    versions: dict[str, str]
    track: str = ""

    @property
    def weights_path(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def checkpoint_path(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def metrics_path(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def finished(self) -> bool:
        return self.weights_path.exists()

    def check_finished(self) -> None:
        if not self.finished:
            raise ValueError(
                f"{self.path} has not finished training: its `desenat train` command continues it"
            )

    def seconds(self) -> dict[str, float]:
        """What a finished run cost: its `"training"`, and any `"baseline"` and `"scoring"` before that."""
        entries = read_tensors(self.weights_path, "weights")[1]
        with undamaged(self.weights_path):
            return dict(entries["note"]["seconds"])

    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each finished epoch."""
        lines = self.metrics_path.read_bytes().splitlines() if self.metrics_path.exists() else []
        with undamaged(self.metrics_path):
            epochs = [parse_json(line) for line in lines]
        for epoch in epochs:
            check_format(self.metrics_path, epoch, "metrics", _VERSION)
        return epochs

    def write_metrics(self, epochs: Sequence[dict[str, Any]]) -> None:
        lines = [json.dumps({**epoch, "format": "desenat-metrics", "version": _VERSION}) for epoch in epochs]
        write_text(self.metrics_path, "".join(f"{line}\n" for line in lines))

    def load_data(self, split: str | None = None, data: PathLike | None = None) -> PointDataset:
        """A split of the run's data, or of `data`, read as in training; by default the shapes trained on."""
        settings = self.settings if data is None else replace(self.settings, data=str(data))
        return load_shapes(settings, split)

    def create_model(self, **model_options: Any) -> nn.Module:
        """The run's network, untrained."""
        options = {**self.settings.model_options, **model_options}
        if taken := sorted(options.keys() & {"name", "num_classes", "in_channels"}):
            raise ValueError(f"a model option cannot set {taken[0]}: it follows from the run and its data")
        return create_model(self.settings.model, len(self.classes), in_channels=self.channels, **options)


def open_run(path: PathLike) -> Run:
    """Read a run's record. The run need not be finished."""
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"there is no run at {path}: no such folder")
    if not (path / _RECORD).is_file():
        raise FileNotFoundError(f"{path} is not a run: it has no {_RECORD}")
    record = read_json(path / _RECORD, "run", _VERSION)
    with undamaged(path / _RECORD):
        # A record without `suffixes` predates the other formats, and its inputs must not change.
        settings = Settings(**{"suffixes": FIRST_SUFFIXES, **record["settings"]})
        run = Run(path=path, **{**record, "settings": settings})
        for name, kind in {"classes": list, "fingerprint": str, "hardware": str, "versions": dict}.items():
            check_type(name, record[name], kind)
        check_type("track", run.track, str)
        if not run.classes or not all(isinstance(name, str) for name in run.classes):
            raise ValueError("classes must be a list of names")
        if type(run.channels) is not int or run.channels < 3:
            raise ValueError(f"channels must be a whole number from 3, got {run.channels!r}")
    return run


def with_recorded_suffixes(settings: Settings, path: Path) -> Settings:
    """Unless `settings` name suffixes, a run that has begun in `path` reads the files that it began with."""
    if settings.suffixes is not None or not (path / _RECORD).is_file():
        return settings
    return replace(settings, suffixes=open_run(path).settings.suffixes)


@contextmanager
def claim(run: Run) -> Iterator[None]:
    """Hold `run`'s folder for this process. It must be empty, or hold the same run."""
    record = run.path / _RECORD
    run.path.mkdir(parents=True, exist_ok=True)
    # Hidden names are the lock and whatever a kill left half written.
    if not record.exists() and any(not entry.name.startswith(".") for entry in run.path.iterdir()):
        raise ValueError(f"{run.path} holds other files and is not a run: choose a new or empty folder")
    try:
        lock = FileLock(run.path / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"{run.path} is in use by another process") from None
    with lock:
        if record.exists():
            _check_same(open_run(run.path), run)
        if not run.finished:
            # Absolute, so that later commands find the data from any directory.
            settings = replace(run.settings, data=str(Path(run.settings.data).expanduser().resolve()))
            content = {**vars(run), "settings": settings.stored()}
            del content["path"]
            write_json(record, "run", _VERSION, content)
        yield


def _check_same(old: Run, new: Run) -> None:
    difference = differences(old.settings.stored(), new.settings.stored())
    if not difference and (old.fingerprint, old.classes) != (new.fingerprint, new.classes):
        difference = f"the shapes in {new.settings.data} are not those that it read from {old.settings.data}"
    if difference:
        raise ValueError(f"{old.path} holds another run: {difference}. Choose another folder.")


def save_weights(run: Run, model: nn.Module, seconds: Mapping[str, float]) -> None:
    """This finishes the run."""
    tensors, description = pack_state(model)
    write_tensors(run.weights_path, "weights", tensors, note={"seconds": seconds}, state=description)


def load_model(run: PathLike | Run, *, device: str | torch.device = "cpu", **model_options: Any) -> nn.Module:
    """A finished run's network, in eval mode: `(B, N, 3+F)` points to `(B, C)` logits.

    `model_options` override the run's own, such as `order_independent=True`. A run whose model is
    `package.module:factory` imports that module.
    """
    run = run if isinstance(run, Run) else open_run(run)
    run.check_finished()
    tensors, entries = read_tensors(run.weights_path, "weights")
    with undamaged(run.weights_path):
        stored = StoredState(tensors, entries.get("state"), device)
    model = run.create_model(**model_options)
    try:
        if stored.lacking_in(model):
            # Some models make layers at their first call.
            cloud = torch.rand(2, run.settings.num_points, run.channels, generator=torch.Generator())
            with eval_mode(model), torch.no_grad():
                model(cloud)
        stored.load_into(model)
    except RuntimeError as error:
        raise ValueError(f"{run.weights_path} does not fit {run.settings.model}: {error}") from error
    return model.to(device).eval()
