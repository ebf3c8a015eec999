"""The run folder."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import nn

from desenat_integrations._support.files import (
    PathLike,
    check_format,
    format_entries,
    parse_json,
    read_json,
    undamaged,
    write_json,
    write_text,
)
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.data import PointDataset
from desenat_integrations.data.parts import CategoryParts
from desenat_integrations.data.preparation import Preparation
from desenat_integrations.data.signatures import WIDTH
from desenat_integrations.models import create_model
from desenat_integrations.models.backbone import Backbone
from desenat_integrations.options.declaring import check_type
from desenat_integrations.options.reading import AUTO, XYZ
from desenat_integrations.runs import pretrained_models
from desenat_integrations.runs.pretrained_models import PREFIX, pretrained_name, run_folder
from desenat_integrations.runs.settings import Settings, differences
from desenat_integrations.runs.shapes import Shapes, load_shapes, renumbered, shapes_fingerprint
from desenat_integrations.tasks import Task, find_task

RECORD = "run.json"
INITIAL = "init"
SEEN = "seen.safetensors"


@dataclass(frozen=True)
class Run:
    """A run's folder and what its `run.json` says.

    A pretrained model's `path` is the folder in the user's cache for its reports and scores. A part
    run's `classes` are its categories, and `category_parts` lists the parts that each has. The `settings`
    say how the training data was read, and the `preparation` how a scan is read for an answer. `sizes`
    are the least and the largest radius in training, if the model takes a scan's size. `defaults` held
    when it began, where they differ from today's, so that the same command still continues it.
    `track` and `knows_sparse` are what its method declared.
    """

    path: Path
    settings: Settings
    classes: list[str]
    channels: int
    fingerprint: str
    hardware: str
    versions: dict[str, str]
    track: str = "undeclared"
    category_parts: CategoryParts | None = None
    preparation: Preparation = None  # type: ignore[assignment]
    sizes: list[float] | None = None
    defaults: dict[str, Any] | None = None
    knows_sparse: bool = False

    def __post_init__(self) -> None:
        if self.preparation is None:
            object.__setattr__(self, "preparation", self.settings.preparation)

    def __str__(self) -> str:
        name = pretrained_name(self.path)
        return str(self.path) if name is None else PREFIX + name

    @property
    def task(self) -> Task:
        return find_task(self.settings.task).given(self.category_parts)

    @property
    def outputs(self) -> int:
        return self.task.outputs(len(self.classes))

    @property
    def weights_path(self) -> Path:
        return _stored_in(self.path) / "weights.safetensors"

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
        return self._noted(lambda note: dict(note["seconds"]))

    def temperature(self) -> float:
        """What calibrates a finished classifier's logits."""
        return self._noted(lambda note: float(note.get("temperature", 1)))

    def _noted(self, find: Callable[[dict[str, Any]], Any]) -> Any:
        entries = read_tensors(self.weights_path, "weights")[1]
        with undamaged(self.weights_path):
            return find(entries["note"])

    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each finished epoch."""
        lines = self.metrics_path.read_bytes().splitlines() if self.metrics_path.exists() else []
        with undamaged(self.metrics_path):
            epochs = [parse_json(line) for line in lines]
        for epoch in epochs:
            check_format(self.metrics_path, epoch, "metrics")
        return epochs

    def write_metrics(self, epochs: Sequence[dict[str, Any]]) -> None:
        lines = [json.dumps(epoch | format_entries("metrics")) for epoch in epochs]
        write_text(self.metrics_path, "".join(f"{line}\n" for line in lines))

    def load_data(self, split: str | None = None, data: PathLike | None = None) -> PointDataset:
        """A split of the run's data, or of `data`, read as in training; by default the shapes trained on."""
        return load_shapes(self.settings_for(data or self.data_path()), split)

    def settings_for(self, data: PathLike) -> Settings:
        """The settings that read the model's channels from a dataset."""
        shared = {name: getattr(self.preparation, name) for name in ("names", "up", "conventions")}
        return replace(self.settings, data=str(data), columns=self.preparation.columns or XYZ, **shared)

    def reading_as(self, reading: Mapping[str, Any]) -> "Run":
        """The run with some of its reading settings replaced, for one command. Its record stays as it is."""
        # Whatever a dataset is sampled by, a run predicts by strata.
        of_scans = {
            name: reading[name] for name in reading.keys() & {*Preparation.arguments()} - {"sampling"}
        }
        if reading.get("size") and self.sizes is None:
            raise ValueError(f"{self} was trained without sizes, so it cannot take them (--size)")
        preparation = self.preparation.changed(**of_scans)
        return replace(self, settings=self.settings.changed(**reading), preparation=preparation)

    def shapes_for(self, split: str | None, data: PathLike | None) -> PointDataset:
        """`load_data`, labelled by the run's numbers. Shapes that its model cannot answer are refused."""
        shapes = self.load_data(split, data)
        self.check_channels(data or self.settings.data, shapes.channels)
        return renumbered(shapes, self.classes)

    def check_channels(self, source: PathLike, channels: int) -> None:
        if channels != self.channels:
            raise ValueError(
                f"the points in {source} have {channels} channels, but {self} takes {self.channels}"
            )

    def remember(self, shapes: Shapes, initial: "Run | None") -> None:
        """Store the signatures of the training shapes, with those that the initial run had seen."""
        known = torch.cat([shapes.signatures().flatten(0, 1), *([initial.seen_shapes()] if initial else [])])
        write_tensors(self.path / SEEN, "seen", {"signatures": known.unique(dim=0)})

    def seen_shapes(self) -> torch.Tensor:
        """The `(M, WIDTH)` signatures of the shapes that the weights were trained on."""
        if (path := self.weights_path.with_name(SEEN)).exists():
            return read_tensors(path, "seen")[0]["signatures"].float()
        earlier = initial.seen_shapes() if (initial := self.initial()) else torch.empty(0, WIDTH)
        with suppress(ValueError, OSError), warnings.catch_warnings(action="ignore"):
            # As recorded, without the reading options that a command has replaced.
            if shapes_fingerprint(shapes := open_run(self.path).load_data()) == self.fingerprint:
                return torch.cat([shapes.signatures().flatten(0, 1), earlier])
        warnings.warn(
            f"{self} has no record of its training shapes, and {self.settings.data} no longer holds them, "
            "so they cannot be left out of a test",
            stacklevel=2,
        )
        return earlier

    def initial(self) -> "Run | None":
        """The copy that it keeps of the run that it started from."""
        return begun_run(self.path / INITIAL)

    def data_path(self) -> Path:
        """Where the data lay in training. A pretrained model does not know."""
        if pretrained_name(self.path):
            raise ValueError(
                f"{self} was trained on {self.settings.data}, which does not come with it: "
                "name a dataset with data= (--data)"
            )
        return Path(self.settings.data)

    def create_model(self, **model_options: Any) -> nn.Module:
        """The run's network, untrained."""
        options = {**self.settings.model_options, **model_options}
        fixed: dict[str, Any] = {"in_channels": self.channels, **self.task.sizes(len(self.classes))}
        if taken := sorted(options.keys() & {"name", *fixed}):
            raise ValueError(f"a model option cannot set {taken[0]}: it follows from the run and its data")
        model = create_model(self.settings.model, **fixed, **options)
        if self.sizes is not None and isinstance(model, Backbone):
            model.add_size(*self.sizes)
        return model


