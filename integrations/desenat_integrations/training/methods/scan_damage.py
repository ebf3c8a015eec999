"""One pass, on simulated scans."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from desenat_aug import RandomDamage
from desenat_integrations.models.edgemax import EdgeMax
from desenat_integrations.training.methods.base import Batch, Job, Method
from desenat_kernels.checks import check_number

# For row vectors: the rotations that take y to x, -x, z, -z and -y.
_TOPPLES = (
    ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
    ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
)
_UPRIGHT_WEIGHT = 0.25
_MANY_SHAPES = 5000


class ScanDamage(Method, name="scan_damage", track="open", parts=True):
    """Cross-entropy on what `RandomDamage.preset("scans")` makes of the clouds.

    A cloud weighs its class's frequency to the power of -`balance`. A share `toppled` of each batch lies
    on its side or its head, and trains only the model's `upright_log_odds`.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "balance": 0.0,
        "chance": None,
        "mirror": False,
        "toppled": 0.0,
    }
    knows_sparse = True
    topples: Tensor

    def __init__(self, model: nn.Module, job: Job, options: Mapping[str, Any]) -> None:
        super().__init__(model, job, options)
        self.normals = min(job.normals, default=0)
        if self.normals and [*job.normals] != [*range(self.normals, self.normals + 3)]:
            raise ValueError("scan_damage needs the normals side by side in --columns, as nx,ny,nz")
        normals = slice(self.normals, self.normals + 3) if self.normals else None
        self.damage = RandomDamage.preset(
            "scans",
            chance=options["chance"],
            mirror=options["mirror"],
            normals=normals,
            frame=job.normalized,
            normalized=job.normalized,
        )
        check_number("balance", options["balance"], 0, 1)
        self.balance = options["balance"]
        if self.balance:
            if job.categories is not None:
                raise ValueError("balance weighs classes, not parts")
            self.state["seen"] = torch.ones(job.classes, device=job.device)
        check_number("toppled", options["toppled"], 0, 0.5)
        self.toppled = 0
        if options["toppled"]:
            if not isinstance(model, EdgeMax) or model.upright is None:
                raise ValueError("toppled needs an edgemax classifier with --model-option upright=true")
            model.upright.requires_grad_(True)
            self.toppled = max(1, int(options["toppled"] * job.batch_shape[0]))
            self.register_buffer(
                "topples", torch.tensor(_TOPPLES, device=job.device).float(), persistent=False
            )

    def forward(self, batch: Batch) -> Tensor:
        points, sources = self._scanned(batch.points)
        labels, count = self.job.labels_at(batch, sources), self.toppled
        if not count:
            return self._class_loss(self.model(points, *self.job.inputs(batch)), labels)
        # Batches are shuffled, so their first clouds are as good as any.
        points = torch.cat([self._topple(points[:count]), points[count:]])
        logits, odds = self.model.classify_with_upright(points)  # type: ignore[operator]
        # Both answers weigh the same, so that the log-odds hold no prior.
        upright = F.softplus(odds[:count]).mean() + F.softplus(-odds[count:]).mean()
        return self._class_loss(logits[count:], labels[count:]) + _UPRIGHT_WEIGHT * upright

    def unfamiliar(self, points: Tensor) -> Tensor:
        # A model knows few shapes by heart, and it takes three rounds to make them as hard as new streets.
        for _ in range(3 if self.job.shapes < _MANY_SHAPES else 1):
            points = self._scanned(points)[0]
        return points

    def _scanned(self, points: Tensor) -> tuple[Tensor, Tensor]:
        scans, sources, scales = self.damage.with_details(points)
        if self.job.sized:
            scans[..., -1] = points[:, :1, -1] / scales[:, None]
        return scans, sources

    def after_step(self, batch: Batch) -> None:
        if self.balance:
            self.state["seen"] += self.one_hot(batch.labels).sum(0)

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if not self.balance:
            return self.cross_entropy(logits, labels)
        losses = F.cross_entropy(logits, labels, label_smoothing=self.job.label_smoothing, reduction="none")
        weights = self.state["seen"][labels] ** -self.balance
        return (losses * weights).sum() / weights.sum()

    def _topple(self, points: Tensor) -> Tensor:
        # Half stand on their heads, which is the hardest to tell from upright.
        rotations = self.topples[torch.randint(8, points.shape[:1], device=points.device).clamp(max=4)]
        points = points.clone()
        for start in {0, self.normals}:
            # Not a matrix product, which autocast would round.
            vectors = points[..., start : start + 3, None]
            points[..., start : start + 3] = (vectors * rotations[:, None]).sum(2)
        return points
