"""An epoch's checkpoint: one file, so that a kill leaves either all of it or all of the one before."""

from typing import Any

from accelerate.utils import gather_object

from desenat_integrations._support.files import undamaged
from desenat_integrations._support.tensors import read_tensors, write_tensors
from desenat_integrations.runs import Run
from desenat_integrations.runs.weights import StoredState, pack_state
from desenat_integrations.training.stepper import Stepper


def save_checkpoint(run: Run, stepper: Stepper, history: list[dict[str, Any]], scores: str | None) -> None:
    """Every process calls this, and the first writes. `scores` is their fingerprint."""
    accelerator = stepper.accelerator
    states = gather_object([{name: value.cpu() for name, value in stepper.method.state.items()}])
    if not accelerator.is_main_process:
        return
    model, description = pack_state(stepper.method.model)
    tensors = {f"model.{name}": value for name, value in model.items()} | stepper.own_tensors()
    for rank, state in enumerate(states):
        tensors |= {f"rank{rank}.{name}": value for name, value in state.items()}
    note = {
        "history": history,
        "scores": scores,
        "processes": accelerator.num_processes,
        "scaler": accelerator.scaler.state_dict() if accelerator.scaler else None,
    }
    write_tensors(run.checkpoint_path, "checkpoint", tensors, note=note, state=description)
    run.write_metrics(history)


def restore_checkpoint(run: Run, stepper: Stepper, scores: str | None) -> list[dict[str, Any]]:
    """Continue from the run's checkpoint, if it has one, and return the finished epochs' metrics."""
    if not run.checkpoint_path.exists():
        return []
    accelerator = stepper.accelerator
    stored, entries = read_tensors(run.checkpoint_path, "checkpoint")
    with undamaged(run.checkpoint_path):
        note = {key: entries["note"][key] for key in ("history", "scores", "processes", "scaler")}
        history = [line | {"seconds": float(line["seconds"])} for line in note["history"]]
        model = {name.removeprefix("model."): stored[name] for name in stored if name.startswith("model.")}
        state = StoredState(model, entries["state"], accelerator.device)
    if note["processes"] != accelerator.num_processes:
        raise ValueError(
            f"{run.path} was started with {note['processes']} process(es), and must continue with as many, "
            f"not {accelerator.num_processes}"
        )
    if note["scores"] != scores:
        raise ValueError(f"{run.path} was started with other scores: give it the same --baseline as before")
    misfit = f"{run.checkpoint_path} does not fit {run.settings.model} as it now is"
    try:
        state.load_into(stepper.method.model)
    except RuntimeError as error:
        raise ValueError(f"{misfit}: {error}") from error
    own = {f"rank{accelerator.process_index}.{name}": value for name, value in stepper.method.state.items()}
    for name, tensor in (stepper.own_tensors() | own).items():
        if name not in stored or stored[name].shape != tensor.shape:
            raise ValueError(f"{misfit}, at {name}")
        tensor.copy_(stored[name])
    if accelerator.scaler:
        accelerator.scaler.load_state_dict(note["scaler"])
    return history
