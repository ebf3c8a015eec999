"""One optimiser step, which never waits for the device."""

from collections.abc import Callable

import torch
from accelerate import Accelerator
from torch import Tensor

from desenat_integrations.augmentations.conventional import scale_and_shift
from desenat_integrations.runs import Settings
from desenat_integrations.runs.shapes import Shapes
from desenat_integrations.tasks import CLASSIFICATION, Task
from desenat_integrations.training.cuda_graph import capture
from desenat_integrations.training.methods import Batch, Method
from desenat_integrations.training.methods.base import IGNORED
from desenat_integrations.training.optimisers import create_optimiser, start
from desenat_integrations.training.schedules import learning_rates
from desenat_integrations.training.sources import batch_source
from desenat_kernels.clouds import gather_points
from desenat_kernels.geometry.order import argsort_rows


class Stepper:
    """Holds the batch source, and the targets, the optimiser and the schedule on the device.

    A step takes no arguments: it finds its clouds and its learning rate from `count`, the number of steps
    made. Every tensor that it changes stays where it is, so the same function can be captured as a graph.
    """

    def __init__(
        self,
        method: Method,
        shapes: Shapes,
        scores: Tensor | None,
        settings: Settings,
        accelerator: Accelerator,
        task: Task = CLASSIFICATION,
    ) -> None:
        job, device = method.job, accelerator.device
        self.method, self.settings, self.accelerator = method, settings, accelerator
        self.task, self.targets = task, task.targets(shapes).to(device)
        self.targets = self.targets.masked_fill(self.targets < 0, IGNORED)
        self.source = batch_source(shapes, device, settings.workers)
        self.scores = None if scores is None else scores.to(device)
        self.rates = learning_rates(settings.schedule, settings.lr, job.steps).to(device)
        with device:
            self.batches = torch.zeros(job.steps // job.epochs, job.batch_shape[0], dtype=torch.int64)
            self.count = torch.zeros(1, dtype=torch.int64)
            self.rate = torch.zeros(())
            self.loss_sum = torch.zeros(())

        self.trained = {name: value for name, value in method.named_parameters() if value.requires_grad}
        optimiser = create_optimiser(method, job.classes, settings)
        self.loss, wrapped = accelerator.prepare(method, optimiser)
        # Only loss scaling needs the wrapper, which searches the import path at every call.
        self.optimiser = wrapped if accelerator.scaler else optimiser
        if settings.compile:
            # Methods share code, so earlier runs in this process would use up its recompilations.
            torch.compiler.reset()
            self.loss = torch.compile(self.loss)
        # After `prepare`, which copies what the optimiser holds.
        start(optimiser, self.rate)

    def own_tensors(self) -> dict[str, Tensor]:
        """What training changes outside the model that is equal in every process."""
        tensors = {}
        for name, parameter in self.trained.items():
            if not name.startswith("model."):
                tensors[name] = parameter.detach()
            tensors |= {
                f"{self.settings.optimizer}.{name}.{key}": value
                for key, value in self.optimiser.state[parameter].items()
            }
        return tensors | {"count": self.count}

    def step_function(self) -> Callable[[], None]:
        if not self.settings.cuda_graph:
            return self.step
        model = [value.detach() for value in (*self.method.model.parameters(), *self.method.model.buffers())]
        return capture(self.step, [*model, *self.own_tensors().values(), *self.method.state.values()])

    def start_epoch(self, order: Tensor) -> None:
        """Split a permutation of the shapes into this process's batches. A last, short one is left out."""
        steps, clouds = self.batches.shape
        ranks = self.accelerator.num_processes
        shard = order[: steps * ranks * clouds].view(steps, ranks, clouds)[:, self.accelerator.process_index]
        self.batches.copy_(shard)
        self.source.start_epoch(shard)
        self.loss_sum.zero_()

    def batch_at(self, count: Tensor, *, in_turn: bool = False) -> Batch:
        """The batch that follows `count` steps, which is a `(1,)` tensor within this epoch.

        `in_turn` promises that it is the epoch's next, which the source may have read ahead.
        """
        rows = self.batches.index_select(0, count % len(self.batches))[0]
        points = self.source.read_next(rows) if in_turn else self.source.read(rows)
        order = argsort_rows(torch.rand(points.shape[:2], device=rows.device))[
            :, : self.settings.train_points
        ]
        labels = self.targets[rows] if self.targets.dim() == 1 else self.targets[rows].gather(1, order)
        scores = None if self.scores is None else self.scores[rows[:, None], order]
        progress = count[0] / len(self.rates)
        points = gather_points(points, order)
        if self.settings.augment == "scale_shift" and not self.method.augments_itself:
            points = scale_and_shift(points)
        return Batch(points, labels, scores, rows, progress)

    def step(self) -> None:
        batch = self.batch_at(self.count, in_turn=True)
        self.rate.copy_(self.rates.index_select(0, self.count)[0])
        self.optimiser.zero_grad(set_to_none=True)
        loss = self.loss(batch)
        self.accelerator.backward(loss)
        if self.settings.clip:
            self.accelerator.clip_grad_norm_(self.trained.values(), self.settings.clip)
        self.optimiser.step()
        with torch.no_grad():
            self.method.after_step(batch)
            self.loss_sum += loss
            self.count += 1