def _stored_in(run: PathLike) -> Path:
    """The folder of a run's record and weights."""
    name = pretrained_name(run)
    return Path(run) if name is None else pretrained_models.FOLDER / name


def open_run(path: PathLike) -> Run:
    """Read the record of a run's folder, or of `"pretrained:NAME"`. The run need not be finished."""
    folder, path = run_folder(path), _stored_in(path)
    if not path.exists():
        raise FileNotFoundError(f"there is no run at {path}: no such folder")
    if not (path / RECORD).is_file():
        raise FileNotFoundError(f"{path} is not a run: it has no {RECORD}")
    record = read_json(path / RECORD, "run")
    with undamaged(path / RECORD):
        settings, preparation = Settings(**record["settings"]), Preparation(**record["preparation"])
        if pretrained_name(folder):
            # Nobody's own files are those that it was trained on.
            settings, preparation = replace(settings, published=None), replace(preparation, up=AUTO)
        run = Run(path=folder, **{**record, "settings": settings, "preparation": preparation})
        for name, kind in {"classes": list, "fingerprint": str, "hardware": str, "versions": dict}.items():
            check_type(name, record[name], kind)
        check_type("track", run.track, str)
        check_type("knows_sparse", run.knows_sparse, bool)
        if not run.classes or not all(isinstance(name, str) for name in run.classes):
            raise ValueError("classes must be a list of names")
        if type(run.channels) is not int or run.channels < 3:
            raise ValueError(f"channels must be a whole number from 3, got {run.channels!r}")
        if run.sizes is not None and not (len(run.sizes) == 2 and 0 < run.sizes[0] <= run.sizes[1]):
            raise ValueError(f"sizes must be the least and the largest radius, got {run.sizes!r}")
        run.task.check_parts(len(run.classes))
    return run


def begun_run(path: Path | None) -> Run | None:
    """The run that has begun in `path`, if one has."""
    return open_run(path) if path and (path / RECORD).is_file() else None


@contextmanager
def claim(run: Run) -> Iterator[None]:
    """Hold `run`'s folder for this process. It must be empty, or hold the same run."""
    record = run.path / RECORD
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
            content = {name: value for name, value in vars(run).items() if value not in (None, False)}
            del content["path"]
            content |= {"settings": settings.stored(), "preparation": run.preparation.stored()}
            write_json(record, "run", content)
        yield


def _check_same(old: Run, new: Run) -> None:
    difference = differences(old.settings.stored(), new.settings.stored())
    if not difference and bool(old.sizes) != bool(new.sizes):
        difference = f"size was {bool(old.sizes)} and is now {bool(new.sizes)}"
    if not difference and (old.fingerprint, old.classes) != (new.fingerprint, new.classes):
        difference = f"the shapes in {new.settings.data} are not those that it read from {old.settings.data}"
    if difference:
        raise ValueError(f"{old.path} holds another run: {difference}. Choose another folder.")
