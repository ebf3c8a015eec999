"""The paper's adversarial view, and its methods: DesenAT, DesenAT-sD, and each half of the view alone."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from desenat_aug import DesenAT, GraphSelfDistillLoss, ShapleyFilter, SpatialPerturb, shapley_values
from desenat_integrations.training.methods.base import Batch, Job, Method, defaults_of, pick

ESTIMATOR = defaults_of(shapley_values, "regions", "permutations", "payoff", "removal")
SCORES = {"scores": "shapley", **ESTIMATOR, "baseline_epochs": None}
# `gumbel` is the filter's `temperature`; that name is the loss's here.
FILTER = {**defaults_of(ShapleyFilter, "keep", "drop", "mode"), "gumbel": 0.0}
PERTURB = defaults_of(SpatialPerturb, "shear", "noise", "scale", "rotate", "distribution")
LOSS = defaults_of(GraphSelfDistillLoss, "alpha", "graph", "temperature", "detach_clean")


class Adversarial(Method):
    """A method that filters its clouds and perturbs them."""

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        arguments = pick(options, FILTER)
        self.filter = ShapleyFilter(temperature=arguments.pop("gumbel"), **arguments)
        self.perturb = SpatialPerturb(**pick(options, PERTURB))

    def view(self, points: Tensor, scores: Tensor | None) -> Tensor:
        return self.perturb(self.filter(points, scores))

    def graph_obstacle(self) -> str | None:
        if self.filter.mode == "shrink":
            return 'mode="shrink" changes the number of points at every step; set the option mode="repeat"'
        return None


class SelfDistilled(Adversarial, name="desenat_sd", track="open", parts=True):
    """Both views, joined by the graph self-distillation loss."""

    defaults = FILTER | PERTURB | LOSS | SCORES
    cost = 2.0
    arguments: ClassVar[dict[str, Any]] = {}
    """What else `DesenAT` is built with."""

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        loss = GraphSelfDistillLoss(label_smoothing=job.label_smoothing, **pick(options, LOSS))
        self.step = DesenAT(model, filter=self.filter, perturb=self.perturb, loss=loss, **self.arguments)

    def forward(self, batch: Batch) -> Tensor:
        return self.step(batch.points, batch.labels, batch.scores, inputs=self.job.inputs(batch) or None).loss


class SingleView(SelfDistilled, name="desenat", track="open", parts=True):
    """Cross-entropy on the adversarial view alone."""

    defaults = FILTER | PERTURB | SCORES
    cost = 1
    arguments: ClassVar = {"distill": False}


class Online(SelfDistilled, name="desenat_online", track="open", parts=True):
    """`desenat_sd` in one stage: the model that is being trained scores each batch itself."""

    defaults = FILTER | PERTURB | LOSS
    cost = 2.5
    arguments: ClassVar = {"scorer": "online"}


class FilterAlone(Adversarial, name="shapley_filter", track="open", parts=True):
    """Drops the points of highest score, and moves none."""

    defaults = FILTER | SCORES

    def forward(self, batch: Batch) -> Tensor:
        points, sources = self.filter(batch.points, batch.scores, return_indices=True)
        logits = self.model(points, *self.job.inputs(batch))
        return self.cross_entropy(logits, self.job.labels_at(batch, sources))


class RandomFilter(FilterAlone, name="random_filter", track="open", tasks="any"):
    """Drops random points, and moves none."""

    defaults = defaults_of(ShapleyFilter, "keep", "mode")

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, {**options, "drop": "random"})


class PerturbAlone(Method, name="spatial", track="open", tasks="any"):
    """Moves the points, and drops none."""

    defaults = PERTURB

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.perturb = SpatialPerturb(**pick(options, PERTURB))

    def forward(self, batch: Batch) -> Tensor:
        logits = self.model(self.perturb(batch.points), *self.job.inputs(batch))
        return self.cross_entropy(logits, batch.labels)
