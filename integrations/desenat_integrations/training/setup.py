"""Building a run's model and method, and refusing what cannot train."""

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.nn.parameter import is_lazy

from desenat_aug.calling import call_model
from desenat_integrations.data.columns import normal_channels
from desenat_integrations.data.limits import free_memory
from desenat_integrations.inference import count_logits
from desenat_integrations.runs import Run, Settings
from desenat_integrations.runs.shapes import Shapes
from desenat_integrations.runs.weights import pack_state
from desenat_integrations.training.initial import load_initial
from desenat_integrations.training.methods import Job, Method, find_method

# What `learning_rates` takes while it makes its table.
_SCHEDULE_BYTES_A_STEP = 64


def derive_seed(*parts: int) -> int:
    """A seed of its own for each purpose, so that seed 1's first epoch is not seed 0's second."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


def create_method(run: Run, shapes: Shapes, accelerator: Accelerator, initial: Run | None = None) -> Method:
    """The run's method around its first model, on the device. Whatever cannot train is refused here."""
    settings, device, ranks = run.settings, accelerator.device, accelerator.num_processes
    task = run.task
    if settings.batch_size % ranks:
        raise ValueError(f"batch_size {settings.batch_size} cannot be shared equally by {ranks} processes")
    if len(shapes) < ranks:
        raise ValueError(f"{len(shapes)} shape(s) cannot be shared by {ranks} processes")
    clouds = min(settings.batch_size, len(shapes)) // ranks
    steps = len(shapes) // (clouds * ranks)
    _check_length(settings, steps)
    sample, labels = (part.to(device) for part in shapes[torch.arange(min(2, len(shapes)))])
    job = Job(
        classes=run.outputs,
        shapes=len(shapes),
        batch_shape=(clouds, settings.train_points or sample.shape[1], sample.shape[2]),
        epochs=settings.epochs,
        steps=settings.epochs * steps,
        label_smoothing=settings.label_smoothing,
        device=device,
        augment=settings.augment,
        categories=task.inputs(shapes.labels.to(device)),
        category_parts=run.category_parts,
        task=task,
        normals=normal_channels(run.preparation.channel_names),
        normalized=run.preparation.normalize is not False,
        sized=run.sizes is not None,
    )
    set_seed(derive_seed(settings.seed))
    model = run.create_model().to(device)
    # A factory that returns its whole model in eval mode has frozen nothing in particular.
    frozen = {module for module in model.modules() if model.training and not module.training}
    if (outputs := count_logits(model, task, sample)) != job.classes:
        raise ValueError(
            f"{settings.model} gives {outputs} logits, but the data has {job.classes} {task.name}"
        )
    _set_training(model, frozen)
    if clouds == 1 and any(isinstance(part, nn.BatchNorm1d) and part.training for part in model.modules()):
        raise ValueError(f"{settings.model} has BatchNorm, which needs at least 2 clouds a batch and process")
    if any(map(is_lazy, model.state_dict().values())):
        # Lazy modules that only training reaches, such as an auxiliary head.
        with torch.no_grad():
            call_model(model, sample, task.inputs(labels))
    if initial is not None:
        load_initial(model, initial, run, sample)
    # So that a state that cannot be stored does not first cost an epoch.
    pack_state(model)
    try:
        method = find_method(settings.method)(model, job, settings.options).to(device)
    except TypeError as error:
        raise ValueError(f"an option of {settings.method} has the wrong type: {error}") from error
    if settings.precision == "fp16" and device.type != "cuda":
        raise ValueError('precision "fp16" needs a CUDA GPU; "bf16" also runs on a CPU')
    if settings.cuda_graph and (obstacle := method.graph_obstacle() or _graph_obstacle(accelerator)):
        raise ValueError(f"cuda_graph cannot be used for {settings.method} here: {obstacle}")
    _set_training(method, frozen)
    return method


def _set_training(root: nn.Module, frozen: set[nn.Module]) -> None:
    """`root.train()`, except for the `frozen` modules."""
    modes = [(module, module.training and module not in frozen) for module in root.train().modules()]
    # Parents come first, so that a child in a mode of its own is set last.
    for module, training in modes:
        if module.training != training:
            module.train(training)


def _check_length(settings: Settings, steps_an_epoch: int) -> None:
    limit = settings.max_memory or free_memory()
    for name, flag, epochs in (
        ("epochs", "--epochs", settings.epochs),
        ("baseline_epochs", "--option", settings.options.get("baseline_epochs", 0)),
    ):
        if (size := _SCHEDULE_BYTES_A_STEP * epochs * steps_an_epoch) > limit:
            raise ValueError(
                f"the learning rates of {epochs:,} epochs need {size:,} bytes, past max_memory={limit:,}: "
                f"lower {name} ({flag}), or raise max_memory (--max-memory)"
            )


def _graph_obstacle(accelerator: Accelerator) -> str | None:
    if accelerator.device.type != "cuda":
        return "it needs a CUDA GPU"
    if accelerator.num_processes > 1:
        return "it runs in one process only"
    return 'the loss scaling of "fp16" is not captured; use "bf16"' if accelerator.scaler else None
