"""A whole training step as one module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from desenat_aug.attribution.online import can_share_features, online_scores
from desenat_aug.calling import Inputs, call_model, check_inputs, check_select, select_logits
from desenat_aug.filter import ShapleyFilter
from desenat_aug.inference import at_sources, check_modes, check_module, check_per_point
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.perturb import SpatialPerturb
from desenat_kernels.checks import check_points, check_tensor
from desenat_kernels.internals import is_watched

Scorer = Callable[..., Tensor]


@dataclass
class DesenATOutput:
    """`logits` are the clean view's; with `distill=False`, the one view's. Eval mode has no `adv_` fields.

    With `select`, `outputs` and `adv_outputs` are all that the model returned beside `logits` and
    `adv_logits`. `DesenATPlus` makes one pass, so its `outputs` cover every view, the clean one first.
    """

    loss: Tensor
    logits: Tensor
    adv_logits: Tensor | None = None
    adv_points: Tensor | None = None
    outputs: Any = None
    adv_outputs: Any = None


class DesenAT(nn.Module):
    """Make the adversarial view, run the model on both views, and compute the loss.

    Both passes run inside one `forward`, so this is the module to hand to DDP or `torch.compile`. In eval
    mode it makes the clean pass alone, and the loss is that view's cross-entropy.

    A call's `inputs` go to the model after the points: a tensor, a tuple, or a mapping of keyword arguments.
    They describe whole clouds, as a category does. What belongs to a point goes in its channels.

    Args:
        model: maps points to `(B, C)` logits, or to `(B, C, N)` for segmentation. Per-point logits and labels
            are gathered at the surviving points.
        filter, perturb, loss: the three parts; None gives a part's default.
        distill: False trains on the adversarial view alone, with one cross-entropy.
        scorer: gives the scores when the call has none: `"online"`, which takes them from the model as it
            trains, or a function of `(model, points, labels)`, and of `inputs=` if the call has any.
            It gets the model as it is, without `select`.
        channels_first: take `(B, 3+F, N)`. None follows the filter and the perturbation.
        select: the position, key or attribute name of the logits, for a model that returns more.

    >>> class Net(nn.Linear):
    ...     def forward(self, points):
    ...         return super().forward(points).amax(1)
    >>> step = DesenAT(Net(3, 40), filter=ShapleyFilter(keep=0.75))
    >>> out = step(torch.randn(2, 64, 3), torch.tensor([3, 5]), scores=torch.rand(2, 64))
    >>> out.loss.backward()
    >>> out.adv_points.shape
    torch.Size([2, 48, 3])
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        filter: nn.Module | None = None,
        perturb: nn.Module | None = None,
        loss: nn.Module | None = None,
        distill: bool = True,
        scorer: Scorer | Literal["online"] | None = None,
        channels_first: bool | None = None,
        select: int | str | None = None,
    ) -> None:
        super().__init__()
        check_module(model)
        check_select(select)
        if scorer not in (None, "online") and not callable(scorer):
            raise ValueError(
                f'scorer must be "online" or a function of (model, points, labels), got {scorer!r}'
            )
        layouts = {channels_first, *(getattr(part, "channels_first", None) for part in (filter, perturb))} - {
            None
        }
        if len(layouts) > 1:
            raise ValueError(
                "filter and perturb must agree on channels_first, with each other and with DesenAT"
            )
        self.channels_first = any(layouts)
        self.model = model
        self.filter = ShapleyFilter(channels_first=self.channels_first) if filter is None else filter
        self.perturb = SpatialPerturb(channels_first=self.channels_first) if perturb is None else perturb
        self.loss = GraphSelfDistillLoss() if loss is None else loss
        self.distill = distill
        self.scorer = scorer
        self.select = select
        self._shares_features = can_share_features(model)

    def forward(
        self,
        points: Tensor,
        labels: Tensor,
        scores: Tensor | None = None,
        *,
        inputs: Inputs = None,
        generator: torch.Generator | None = None,
    ) -> DesenATOutput:
        batch, total, _ = check_points(points, channels_first=self.channels_first).shape
        check_tensor("labels", labels)
        check_inputs(inputs, batch)
        check_modes(self, self.model)
        if not self.training:
            logits, outputs = self._run(points, inputs)
            return DesenATOutput(self._one_view_loss(logits, labels), logits, outputs=outputs)

        clean = outputs = None
        if scores is None and getattr(self.filter, "drop", "random") != "random":
            scores, clean = self._score(points, labels, inputs, generator)
        adv_points, indices = self._adversarial_view(points, scores, generator)
        if self.distill and clean is None:
            clean, outputs = self._run(points, inputs)
        adv, adv_outputs = self._run(adv_points, inputs)
        per_point = adv.dim() == 3
        if per_point:
            labels = at_sources("labels", labels, indices, total)
            if clean is None and isinstance(self.loss, GraphSelfDistillLoss):
                check_per_point("logits", adv, *indices.shape)
        if clean is None:
            loss = self._one_view_loss(adv, labels)
            return DesenATOutput(loss, adv, adv, adv_points, adv_outputs, adv_outputs)
        loss = self.loss(at_sources("logits", clean, indices, total) if per_point else clean, adv, labels)
        return DesenATOutput(loss, clean, adv, adv_points, outputs, adv_outputs)

    def _run(self, points: Tensor, inputs: Inputs) -> tuple[Tensor, Any]:
        """The logits, and the model's outputs if they hold more."""
        outputs = call_model(self.model, points, inputs)
        return select_logits(outputs, self.select), None if self.select is None else outputs

    def _score(
        self, points: Tensor, labels: Tensor, inputs: Inputs, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor | None]:
        """The scores, and the clean logits if they came on the way."""
        if self.scorer is None:
            raise ValueError(
                'DesenAT needs scores: pass them in the call, or give it a scorer such as "online"'
            )
        if callable(self.scorer):
            further = {} if inputs is None else {"inputs": inputs}
            return self.scorer(self.model, points, labels, **further).detach(), None
        if labels.shape[:1] != points.shape[:1]:
            raise ValueError(f"labels must start with B = {len(points)}, got {tuple(labels.shape)}")
        ignored = getattr(self.loss, "ignore_index", -1)
        if ignored >= 0 and labels.dim() == 2 and labels.shape[1] > 1 and not labels.is_floating_point():
            # The payoff ignores negative labels. The loss may ignore a class, such as a scene's 0.
            labels = labels.long().masked_fill(labels == ignored, -1)
        model: Any = self.model
        local = logits = None
        plain = inputs is None and self.select is None
        if plain and self.distill and self._shares_features and not is_watched(model):
            local = model.local_features(points)
            logits = model.classify_pooled(local[0].amax(1))
        repeat = getattr(self.filter, "mode", None) == "repeat"
        scores = online_scores(
            model,
            points,
            labels,
            local=local,
            call=None if plain else lambda some: self._run(some, inputs)[0],
            repeat=repeat,
            channels_first=self.channels_first,
            generator=generator,
        )
        return scores, logits

    def _adversarial_view(
        self, points: Tensor, scores: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        drop, perturb = self.filter, self.perturb
        # A subclass may have its own forward, which fusing would skip.
        ours = type(drop) is ShapleyFilter and type(perturb) is SpatialPerturb
        if ours and drop.training and perturb.training and perturb.normals is None:
            return drop._filter(points, scores, None, perturb, generator)
        seeded = {} if generator is None else {"generator": generator}
        kept, indices = drop(points, scores, return_indices=True, **seeded)
        return perturb(kept, **seeded), indices

    def _one_view_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if isinstance(self.loss, GraphSelfDistillLoss):
            return self.loss._one_view(logits, labels)
        return GraphSelfDistillLoss()._one_view(logits, labels) if self.distill else self.loss(logits, labels)
