"""A whole training step as one module: the paper's, and this project's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Generator, Tensor, nn

from desenat_aug.attribution.online import can_share_features, online_scores
from desenat_aug.calling import Inputs, call_model, check_inputs, map_inputs, select_logits
from desenat_aug.damage import CHANCE, RandomDamage
from desenat_aug.filter import ShapleyFilter
from desenat_aug.inference import at_sources, check_logits, check_module, check_per_point
from desenat_aug.loss import GraphSelfDistillLoss
from desenat_aug.perturb import SpatialPerturb
from desenat_kernels.checks import check_count, check_integer, check_points, check_tensor
from desenat_kernels.internals import is_watched

Scorer = Callable[..., Tensor]
LOSS_SETTINGS: dict = {"alpha": 0.5, "temperature": 2.0, "detach_clean": True, "label_smoothing": 0.2}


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


class _Step(nn.Module):
    def __init__(self, model: nn.Module, channels_first: bool, select: int | str | None) -> None:
        super().__init__()
        check_module(model)
        if not isinstance(select, int | str | None) or isinstance(select, bool):
            raise TypeError(f"select must be the position or the name of the logits, got {select!r}")
        self.model, self.channels_first, self.select = model, channels_first, select

    def _checked(self, points: Tensor, labels: Tensor, inputs: Inputs) -> Tensor:
        """The points as `(B, N, 3+F)`."""
        clouds = check_points(points, channels_first=self.channels_first)
        check_tensor("labels", labels)
        check_inputs(inputs, len(clouds))
        _check_modes(self, self.model)
        return clouds

    def _run(self, points: Tensor, inputs: Inputs) -> tuple[Tensor, Any]:
        """The logits, and the model's outputs if they hold more."""
        outputs = call_model(self.model, points, inputs)
        return select_logits(outputs, self.select), None if self.select is None else outputs


def _check_modes(step: nn.Module, model: nn.Module) -> None:
    """`model.train()` alone would leave a step's augmentation off, with no sign of it."""
    if step.training != model.training:
        ours, theirs = ("train", "eval") if step.training else ("eval", "train")
        name = type(step).__name__
        raise RuntimeError(
            f"{name} is in {ours} mode and its model in {theirs} mode: "
            f"call train() and eval() on the {name} module, which sets both"
        )
    # Nor does it reach the wrappers around a model.
    parallel = isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel))
    inner = getattr(model, "module" if parallel else "wrapped_model", None)
    if isinstance(inner, nn.Module):
        _check_modes(step, inner)


