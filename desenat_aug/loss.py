"""The self-distillation loss."""

from torch import Tensor, nn

from desenat_aug import _checks
from desenat_aug.functional import Graph, Reduction, _loss
from desenat_kernels.backend import Backend, check_backend
from desenat_kernels.checks import check_floating


class GraphSelfDistillLoss(nn.Module):
    """α·L_KD + (2 − α)·(CE(p, y) + CE(q, y)), for the softmaxes p and q of a clean and an adversarial view.

    The defaults are the paper's Eq. 13. L_KD, a sum over a C×C graph there, is computed exactly in O(C).

    Args:
        alpha: from 0 (cross-entropies alone) to 2 (distillation alone).
        graph: `"paper"` gives L_KD = H(p) + CE(p, q); `"symmetric"` gives 2·CE(p, q).
        temperature: divides both logits in L_KD alone, which is then multiplied by its square.
        detach_clean: treat p as a constant in L_KD.
        label_smoothing, weight: act on the two cross-entropies as in torch. L_KD is unweighted.
        ignore_index: positions with this label count in neither term. If all have it, the loss is 0.
        reduction: `"mean"`, `"sum"` or `"none"`.
        backend: `"auto"`, `"torch"` or `"triton"`.

    Shape:
        Logits are `(B, C)` or `(B, C, ...)`. `target` is class indices `(B, ...)` or `(B, 1)`, probabilities
        shaped like the logits, or None for L_KD alone, without α. The loss is float32, or float64 for
        float64 logits.

    >>> import torch
    >>> GraphSelfDistillLoss()(torch.zeros(2, 40), torch.zeros(2, 40), torch.tensor([0, 7]))  # 4 ln 40
    tensor(14.7555)
    """

    weight: Tensor | None

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        graph: Graph = "paper",
        temperature: float = 1.0,
        detach_clean: bool = False,
        label_smoothing: float = 0.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        _checks.loss_options(
            alpha, graph, temperature, detach_clean, label_smoothing, ignore_index, reduction, True
        )
        check_backend(backend)
        if weight is not None:
            check_floating("weight", weight)
        self.alpha = float(alpha)
        self.graph = graph
        self.temperature = float(temperature)
        self.detach_clean = detach_clean
        self.label_smoothing = float(label_smoothing)
        self.register_buffer("weight", weight)
        self.ignore_index = int(ignore_index)
        self.reduction = reduction
        self.backend = backend

    def forward(self, clean_logits: Tensor, adv_logits: Tensor, target: Tensor | None = None) -> Tensor:
        return self._with_alpha(self.alpha, clean_logits, adv_logits, target)

    def _one_view(self, logits: Tensor, target: Tensor) -> Tensor:
        """One cross-entropy with these settings: at α = 0 the loss of two equal views is four of them."""
        return self._with_alpha(0.0, logits, logits, target) / 4

    def _with_alpha(self, alpha: float, clean: Tensor, adv: Tensor, target: Tensor | None) -> Tensor:
        settings = (
            alpha,
            self.graph,
            self.temperature,
            self.detach_clean,
            self.label_smoothing,
            self.ignore_index,
            self.reduction,
            target is not None,
        )
        return _loss(clean, adv, target, self.weight, settings, self.backend)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}, graph={self.graph!r}, temperature={self.temperature}"
