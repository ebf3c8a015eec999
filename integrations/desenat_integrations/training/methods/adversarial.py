"""The paper's adversarial view, and the options that shape it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from desenat_aug import GraphSelfDistillLoss, ShapleyFilter, SpatialPerturb, shapley_values
from desenat_integrations.training.methods.base import Job, Method, defaults_of, pick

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
