"""A whole training step as one module."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from desenat_aug.attribution.online import can_share_features, online_scores
from desenat_aug.filter import ShapleyFilter
from desenat_aug.inference import check_modes, check_module, check_per_point
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.perturb import SpatialPerturb
from desenat_kernels.checks import check_points, check_tensor

Scorer = Callable[[nn.Module, Tensor, Tensor], Tensor]


@dataclass
class DesenATOutput:
    """`logits` are the clean view's; with `distill=False`, the one view's. Eval mode has no `adv_` fields."""

    loss: Tensor
    logits: Tensor
    adv_logits: Tensor | None = None
    adv_points: Tensor | None = None


class DesenAT(nn.Module):
    """Make the adversarial view, run the model on both views, and compute the loss.

    Both passes run inside one `forward`, so this is the module to hand to DDP or `torch.compile`. In eval
    mode it makes the clean pass alone, and the loss is that view's cross-entropy.

    Args:
        model: maps points to `(B, C)` logits, or to `(B, C, N)` for segmentation. Per-point logits and labels
            are gathered at the surviving points.
        filter, perturb, loss: the three parts; None gives a part's default.
        distill: False trains on the adversarial view alone, with one cross-entropy.
        scorer: gives the scores when the call has none: `"online"`, which takes them from the model as it
            trains, or a function of `(model, points, labels)`.
        channels_first: take `(B, 3+F, N)`. None follows the filter and the perturbation.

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
    ) -> None:
        super().__init__()
        check_module(model)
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
        self._shares_features = can_share_features(model)

    def forward(
        self,
        points: Tensor,
        labels: Tensor,
        scores: Tensor | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> DesenATOutput:
        check_points(points, channels_first=self.channels_first)
        check_tensor("labels", labels)
        check_modes(self, self.model)
        if not self.training:
            logits = self.model(points)
            return DesenATOutput(self._one_view_loss(logits, labels), logits)

        logits = None
        if scores is None and getattr(self.filter, "drop", "random") != "random":
            scores, logits = self._score(points, labels, generator)
        adv_points, indices = self._adversarial_view(points, scores, generator)
        if self.distill and logits is None:
            logits = self.model(points)
        adv_logits = self.model(adv_points)
        if not isinstance(adv_logits, Tensor):
            raise TypeError(
                f"the model must return a tensor of logits, got {type(adv_logits).__name__}; "
                "desenat_integrations.adapters wraps models that return something else"
            )
        per_point = adv_logits.dim() == 3
        if per_point:
            total = points.shape[2 if self.channels_first else 1]
            labels = _at_survivors("labels", labels, indices, total)
            if logits is None and isinstance(self.loss, GraphSelfDistillLoss):
                check_per_point("logits", adv_logits, *indices.shape)
        if logits is None:
            return DesenATOutput(self._one_view_loss(adv_logits, labels), adv_logits, adv_logits, adv_points)
        clean_logits = _at_survivors("logits", logits, indices, total) if per_point else logits
        return DesenATOutput(self.loss(clean_logits, adv_logits, labels), logits, adv_logits, adv_points)

    def _score(
        self, points: Tensor, labels: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor | None]:
        """The scores, and the clean logits if they came on the way."""
        if self.scorer is None:
            raise ValueError(
                'DesenAT needs scores: pass them in the call, or give it a scorer such as "online"'
            )
        if callable(self.scorer):
            return self.scorer(self.model, points, labels).detach(), None
        if labels.shape[:1] != points.shape[:1]:
            raise ValueError(f"labels must start with B = {len(points)}, got {tuple(labels.shape)}")
        model: Any = self.model
        local = logits = None
        if self.distill and self._shares_features and not (model._forward_hooks or model._forward_pre_hooks):
            local = model.local_features(points)
            logits = model.classify_pooled(local[0].amax(1))
        repeat = getattr(self.filter, "mode", None) == "repeat"
        scores = online_scores(
            model,
            points,
            labels,
            local=local,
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


def _at_survivors(name: str, per_point: Tensor, indices: Tensor, total: int) -> Tensor:
    check_per_point(name, per_point, indices.shape[0], total)
    if per_point.dim() == 3:
        indices = indices.unsqueeze(1).expand(-1, per_point.shape[1], -1)
    return per_point.gather(-1, indices)
