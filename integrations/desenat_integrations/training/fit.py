"""The epochs of one run."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import Tensor

from desenat_integrations._support.progress import with_progress
from desenat_integrations.data import fingerprint
from desenat_integrations.inference import predictor
from desenat_integrations.runs import Run
from desenat_integrations.runs.folder import save_weights
from desenat_integrations.runs.shapes import Shapes
from desenat_integrations.tasks import Task
from desenat_integrations.training.batch_norm import STEPS_TO_CONVERGE, measure_statistics
from desenat_integrations.training.calibration import calibrate
from desenat_integrations.training.checkpoint import restore_checkpoint, save_checkpoint
from desenat_integrations.training.methods import Method
from desenat_integrations.training.setup import derive_seed
from desenat_integrations.training.stepper import Stepper

# Reading the loss waits for the device, so it is not read at every step.
_STEPS_BETWEEN_CHECKS = 100
_BATCHES_FOR_STATISTICS = 4
_VALIDATION_SHAPES_AT_ONCE = 1024


def fit(
    run: Run,
    task: Task,
    method: Method,
    shapes: Shapes,
    scores: Tensor | None,
    accelerator: Accelerator,
    *,
    validation: tuple[Shapes, Tensor] | None = None,
    tensorboard: bool = False,
    progress: bool = False,
    seconds: Mapping[str, float],
) -> None:
    """Train from the checkpoint to the last epoch, and save the weights. `seconds` are earlier stages'."""
    main = accelerator.is_main_process
    stepper = Stepper(method, shapes, scores, run.settings, accelerator, task)
    scores_fingerprint = None if scores is None else fingerprint(scores[..., None], shapes.labels)
    history = restore_checkpoint(run, stepper, scores_fingerprint)
    # The first epoch's time includes compiling, and so capturing too.
    started = time.perf_counter()
    step = stepper.step_function() if len(history) < run.settings.epochs else stepper.step
    with _tensorboard(run, tensorboard and main) as log:
        for epoch in range(len(history) + 1, run.settings.epochs + 1):
            loss = _run_epoch(run, stepper, step, epoch, progress=progress and main)
            spent = time.perf_counter() - started
            history.append({"epoch": epoch, "loss": loss, "lr": stepper.rate.item(), "seconds": spent})
            if validation is not None and main:
                history[-1][_validation_key(run)] = _validate(stepper, *validation)
            save_checkpoint(run, stepper, history, scores_fingerprint)
            log(history[-1])
            if progress and main:
                _print_epoch(run, history[-1])
            started = time.perf_counter()
    with torch.no_grad():
        method.finish()
    if method.job.steps < STEPS_TO_CONVERGE:
        # Rebuild the batch order, which a run resumed after its last epoch lacks.
        _start_epoch(run, stepper, run.settings.epochs)
        last = range(min(len(stepper.batches), _BATCHES_FOR_STATISTICS))
        measure_statistics(method, (stepper.batch_at(stepper.count - 1 - back) for back in last))
    # No process may still be reading the checkpoint when it goes.
    accelerator.wait_for_everyone()
    if main:
        run.write_metrics(history)
        seconds = {**seconds, "training": sum(line["seconds"] for line in history)}
        set_seed(derive_seed(run.settings.seed, 0, 0))
        temperature = calibrate(method, shapes, validation) if task.calibrated else 1.0
        save_weights(run, method.model, seconds, temperature)
        run.checkpoint_path.unlink()
    accelerator.wait_for_everyone()


def _validate(stepper: Stepper, shapes: Shapes, scored: Tensor) -> float:
    """The task's metric on held-out shapes."""
    task, chunks = stepper.task, scored.split(_VALIDATION_SHAPES_AT_ONCE)
    parts = task.scored(shapes)
    with predictor(stepper.method.model, task, None, stepper.accelerator.device, False) as predict:
        answers = [predict.outcomes(*shapes[rows], None if parts is None else parts[rows]) for rows in chunks]
    return float(task.metric(torch.cat(answers)[:, 0].numpy(), shapes.labels[scored].numpy()).mean())


def _validation_key(run: Run) -> str:
    return f"val_{run.task.metric_name.lower()}"


def _print_epoch(run: Run, line: Mapping[str, Any]) -> None:
    key = _validation_key(run)
    accuracy = f", validation {100 * line[key]:.1f} %" if key in line else ""
    left = line["seconds"] * (run.settings.epochs - line["epoch"])
    print(
        f"{_title(run, line['epoch'])}: loss {line['loss']:.4f}{accuracy}, "
        f"{line['seconds']:.1f} s, about {left:.0f} s left",
        file=sys.stderr,
    )


def _title(run: Run, epoch: int) -> str:
    return f"{run.settings.method}, epoch {epoch}/{run.settings.epochs}"


def _start_epoch(run: Run, stepper: Stepper, epoch: int) -> None:
    """The random state follows from the seed, the epoch and the process alone."""
    shuffler = torch.Generator().manual_seed(derive_seed(run.settings.seed, epoch))
    stepper.start_epoch(torch.randperm(len(stepper.targets), generator=shuffler))
    set_seed(derive_seed(run.settings.seed, epoch, stepper.accelerator.process_index))


def _run_epoch(run: Run, stepper: Stepper, step: Callable[[], None], epoch: int, *, progress: bool) -> float:
    """Return the mean loss."""
    accelerator, steps = stepper.accelerator, len(stepper.batches)
    _start_epoch(run, stepper, epoch)
    for made in with_progress(range(1, steps + 1), _title(run, epoch), show=progress):
        step()
        if made % _STEPS_BETWEEN_CHECKS == 0 or made == steps:
            loss = accelerator.reduce(stepper.loss_sum, "mean").item() / made
            if not math.isfinite(loss):
                raise _diverged(run, epoch, f"the loss became {loss} by step {made}")
    with torch.no_grad():
        stepper.method.after_epoch()
    # The last step can spoil the weights after its loss was finite.
    if not torch.stack([value.isfinite().all() for value in stepper.trained.values()]).all():
        raise _diverged(run, epoch, "the weights stopped being finite at the last step")
    return loss


def _diverged(run: Run, epoch: int, cause: str) -> FloatingPointError:
    kept = f"The checkpoint of epoch {epoch - 1} is kept. " if epoch > 1 else ""
    return FloatingPointError(
        f"{run.path}: {cause} of epoch {epoch}. {kept}A lower lr, a clip or precision fp32 may help."
    )


@contextmanager
def _tensorboard(run: Run, wanted: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    if not wanted:
        yield lambda line: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def log(line: dict[str, Any]) -> None:
        for name in line.keys() - {"epoch"}:
            writer.add_scalar(name, line[name], line["epoch"])
        writer.flush()

    with SummaryWriter(str(run.path / "tensorboard")) as writer:
        yield log
