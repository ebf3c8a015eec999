"""A command's model: a run, or in its place a checkpoint that flags describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from desenat_integrations.cli._pairs import parse_pairs
from desenat_integrations.options.checkpoint import CheckpointOptions
from desenat_integrations.options.reading import ScanOptions

if TYPE_CHECKING:
    from desenat_integrations.workflows.checkpoints import Checkpoint
    from desenat_integrations.workflows.predicting import Trained

Data = Annotated[Path | None, Option(help="For --model: its dataset, which tells its classes and channels.")]
# Of a dataset's options, those that do not bear on its classes or channels.
OF_DATASETS = ("sampling", "subset", "split_seed", "group_by", "group_copies", "max_memory")


def split_flags(run: Path | None, flags: dict[str, Any]) -> tuple["Checkpoint | None", dict[str, Any]]:
    """The checkpoint, unless there is a run, and the other flags, which say how scans are read."""
    calling = {name: flags[name] for name in CheckpointOptions.arguments() if name in flags}
    reading = {name: value for name, value in flags.items() if name not in calling}
    if run is not None:
        if idle := [*calling, *reading.keys() & {"num_points"}]:
            raise ValueError(f"{flag(idle[0])} is for a checkpoint without a run: {run} knows its own model")
        return None, reading
    if not {"model", "weights"} <= calling.keys():
        raise ValueError("give a run's folder, or else --model and --weights")
    from desenat_integrations.workflows.checkpoints import Checkpoint

    options = parse_pairs("--model-option", calling.pop("model_option", None))
    return Checkpoint(weights=Path(calling.pop("weights")), model_options=options, **calling), reading


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def open_trained(run: Path | None, flags: dict[str, Any], data: Path | None) -> "Trained":
    """The model, and how it prepares scans."""
    from desenat_integrations.workflows.predicting import Trained

    checkpoint, reading = split_flags(run, flags)
    if checkpoint is not None:
        return checkpoint.trained(reading, data)
    if data is not None or reading.keys() - {*ScanOptions.arguments()}:
        raise ValueError(f"--data and its options are for a checkpoint: {run} knows its own classes")
    assert run is not None
    return Trained.of(run, **reading)
