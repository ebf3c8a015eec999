"""The epochs of one run."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import Tensor

from desenat_integrations._support.progress import with_progress
from desenat_integrations.data import fingerprint
from desenat_integrations.inference import predictor
from desenat_integrations.runs import Run
from desenat_integrations.runs.shapes import Shapes
from desenat_integrations.runs.weights import save_weights
from desenat_integrations.training.calibration import calibrate
from desenat_integrations.training.checkpoint import restore_checkpoint, save_checkpoint
from desenat_integrations.training.methods import Batch, Method
from desenat_integrations.training.setup import derive_seed
from desenat_integrations.training.stepper import Stepper
from desenat_kernels.internals import AnyBatchNorm

# Reading the loss waits for the device, so it is not read at every step.
_STEPS_BETWEEN_CHECKS = 100
# At the usual momentum, 0.9 ** steps of BatchNorm's statistics are still their first values, 0 and 1.
_STEPS_TO_CONVERGE = 100
_BATCHES_FOR_STATISTICS = 4
_VALIDATION_SHAPES_AT_ONCE = 1024


def fit(
    run: Run,
    method: Method,
    shapes: Shapes,
    scores: Tensor | None,
    accelerator: Accelerator,
    validation: tuple[Shapes, Tensor] | None,
    seconds: Mapping[str, float],
    tensorboard: bool,
    progress: bool,
) -> None:
    """Train from the checkpoint to the last epoch, and save the weights. `seconds` are earlier stages'."""
    main, epochs = accelerator.is_main_process, run.settings.epochs
    stepper = Stepper(method, shapes, scores, run.settings, accelerator, run.task)
    scores_fingerprint = None if scores is None else fingerprint(scores[..., None], shapes.labels)
    history = restore_checkpoint(run, stepper, scores_fingerprint)
    # The first epoch's time includes compiling, and so capturing too.
    started = time.perf_counter()
    step = stepper.step_function() if len(history) < epochs else stepper.step
    with _tensorboard(run) if tensorboard and main else nullcontext() as board:
        for epoch in range(len(history) + 1, epochs + 1):
            title, said = f"{run.settings.method}, epoch {epoch}/{epochs}", ""
            loss = _run_epoch(run, stepper, step, epoch, title if progress else None)
            spent = time.perf_counter() - started
            history.append(
                line := {"epoch": epoch, "loss": loss, "lr": stepper.rate.item(), "seconds": spent}
            )
            if validation is not None:
                line[f"val_{run.task.metric_name.lower()}"] = score = _validate(stepper, *validation)
                said = f", validation {100 * score:.1f} %"
            save_checkpoint(run, stepper, history, scores_fingerprint)
            if board is not None:
                for name in line.keys() - {"epoch"}:
                    board.add_scalar(name, line[name], epoch)
                board.flush()
            if progress:
                left = f"about {spent * (epochs - epoch):.0f} s left"
                print(f"{title}: loss {loss:.4f}{said}, {spent:.1f} s, {left}", file=sys.stderr)
            started = time.perf_counter()
    with torch.no_grad():
        method.finish()
    if method.job.steps < _STEPS_TO_CONVERGE:
        # Rebuild the batch order, which a run resumed after its last epoch lacks.
        _start_epoch(run, stepper, epochs)
        last = range(min(len(stepper.batches), _BATCHES_FOR_STATISTICS))
        _measure_statistics(method, (stepper.batch_at(stepper.count - 1 - back) for back in last))
    # No process may still be reading the checkpoint when it goes.
    accelerator.wait_for_everyone()
    if main:
        run.write_metrics(history)
        seconds = {**seconds, "training": sum(line["seconds"] for line in history)}
        set_seed(derive_seed(run.settings.seed, 0, 0))
        temperature = calibrate(method, shapes, validation) if run.task.calibrated else 1.0
        save_weights(run, method.model, seconds, temperature)
        run.checkpoint_path.unlink()
    accelerator.wait_for_everyone()


def _validate(stepper: Stepper, shapes: Shapes, scored: Tensor) -> float:
    """The task's metric on held-out shapes."""
    task, chunks = stepper.task, scored.split(_VALIDATION_SHAPES_AT_ONCE)
    parts = task.scored(shapes)
    with predictor(stepper.method.model, task, device=stepper.accelerator.device) as predict:
        answers = [predict.outcomes(*shapes[rows], None if parts is None else parts[rows]) for rows in chunks]
    return float(task.metric(torch.cat(answers)[:, 0].numpy(), shapes.labels[scored].numpy()).mean())


def _start_epoch(run: Run, stepper: Stepper, epoch: int) -> None:
    """The random state follows from the seed, the epoch and the process alone."""
    shuffler = torch.Generator().manual_seed(derive_seed(run.settings.seed, epoch))
    stepper.start_epoch(torch.randperm(len(stepper.targets), generator=shuffler))
    set_seed(derive_seed(run.settings.seed, epoch, stepper.accelerator.process_index))


def _run_epoch(run: Run, stepper: Stepper, step: Callable[[], None], epoch: int, bar: str | None) -> float:
    """Return the mean loss. `bar` is the title of a progress bar, if one is wanted."""
    accelerator, steps = stepper.accelerator, len(stepper.batches)
    _start_epoch(run, stepper, epoch)
    for made in with_progress(range(1, steps + 1), bar or "", show=bar is not None):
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


def _tensorboard(run: Run) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(run.path / "tensorboard"))


@torch.no_grad()
def _measure_statistics(method: Method, batches: Iterable[Batch]) -> None:
    """Replace BatchNorm's running statistics by their mean over `batches`, in all the method's views.

    Not torch's `update_bn`, which would also reset the layers that a model keeps frozen.
    """
    momenta = {
        norm: norm.momentum
        for norm in method.model.modules()
        if isinstance(norm, AnyBatchNorm) and norm.training and norm.track_running_stats
    }
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    for batch in batches:
        method(batch)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