class DesenAT(_Step):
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
        layouts = [channels_first, *(getattr(part, "channels_first", None) for part in (filter, perturb))]
        super().__init__(model, any(layouts), select)
        if scorer not in (None, "online") and not callable(scorer):
            raise ValueError(
                f'scorer must be "online" or a function of (model, points, labels), got {scorer!r}'
            )
        if True in layouts and False in layouts:
            raise ValueError("filter, perturb and DesenAT must agree on channels_first")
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
        inputs: Inputs = None,
        generator: Generator | None = None,
    ) -> DesenATOutput:
        total = self._checked(points, labels, inputs).shape[1]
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

    def _score(
        self, points: Tensor, labels: Tensor, inputs: Inputs, generator: Generator | None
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
        call = None if inputs is None and self.select is None else lambda some: self._run(some, inputs)[0]
        if call is None and self.distill and self._shares_features and not is_watched(model):
            local = model.local_features(points)
            logits = model.classify_pooled(local[0].amax(1))
        repeat = getattr(self.filter, "mode", None) == "repeat"
        form = {"repeat": repeat, "channels_first": self.channels_first}
        scores = online_scores(model, points, labels, local=local, call=call, generator=generator, **form)
        return scores, logits

    def _adversarial_view(
        self, points: Tensor, scores: Tensor | None, generator: Generator | None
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


class DesenATPlus(_Step):
    """Distil each cloud into copies that are moved, reordered, thinned and cluttered. It needs no scores.

    It is used as `DesenAT` is. All views keep N points and go through the model as one batch, so that
    BatchNorm learns the statistics that it is tested with. A call's `inputs` are repeated for each view.

    Args:
        model: maps points to `(B, C)` logits, or to `(B, C, N)` for `(B, N)` labels. Each surviving point
            is then paired with its clean self, and added points are ignored.
        chance: how often each kind of damage hits a cloud.
        damage: a `RandomDamage` with other kinds, strengths or normals, in place of `chance`.
        copies: damaged copies of each cloud, each of which costs a pass. The loss is the mean over them, and
            the output's `adv_` fields are the first's.
        loss: None gives a `GraphSelfDistillLoss` with this recipe's settings. Their label smoothing holds
            in eval mode too.
        channels_first: take `(B, 3+F, N)`.
        select: the position, key or attribute name of the logits, for a model that returns more.

    >>> class Net(nn.Linear):
    ...     def forward(self, points):
    ...         return super().forward(points).amax(1)
    >>> out = DesenATPlus(Net(3, 40))(torch.rand(2, 64, 3) - 0.5, torch.tensor([3, 5]))
    >>> out.loss.backward()
    >>> out.adv_points.shape
    torch.Size([2, 64, 3])
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        chance: float = CHANCE,
        damage: RandomDamage | None = None,
        copies: int = 2,
        loss: GraphSelfDistillLoss | None = None,
        channels_first: bool = False,
        select: int | str | None = None,
    ) -> None:
        super().__init__(model, channels_first, select)
        if not isinstance(damage, RandomDamage | None):
            raise TypeError(f"damage must be a RandomDamage, got {type(damage).__name__}")
        if damage is not None and chance != CHANCE:
            raise ValueError("chance has no effect beside damage: give it to the RandomDamage")
        check_count("copies", copies)
        if not isinstance(loss, GraphSelfDistillLoss | None):
            raise TypeError(f"loss must be a GraphSelfDistillLoss, got {type(loss).__name__}")
        self.damage = RandomDamage(chance) if damage is None else damage.train()
        self.copies = int(copies)
        self.loss = GraphSelfDistillLoss(**LOSS_SETTINGS) if loss is None else loss

    @property
    def chance(self) -> float | dict[str, float]:
        return self.damage.chance

    @chance.setter
    def chance(self, value: float | dict[str, float]) -> None:
        self.damage.chance = value

    def forward(
        self, points: Tensor, labels: Tensor, *, inputs: Inputs = None, generator: Generator | None = None
    ) -> DesenATOutput:
        clouds = self._checked(points, labels, inputs)
        if not self.training:
            logits, outputs = self._run_checked(points, labels, inputs)
            return DesenATOutput(self.loss._one_view(logits, labels), logits, outputs=outputs)
        copies = (clouds.mT if self.damage.channels_first else clouds).repeat(self.copies, 1, 1)
        damaged, sources = self.damage(copies, return_indices=True, generator=generator)
        if self.channels_first != self.damage.channels_first:
            damaged = damaged.mT.contiguous()
        views = 1 + self.copies
        inputs = map_inputs(inputs, lambda value: torch.cat([value] * views))
        every, outputs = self._run_checked(torch.cat([points, damaged]), labels, inputs)
        logits, *adv_logits = every.chunk(views)
        pairs = zip(adv_logits, sources.chunk(self.copies), strict=True)
        loss = torch.stack([self._loss(logits, adv, labels, source) for adv, source in pairs]).mean(0)
        return DesenATOutput(loss, logits, adv_logits[0], damaged[: len(points)], outputs)

    def _run_checked(self, points: Tensor, labels: Tensor, inputs: Inputs) -> tuple[Tensor, Any]:
        logits, outputs = self._run(points, inputs)
        if logits.dim() == 3 and labels.dim() > 1:
            check_per_point("logits", logits, len(points), points.shape[2 if self.channels_first else 1])
        else:
            check_logits(logits, len(points))
        return logits, outputs

    def _loss(self, clean: Tensor, adv: Tensor, labels: Tensor, sources: Tensor) -> Tensor:
        if clean.dim() == 2:
            return self.loss(clean, adv, labels)
        # Probabilities have no value that says to ignore a point.
        check_integer("per-point labels", labels)
        added, sources, total = sources < 0, sources.clamp(min=0), sources.shape[1]
        labels = at_sources("labels", labels.long(), sources, total)
        labels = labels.masked_fill(added, self.loss.ignore_index)
        return self.loss(at_sources("logits", clean, sources, total), adv, labels)
